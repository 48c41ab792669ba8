package cuda

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/bf16"
	"hone/internal/testkit/emulator"
	"hone/kernels/ops"
)

func TestFusingALinearWithItsReaderChangesNoBit(t *testing.T) {
	t.Run("split", func(t *testing.T) {
		compareFused(t, 520, "linear_finish_bf16", "linear_finish_swiglu_bf16", "linear_finish_add_norm_bf16")
	})
	t.Run("whole", func(t *testing.T) {
		compareFused(t, 264, "matmul_decode_16x64x128", "matmul_swiglu_16x64x128", "add_norm_bf16")
	})
}

// compareFused takes the kernels that end a Linear of that depth: alone, before a SwiGLU and before an AddNorm.
func compareFused(t *testing.T, in int, alone, withSwiGLU, withNorm string) {
	const rows, out, rank = 9, 80, 40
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
		W:    ops.Weight{Data: buffer(b.act, out*in), Rows: out, Cols: in},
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

	run := func(between, reader func(), consumes bool) (results [][]byte, kernels []string) {
		outputs := []ops.Buffer{linear.Low, swiGLU.Y, norm.Y, norm.Sum}
		if b.Zero(linear.Y); !consumes {
			outputs = append(outputs, linear.Y)
		}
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
		"SwiGLU":                     {func() { b.SwiGLU(swiGLU) }, withSwiGLU},
		"AddNorm":                    {func() { b.AddNorm(norm) }, withNorm},
		"SwiGLU that overwrites Low": {func() { b.SwiGLU(overLow) }, alone},
		"AddNorm of another delta":   {func() { b.AddNorm(unrelated) }, alone},
	} {
		want, kernels := run(func() { require.NoError(t, b.Sync()) }, c.reader, c.finisher != alone)
		require.Contains(t, kernels, alone, name)
		got, kernels := run(func() {}, c.reader, c.finisher != alone)
		require.Contains(t, kernels, c.finisher, name)
		require.Equal(t, want, got, name)
	}
}

// The cases are too small to have a product that is both whole and deep.
func TestLowAddsUpEveryRoundOfALongRow(t *testing.T) {
	const rows, width, in = 17, 9, 5208
	b := openEmulated(t, ops.BF16, 1)
	random := rand.New(rand.NewPCG(9, 10))
	x, a := randomBuffer(t, b, random, b.act, rows*in), randomBuffer(t, b, random, b.act, width*in)
	low := randomBuffer(t, b, random, b.act, rows*width)
	b.launchLow(low, x, a, in)
	values := func(buffer ops.Buffer) []uint16 {
		halves := make([]uint16, buffer.Len)
		require.NoError(t, b.Download(ops.AsBytes(halves), buffer))
		return halves
	}
	xs, as := values(x), values(a)
	for i, got := range values(low) {
		want := 0.0
		for k := range in {
			want += float64(bf16.Float(xs[i/width*in+k])) * float64(bf16.Float(as[i%width*in+k]))
		}
		require.InEpsilon(t, want, bf16.Float(got), 1.0/256, "element %d", i)
	}
}
