package kernels

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/usage"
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

func TestUnknownNamesAreRefused(t *testing.T) {
	for _, c := range [][2]string{{"gpu", "bf16"}, {"cuda:", "bf16"}, {"cuda:-1", "bf16"}, {"0", "bf16"}, {"cpu", "fp16"}} {
		_, err := Open(c[0], c[1])
		require.True(t, usage.Is(err), c)
	}
}
