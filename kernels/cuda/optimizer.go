package cuda

import (
	"math"

	"hone/kernels/ops"
)

const (
	optimizerThreads = 256 // THREADS of optimizer.cu
	optimizerPack    = 4   // PACK
	maxPartialSums   = 1024
)

var _ = declareScratch(func(a *arena, _ ops.Limits, _ ops.Type) { a.take(ops.F32, maxPartialSums) })

func (b *backend) SumSquares(op ops.SumSquares) {
	const fewestPerThread = 16
	blocks := min(ceilDiv(op.X.Len, optimizerThreads*fewestPerThread), maxPartialSums)
	partialSums := b.scratch().take(ops.F32, blocks)
	b.launch(kernel{name: "sum_squares", grid: grid{blocks}}, partialSums, op.X, int64(op.X.Len))
	b.launch(kernel{name: "sum_squares_total", grid: grid{1}}, op.Out, partialSums, blocks)
}

// adamStep is AdamStep of optimizer.cu.
type adamStep struct {
	gradScale                       float32
	beta1, rest1, beta2, rest2      float32
	keep, size, rootCorrection, eps float32
}

func (b *backend) AdamW(op ops.AdamW) {
	step := adamStep{
		gradScale:      float32(op.GradScale),
		beta1:          float32(op.Beta1),
		rest1:          float32(1 - op.Beta1),
		beta2:          float32(op.Beta2),
		rest2:          float32(1 - op.Beta2),
		keep:           float32(1 - op.Rate*op.WeightDecay),
		size:           float32(op.Rate / (1 - math.Pow(op.Beta1, float64(op.Step)))),
		rootCorrection: float32(math.Sqrt(1 - math.Pow(op.Beta2, float64(op.Step)))),
		eps:            float32(op.Eps),
	}
	packs := ceilDiv(op.Param.Len, optimizerPack) + 1 // the first may be partial
	b.launch(kernel{name: "adamw", grid: grid{ceilDiv(packs, optimizerThreads)}},
		op.Param, op.M, op.V, op.Grad, int64(op.Param.Len), step)
}
