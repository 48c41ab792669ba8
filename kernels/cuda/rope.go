package cuda

import "hone/kernels/ops"

// THREADS and MAX_DIM of rope.cu.
const (
	ropeThreads = 768
	ropeMaxDim  = 256
)

// ropeLayout is Rope of rope.cu.
type ropeLayout struct {
	freqs, qNorm, kNorm, positions, poolRows ops.Buffer
	pairs                                    int
	eps, scale                               float32
	heads, kvHeads, dim, qStride             int
}

// rope shapes a launch with a block for each row of proj, and a warp for each head if they fit.
func (b *backend) rope(name string, proj ops.Buffer, r ops.Rope, s ops.AttentionShape) (kernel, ropeLayout) {
	rows := proj.Len / s.ProjWidth()
	switch {
	case rows > b.pass.positions.Len:
		b.failf("%s has %d rows, but the pass has %d", name, rows, b.pass.positions.Len)
	case s.Dim > ropeMaxDim || 2*r.Freqs.Len > s.Dim:
		b.failf("%s cannot turn %d dims of a head of %d; heads have at most %d", name, 2*r.Freqs.Len, s.Dim, ropeMaxDim)
	}
	k := kernel{name: name, grid: grid{rows}, threads: min((s.Heads+2*s.KVHeads)*warpSize, ropeThreads)}
	return k, ropeLayout{
		freqs: r.Freqs, qNorm: r.QNorm, kNorm: r.KNorm, positions: b.pass.positions, poolRows: b.pass.poolRows,
		pairs: r.Freqs.Len, eps: r.Eps, scale: r.Scale,
		heads: s.Heads, kvHeads: s.KVHeads, dim: s.Dim, qStride: s.QStride(),
	}
}

func (b *backend) RopeStore(op ops.RopeStore) {
	k, layout := b.rope(b.typed("rope_store_bf16", "rope_store_f32"), op.Proj, op.Rope, op.Shape)
	b.launch(k, op.Q, op.Keys, op.Values, op.Proj, layout)
}

func (b *backend) RopeStoreBackward(op ops.RopeStoreBackward) {
	k, layout := b.rope(b.typed("rope_store_backward_bf16", "rope_store_backward_f32"), op.Proj, op.Rope, op.Shape)
	b.launch(k, op.DProj, op.DQ, op.DKeys, op.DValues, op.Proj, layout)
}
