package check

import (
	"math/rand/v2"

	"hone/kernels/ops"
)

// The optimizer works in float32 at either precision.
const optimizerBound = 1e-5

type sumSquares struct {
	n    int
	last float64 // replaces the last element, unless 0
}

func (sumSquares) name() string { return "SumSquares" }

func (c sumSquares) run(t *trial) {
	t.bound = optimizerBound
	t.begin(ops.Limits{})
	t.SumSquares(ops.SumSquares{
		Out: t.output("Out", f32, numbered(1), 1).Buffer,
		X: t.input("X", parameter, numbered(1), c.n, func(random *rand.Rand, x []float32) {
			normal(1e-3)(random, x)
			if c.last != 0 {
				x[len(x)-1] = float32(c.last)
			}
		}),
	})
}

type adamW struct {
	n, step  int
	gradient float64 // its size
	decay    float64
}

func (adamW) name() string { return "AdamW" }

func (c adamW) run(t *trial) {
	t.bound = optimizerBound
	t.begin(ops.Limits{})
	one, m, v := numbered(1), normal(c.gradient/3), logUniform(c.gradient*c.gradient/100, c.gradient*c.gradient)
	if c.step == 1 {
		m, v = normal(0), normal(0)
	}
	t.AdamW(ops.AdamW{
		Param: t.sum("Param", parameter, one, c.n, normal(0.02)).Buffer,
		M:     t.updated("M", parameter, one, c.n, m).Buffer,
		V:     t.updated("V", parameter, one, c.n, v).Buffer,
		Grad:  t.input("Grad", parameter, one, c.n, normal(c.gradient)),
		Step:  c.step, Rate: 0.02, WeightDecay: c.decay, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, GradScale: 0.7,
	})
}
