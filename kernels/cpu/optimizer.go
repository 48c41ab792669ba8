package cpu

import (
	"math"
	"slices"

	"hone/kernels/ops"
)

func (b *backend) SumSquares(op ops.SumSquares) {
	var sums [256]float64 // a fixed number of pieces, whatever the threads
	x := floats(op.X)
	b.eachRow(len(sums), len(x)/len(sums)+1, func(w *worker, i int) {
		from, to := share(len(x), len(sums), i)
		var sum float64
		for block := range slices.Chunk(x[from:to], sumBlock) {
			sum += float64(w.dot(block, block))
		}
		sums[i] = sum
	})
	b.each(1, func(*worker, int) {
		var total float64
		for _, sum := range sums {
			total += sum
		}
		floats(op.Out)[0] = float32(total)
	})
}

func (b *backend) AdamW(op ops.AdamW) {
	param, mean, square, grad := floats(op.Param), floats(op.M), floats(op.V), floats(op.Grad)
	rate := op.Rate / (1 - math.Pow(op.Beta1, float64(op.Step)))
	unbias := 1 / math.Sqrt(1-math.Pow(op.Beta2, float64(op.Step)))
	b.ranges(len(param), 1<<13, func(w *worker, from, to int) {
		m, v := mean[from:to], square[from:to]
		w.average(m, v, grad[from:to], float32(op.Beta1), float32(1-op.Beta1), float32(op.Beta2), float32(1-op.Beta2), float32(op.GradScale))
		w.descend(param[from:to], m, v, float32(1-op.Rate*op.WeightDecay), float32(rate), float32(unbias), float32(op.Eps))
	})
}
