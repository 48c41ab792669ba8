package cuda

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/emulator"
	"hone/kernels/internal/check"
	"hone/kernels/internal/ops"
)

var precisions = []ops.Type{ops.BF16, ops.F32}

// openEmulated opens the emulator, with the given order of threads, until the test ends.
func openEmulated(t testing.TB, precision ops.Type, seed int) *backend {
	t.Helper()
	emulator.Use(t)
	emulator.SetSeed(t, seed)
	b, err := Open(Options{Precision: precision})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b.(*backend)
}

// runCases holds each case to the oracle, and to the same bits under two orders of threads.
func runCases(t *testing.T, size check.Size) {
	for _, precision := range precisions {
		for _, c := range check.Cases(size) {
			t.Run(precision.String()+"/"+c.Name, func(t *testing.T) {
				var digests []uint64
				for _, seed := range []int{1, 2} {
					result := check.Run(openEmulated(t, precision, seed), precision, c)
					require.NoError(t, result.Err, "seed %d", seed)
					digests = append(digests, result.Digest)
				}
				require.Equal(t, digests[0], digests[1], "the result depends on the order of threads")
			})
		}
	}
}

func TestQuickCases(t *testing.T) { runCases(t, check.Quick) }

func TestSmallCases(t *testing.T) { runCases(t, check.Small) }
