package cuda

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/bf16"
	"hone/kernels/ops"
)

// Late in training most targets are all but certain, and their gradients are far
// smaller than the rounding of p[target] to bfloat16.
func TestHeadKeepsTheGradientOfAConfidentTarget(t *testing.T) {
	const lead = 12 // of the target's logit over the other token's
	b := openEmulated(t, ops.BF16, 1)
	require.NoError(t, b.Reserve(ops.Limits{Tokens: 1, Hidden: 1, Vocab: 2}))
	buffer := func(kind ops.Type, data []byte) ops.Buffer {
		memory, err := b.Alloc(len(data))
		require.NoError(t, err)
		b.Upload(memory, data)
		return memory.View(0, kind, len(data)/kind.Size())
	}
	word := make([]byte, 4)
	op := ops.Head{
		LogProb: buffer(ops.F32, word), Entropy: buffer(ops.F32, word), Grad: buffer(ops.F32, word),
		X:    buffer(ops.BF16, ops.AsBytes([]uint16{bf16.From(lead)})),
		Rows: buffer(ops.I32, word), Targets: buffer(ops.I32, word),
		W:           ops.Weight{Data: buffer(ops.Byte, word), Rows: 2, Cols: 1, Format: ops.WeightBF16},
		Temperature: 1,
	}
	b.LoadWeight(op.W, 0, ops.AsBytes([]uint16{bf16.From(2), bf16.From(1)}))
	b.Head(op)

	logProb, grad := make([]float32, 1), make([]float32, 1)
	require.NoError(t, b.Download(ops.AsBytes(logProb), op.LogProb))
	require.NoError(t, b.Download(ops.AsBytes(grad), op.Grad))
	assert.InEpsilon(t, -math.Log1p(math.Exp(-lead)), logProb[0], 1e-5)
	assert.InEpsilon(t, 1/(1+math.Exp(lead)), grad[0], 1e-2)
}
