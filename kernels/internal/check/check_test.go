package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/kernels/internal/ops"
	"hone/kernels/internal/oracle"
)

// An oracle with bf16 buffers rounds only its outputs, which is the least that a back end can do.
func TestRoundingAloneLeavesRoomUnderEveryBound(t *testing.T) {
	for _, c := range append(Cases(Quick), Cases(Small)...) {
		result := Run(oracle.New(ops.BF16), ops.BF16, c)
		require.NoError(t, result.Err, c.Name)
		assert.LessOrEqual(t, result.Worst, result.Bound/2, "%s: %s", c.Name, result.Where)
	}
}
