package oracle

import (
	"math"

	"hone/kernels/ops"
)

func (*backend) SumSquares(op ops.SumSquares) {
	sum := 0.0
	for _, x := range ops.Host[float32](op.X) {
		sum += float64(x) * float64(x)
	}
	ops.Host[float32](op.Out)[0] = float32(sum)
}

func (*backend) AdamW(op ops.AdamW) {
	params, ms, vs := ops.Host[float32](op.Param), ops.Host[float32](op.M), ops.Host[float32](op.V)
	weight1, weight2 := 1-math.Pow(op.Beta1, float64(op.Step)), 1-math.Pow(op.Beta2, float64(op.Step))
	for i, grad := range ops.Host[float32](op.Grad) {
		g := op.GradScale * float64(grad)
		m := op.Beta1*float64(ms[i]) + (1-op.Beta1)*g
		v := op.Beta2*float64(vs[i]) + (1-op.Beta2)*g*g
		param := float64(params[i])*(1-op.Rate*op.WeightDecay) - op.Rate*(m/weight1)/(math.Sqrt(v/weight2)+op.Eps)
		params[i], ms[i], vs[i] = float32(param), float32(m), float32(v)
	}
}
