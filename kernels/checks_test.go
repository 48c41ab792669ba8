package kernels

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
)

// The GPU is the emulator, and cuBLAS is its stand-in.
func TestTheSuiteJudgesCuBLASWhereThereIsOne(t *testing.T) {
	run := func() (passed, failed []string) {
		s, err := NewSuite("cuda", true)
		require.NoError(t, err)
		defer s.Close()
		for _, c := range s.Checks {
			if c.Library == "" && c.Name != "bf16 LinearBackward/tiny" {
				continue
			}
			if detail, err := c.Run(); err != nil {
				failed = append(failed, c.Name)
			} else {
				passed = append(passed, c.Name+": "+detail)
			}
		}
		return passed, failed
	}
	emulator.UseCuBLAS(t)
	passed, failed := run()
	require.Empty(t, failed)
	require.Contains(t, passed, "cuBLAS: cuBLAS 12.0.0")

	emulator.SetFault(t, emulator.WrongCuBLAS)
	_, failed = run()
	require.Subset(t, failed, []string{"cuBLAS LinearBackward/tiny", "cuBLAS HeadBackward/tiny"})
	require.NotContains(t, failed, "bf16 LinearBackward/tiny")

	emulator.SetFault(t, emulator.BrokenCuBLAS)
	_, failed = run()
	require.Equal(t, []string{"cuBLAS"}, failed)

	t.Setenv("HONE_CUBLAS", "0")
	passed, failed = run()
	require.Empty(t, failed)
	require.Equal(t, "cuBLAS: HONE_CUBLAS=0 turns cuBLAS off", passed[len(passed)-1])
}
