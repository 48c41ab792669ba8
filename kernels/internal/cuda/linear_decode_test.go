package cuda

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/emulator"
	"hone/kernels/internal/ops"
)

func TestFusingALinearWithItsReaderChangesNoBit(t *testing.T) {
	const rows, in, out, rank = 9, 520, 80, 40
	b := openEmulated(t, ops.BF16, 1)
	random := rand.New(rand.NewPCG(3, 4))
	buffer := func(of ops.Type, length int) ops.Buffer { return randomBuffer(t, b, random, of, length) }
	limits := tinyLimits
	limits.SampleRows, limits.Widest, limits.Rank = rows, in, rank
	require.NoError(t, b.Reserve(limits))
	pass := passOfTokens(1)
	pass.Decode = true
	b.SetPass(pass)

	linear := ops.Linear{
		Y: buffer(b.act, rows*out), Low: buffer(b.act, rows*rank), X: buffer(b.act, rows*in),
		W:    ops.Weight{Data: buffer(b.act, out*in), Rows: out, Cols: in, Type: b.act},
		LoRA: ops.LoRA{In: in, Parts: []int{out}, Rank: rank, Scale: 0.5},
	}
	linear.LoRA.Data = buffer(b.act, b.LoRABytes(linear.LoRA)/b.act.Size())
	swiGLU := ops.SwiGLU{Y: buffer(b.act, rows*out/2), GateUp: linear.Y, Width: out / 2}
	overLow := ops.SwiGLU{Y: linear.Low, GateUp: linear.Y, Width: out / 2}
	norm := ops.AddNorm{
		Y: buffer(b.act, rows*out), Sum: buffer(ops.F32, rows*out), X: buffer(ops.F32, rows*out), Delta: linear.Y,
		Weight: buffer(ops.F32, out), Eps: 1e-6,
	}
	unrelated := norm
	unrelated.Delta = buffer(b.act, rows*out)

	run := func(between, reader func()) (results [][]byte, kernels []string) {
		outputs := []ops.Buffer{linear.Y, linear.Low, swiGLU.Y, norm.Y, norm.Sum}
		for _, output := range outputs {
			b.Zero(output)
		}
		emulator.TakeLaunched(t)
		b.Linear(linear)
		between()
		reader()
		for _, output := range outputs {
			result := make([]byte, output.Bytes())
			require.NoError(t, b.Download(result, output))
			results = append(results, result)
		}
		return results, slices.Sorted(maps.Keys(emulator.TakeLaunched(t)))
	}
	for name, c := range map[string]struct {
		reader   func()
		finisher string
	}{
		"SwiGLU":                     {func() { b.SwiGLU(swiGLU) }, "linear_finish_swiglu_bf16"},
		"AddNorm":                    {func() { b.AddNorm(norm) }, "linear_finish_add_norm_bf16"},
		"SwiGLU that overwrites Low": {func() { b.SwiGLU(overLow) }, "linear_finish_bf16"},
		"AddNorm of another delta":   {func() { b.AddNorm(unrelated) }, "linear_finish_bf16"},
	} {
		want, kernels := run(func() { require.NoError(t, b.Sync()) }, c.reader)
		require.Contains(t, kernels, "linear_finish_bf16", name)
		got, kernels := run(func() {}, c.reader)
		require.Contains(t, kernels, c.finisher, name)
		require.Equal(t, want, got, name)
	}
}
