package cpu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/kernels/internal/check"
	"hone/kernels/internal/ops"
)

func mustOpen(t testing.TB, o Options) *backend {
	b, err := Open(o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b.(*backend)
}

// eachLevel forces each level in turn, and names those that this processor lacks.
func eachLevel(t *testing.T, run func(t *testing.T, level string)) {
	for _, level := range []string{"go", "avx2", "avx512", "avx512bf16"} {
		t.Run(level, func(t *testing.T) {
			if !slices.Contains(Levels(), level) {
				t.Skipf("this processor cannot run %s", level)
			}
			run(t, level)
		})
	}
}

func assertWithinReserve(t *testing.T, b *backend) {
	spilled := b.shared.spilled || b.angles.spilled || slices.ContainsFunc(b.workers, func(w *worker) bool { return w.spilled })
	assert.False(t, spilled, "the reserved scratch memory was too small")
}

func TestOperationsMatchTheOracleOnAnyThreads(t *testing.T) {
	eachLevel(t, func(t *testing.T, level string) {
		for _, precision := range []ops.Type{ops.BF16, ops.F32} {
			one := mustOpen(t, Options{Precision: precision, Level: level, Threads: 1})
			five := mustOpen(t, Options{Precision: precision, Level: level, Threads: 5})
			for _, c := range append(check.Cases(0), check.Cases(1)...) {
				t.Run(fmt.Sprint(precision, "/", c.Name), func(t *testing.T) {
					alone, shared := check.Run(one, precision, c), check.Run(five, precision, c)
					require.NoError(t, alone.Err)
					assert.Equal(t, alone.Digest, shared.Digest)
					assertWithinReserve(t, one)
					assertWithinReserve(t, five)
				})
			}
		}
	})
}
