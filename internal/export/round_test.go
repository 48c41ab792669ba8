package export

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/safetensors"
	"hone/model/weights"
)

func TestRoundingKeepsASmallUpdate(t *testing.T) {
	// A step of bfloat16 between 1 and 2 is 1/128, and one of float16 is 1/1024.
	for dtype, step := range map[safetensors.DType]float32{safetensors.BF16: 1.0 / 128, safetensors.F16: 1.0 / 1024} {
		for _, weight := range []float32{1.5, -1.5} {
			base, merged := slices.Repeat([]float32{weight}, 10000), slices.Repeat([]float32{weight + step/4}, 10000)
			again := slices.Clone(merged)
			keepUpdate(merged, base, dtype)
			keepUpdate(again, base, dtype)
			require.Equal(t, merged, again)
			moved := slices.DeleteFunc(merged, func(x float32) bool { return x == weight })
			require.InDelta(t, 2500, len(moved), 200, dtype)
			require.Equal(t, []float32{weight + step}, slices.Compact(moved))
		}

		random, base, large := rand.New(rand.NewPCG(1, 2)), slices.Repeat([]float32{1.5}, 1000), make([]float32, 1000)
		for i := range large {
			large[i] = 1.5 + 5*step*float32(random.NormFloat64())
		}
		exact := slices.Clone(large)
		keepUpdate(large, base, dtype)
		require.Equal(t, exact, large, "a large update is left to be rounded to the nearest")
	}
}

func TestAMergedModelKeepsASmallUpdate(t *testing.T) {
	s := trained(t, "llama", "")
	s.adapter.Alpha /= 1000
	r, err := s.Write(t.Context(), Options{Dir: t.TempDir(), Merged: true})
	require.NoError(t, err)
	merged, err := weights.Open(r.Path)
	require.NoError(t, err)
	defer func() { require.NoError(t, merged.Close()) }()

	var kept, whole float64
	for i, f := range factorsOf(s.adapter) {
		name := s.adapter.Modules[i].Name + ".weight"
		before, err := s.checkpoint.Floats(name)
		require.NoError(t, err)
		after, err := merged.Floats(name)
		require.NoError(t, err)
		update := make([]float32, len(before))
		f.addTo(update, s.adapter.Rank, s.adapter.Scale())
		for j, u := range update {
			kept, whole = kept+float64(u*(after[j]-before[j])), whole+float64(u*u)
		}
	}
	require.InDelta(t, 1, kept/whole, 0.05)
}
