package cpu

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTaperedPiecesCoverEverythingOnce(t *testing.T) {
	for n := 1; n <= 70; n++ {
		for pieces := 1; pieces <= n; pieces++ {
			end := 0
			for i := range pieces {
				from, to := taper(n, pieces, i)
				if from != end || to <= from {
					t.Fatalf("piece %d of %d in %d is %d to %d, after %d", i, pieces, n, from, to, end)
				}
				end = to
			}
			require.Equal(t, n, end)
		}
	}
}
