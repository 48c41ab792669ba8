package kernels

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/usage"
	"hone/kernels/ops"
)

// The GPU here is the emulator.
func TestAutoSaysWhatItChose(t *testing.T) {
	emulator.Use(t)
	d, err := Open("auto", "bf16")
	require.NoError(t, err)
	require.Equal(t, "cuda:0", d.Info().Name)
	require.Contains(t, d.String(), "chosen by auto")
	require.NoError(t, d.Close())

	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	d, err = Open("auto", "bf16")
	require.NoError(t, err)
	require.Equal(t, "cpu", d.Info().Name)
	require.Contains(t, d.String(), "CUDA_VISIBLE_DEVICES")
	require.NoError(t, d.Close())

	_, err = Open("cuda", "bf16")
	require.ErrorContains(t, err, "no NVIDIA GPU")
}

func TestAutoNeverHidesABrokenGPU(t *testing.T) {
	emulator.Use(t)
	for _, fault := range []emulator.Fault{emulator.BrokenInit, emulator.OldDriver, emulator.OldGPU, emulator.BadPTX} {
		emulator.SetFault(t, fault)
		_, err := Open("auto", "bf16")
		require.ErrorContains(t, err, `device = "cpu"`, fault)
	}
}

func TestReuseTakesEarlierChoicesWholeOrNotAtAll(t *testing.T) {
	tuned := func(cublasMilliseconds float64) *Device {
		emulator.UseCuBLAS(t)
		emulator.SetTimes(t, map[string]float64{"cublas": cublasMilliseconds})
		d, err := OpenUnchecked("cuda", "bf16", nil)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, d.Close()) })
		require.NoError(t, d.Tune(ops.Workload{
			Tokens: 20, Projections: []ops.Projection{{In: 128, Parts: []int{64, 64}}}, Rank: 8, Hidden: 64, Vocab: 200, Libraries: true,
		}))
		return d
	}
	all, none, d := tuned(0.3), tuned(1.5), tuned(0.7)
	own, products := d.Kernels(), all.Info().LibraryProducts
	require.Equal(t, []ops.Product{{In: 128, Out: 128}, {In: 64, Out: 200, Head: true}}, products)
	require.Equal(t, products[1:], d.Info().LibraryProducts)

	d.Reuse("the kernels of another GPU", products)
	require.Equal(t, own, d.Kernels())
	d.Reuse(all.Kernels(), nil)
	require.Equal(t, own, d.Kernels())
	for _, other := range []*Device{all, none} {
		d.Reuse(other.Kernels(), other.Info().LibraryProducts)
		require.Equal(t, other.Kernels(), d.Kernels())
	}
}

func TestUnknownNamesAreRefused(t *testing.T) {
	for _, c := range [][2]string{{"gpu", "bf16"}, {"cuda:", "bf16"}, {"cuda:-1", "bf16"}, {"0", "bf16"}, {"cpu", "fp16"}} {
		_, err := Open(c[0], c[1])
		require.True(t, usage.Is(err), c)
	}
}
