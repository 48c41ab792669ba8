package cuda

import "hone/kernels/ops"

// Sizes from the attention kernels.
const (
	attentionRows  = 64 // BLOCK_ROWS
	keyStep        = ops.MaxSpan / 2
	queryStep      = 16
	widestHeadSize = 256
)

// decodeSplits is MAX_SPLITS: the most blocks that share one decoding sequence's keys.
const decodeSplits = 8

// attentionOperands and attentionGradients are Attention and Gradients of attention.cuh.
type (
	attentionOperands struct {
		out, logSums, q, keys, values ops.Buffer
		heads, kvHeads, dim           int
	}
	attentionGradients struct{ q, keys, values, out, deltas ops.Buffer }
)

// takeSplits returns room for what each split of a Decode pass gives.
func takeSplits(a *arena, tokens int, s ops.AttentionShape) (out, logSums ops.Buffer) {
	return a.take(ops.F32, tokens*decodeSplits*s.QWidth()), a.take(ops.F32, tokens*decodeSplits*s.Heads)
}

var (
	_ = declareScratch(func(a *arena, l ops.Limits, _ ops.Type) { takeSplits(a, l.SampleRows, l.Attention) })
	_ = declareScratch(func(a *arena, l ops.Limits, _ ops.Type) { a.take(ops.F32, l.Tokens*l.Attention.Heads) })
)

// headKernels are the bfloat16 entries for heads of up to that size.
type headKernels struct {
	size             int
	forward, dq, dkv string
}

func headKernelsFor(dim int) headKernels {
	switch {
	case dim <= 64:
		return headKernels{64, "attention_64", "attention_dq_64", "attention_dkv_64"}
	case dim <= 128:
		return headKernels{128, "attention_128", "attention_dq_128", "attention_dkv_128"}
	}
	return headKernels{widestHeadSize, "attention_256", "attention_dq_256", "attention_dkv_256"}
}

// shared returns the bytes of shared memory that hold that many heads.
func (h headKernels) shared(heads int) int { return heads * h.size * ops.BF16.Size() }

// tokensInTile returns the most tokens that a query tile of this pass can hold.
func (b *backend) tokensInTile() int {
	if b.pass.Decode {
		return 1
	}
	return queryTileTokens
}

// queryBlocks returns how many blocks of a bfloat16 kernel share a query tile.
func (b *backend) queryBlocks(s ops.AttentionShape) int {
	return s.KVHeads * ceilDiv(b.tokensInTile()*s.Heads/s.KVHeads, attentionRows)
}

func (b *backend) supportsHeads(s ops.AttentionShape) bool {
	if s.Dim%2 != 0 || s.Dim > widestHeadSize {
		b.failf("attention heads have size %d; it must be even and at most %d", s.Dim, widestHeadSize)
		return false
	}
	return true
}

func (b *backend) Attention(op ops.Attention) {
	s := op.Shape
	if !b.supportsHeads(s) {
		return
	}
	tiles, count := b.queryTiles()
	operands := attentionOperands{op.Out, op.LogSum, op.Q, op.Keys, op.Values, s.Heads, s.KVHeads, s.Dim}
	if b.act == ops.F32 {
		b.launch(kernel{name: "attention_f32", grid: grid{count, s.Heads, b.tokensInTile()}}, operands, tiles, b.pass.spans)
		return
	}
	splits, splitOut := 1, ops.Buffer{}
	if b.pass.Decode {
		splits = decodeSplits
		splitOut, operands.logSums = takeSplits(b.scratch(), count, s)
	}
	h := headKernelsFor(s.Dim)
	b.launch(kernel{name: h.forward, grid: grid{count, b.queryBlocks(s), splits}, shared: h.shared(attentionRows + 2*ops.MaxSpan)},
		operands, splitOut, tiles, b.pass.spans)
	if b.pass.Decode {
		b.launch(kernel{name: "attention_merge", grid: grid{count, s.Heads}, threads: roundUp(s.Dim, warpSize)},
			op.Out, splitOut, operands.logSums, tiles, splits, s.Dim)
	}
}

func (b *backend) AttentionBackward(op ops.AttentionBackward) {
	s := op.Shape
	if !b.supportsHeads(s) {
		return
	}
	queryTiles, queryCount := b.queryTiles()
	keyTiles, readers, keyCount := b.keyTiles()
	operands := attentionOperands{op.Out, op.LogSum, op.Q, op.Keys, op.Values, s.Heads, s.KVHeads, s.Dim}
	gradients := attentionGradients{op.DQ, op.DKeys, op.DValues, op.DOut, b.scratch().take(ops.F32, op.LogSum.Len)}

	dq := kernel{name: "attention_dq_f32", grid: grid{queryCount, s.Heads, queryTileTokens}}
	dkv := kernel{name: "attention_dkv_f32", grid: grid{keyCount, s.KVHeads, ops.MaxSpan}}
	if b.act == ops.BF16 {
		h := headKernelsFor(s.Dim)
		dq = kernel{name: h.dq, grid: grid{queryCount, b.queryBlocks(s)}, shared: h.shared(2*attentionRows + 2*keyStep)}
		dkv = kernel{name: h.dkv, grid: grid{keyCount * s.KVHeads}, shared: h.shared(2*ops.MaxSpan + 4*queryStep)}
		dkv.shared += ops.MaxSpan * queryStep * ops.BF16.Size()
	}
	b.launch(dq, gradients, operands, queryTiles, b.pass.spans)
	b.launch(dkv, gradients, operands, keyTiles, readers)
}
