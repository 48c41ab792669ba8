package rl

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/configtest"
	"hone/internal/testkit/emulator"
)

// The times are made up, and cuBLAS is the emulator's stand-in.
func TestAResumeKeepsItsChoiceOfCuBLASOrSaysThatItIsNotExact(t *testing.T) {
	cuBLASTakes := func(milliseconds float64) {
		emulator.UseCuBLAS(t)
		emulator.SetTimes(t, map[string]float64{"cublas": milliseconds})
	}
	rows := configtest.Turn("Hi", "Yes")
	cuBLASTakes(0.1)
	whole := train(t, configtest.SFT(t, rows, fromAdapter, "device=cuda", "train.max_steps=2"))
	require.NoError(t, whole.err)
	require.Contains(t, whole.log, "matmul: cuBLAS 12.0.0 for")
	part := train(t, configtest.SFT(t, rows, fromAdapter, "device=cuda", "train.max_steps=1"))

	cuBLASTakes(9)
	require.NoError(t, part.Amend([]string{"train.max_steps=2"}))
	resumed := resume(t, part.Run)
	require.Contains(t, resumed.log, "was no faster")
	require.NotContains(t, resumed.log, "not bit-exact")
	require.Equal(t, whole.adapter, resumed.adapter)

	t.Setenv("HONE_CUBLAS", "0")
	own := train(t, configtest.SFT(t, rows, fromAdapter, "device=cuda", "train.max_steps=2"))
	require.NotEqual(t, whole.adapter, own.adapter, "the choice changes bits")
	require.InEpsilonSlice(t, own.scalars["train/grad_norm"], whole.scalars["train/grad_norm"], 0.05)
	require.NoError(t, part.Amend([]string{"train.max_steps=3"}))
	without := resume(t, part.Run)
	require.NoError(t, without.err)
	require.Contains(t, without.log, "not bit-exact")
}
