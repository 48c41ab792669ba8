package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/kernels/ops"
)

// The cases give every operand one alignment, and only then does AdamW move whole packs.
func TestAdamWIgnoresAlignment(t *testing.T) {
	const n, room = 1024, 1032
	b := openEmulated(t, ops.BF16, 1)
	stepped := func(skews [4]int) (results [4][room]float32) {
		var whole, operands [4]ops.Buffer
		for i, skew := range skews {
			memory, err := b.Alloc(room * ops.F32.Size())
			require.NoError(t, err)
			values := make([]float32, room)
			for j := range n {
				values[skew+j] = float32(1+i+j) / n
			}
			whole[i] = memory.View(0, ops.F32, room)
			operands[i] = whole[i].Slice(skew, n)
			b.Upload(whole[i], ops.AsBytes(values))
		}
		b.AdamW(ops.AdamW{
			Param: operands[0], M: operands[1], V: operands[2], Grad: operands[3],
			Step: 2, Rate: 0.1, Beta1: 0.9, Beta2: 0.99, Eps: 1e-8, GradScale: 1,
		})
		for i, skew := range skews {
			values := make([]float32, room)
			require.NoError(t, b.Download(ops.AsBytes(values), whole[i]))
			copy(results[i][:], append(values[skew:], values[:skew]...))
		}
		return results
	}
	aligned := stepped([4]int{})
	assert.Less(t, aligned[0][n-1], float32(1), "the step moved nothing")
	for _, skews := range [][4]int{{1, 1, 1, 1}, {2, 2, 2, 2}, {3, 3, 3, 3}, {0, 1, 2, 3}, {1, 1, 1, 0}} {
		assert.Equal(t, aligned, stepped(skews), "%v", skews)
	}
}
