package check

import (
	"math"
	"math/rand/v2"
)

// fill draws the values of one line of an operand.
type fill func(random *rand.Rand, values []float32)

func drawn(draw func(*rand.Rand) float64) fill {
	return func(random *rand.Rand, values []float32) {
		for i := range values {
			values[i] = float32(draw(random))
		}
	}
}

func around(mean, deviation float64) fill {
	return drawn(func(r *rand.Rand) float64 { return mean + deviation*r.NormFloat64() })
}

func normal(deviation float64) fill { return around(0, deviation) }

// fanIn suits a weight whose n inputs are of unit size, and gives outputs of this size.
func fanIn(size float64, n int) fill { return normal(size / math.Sqrt(float64(n))) }

// logUniform is spread evenly over the magnitudes between two numbers of one sign.
func logUniform(from, to float64) fill {
	return drawn(func(r *rand.Rand) float64 { return from * math.Pow(to/from, r.Float64()) })
}

// anyScale gives each line its own scale, down to where a norm's epsilon matters.
func anyScale(random *rand.Rand, values []float32) {
	normal(math.Pow(10, 1-4*random.Float64()))(random, values)
}

// spiked is of unit size, but for a few values that overflow a careless exp.
var spiked = drawn(func(r *rand.Rand) float64 {
	if r.IntN(50) == 0 {
		return 100 * r.NormFloat64()
	}
	return r.NormFloat64()
})

// spikedIf returns spiked if extreme, and otherwise values of the usual size.
func spikedIf(extreme bool) fill {
	if extreme {
		return spiked
	}
	return normal(1.5)
}

// coarse holds halves from -1 to 1. Sums of their products are exact, and often equal.
var coarse = drawn(func(r *rand.Rand) float64 { return float64(r.IntN(5)-2) / 2 })

// rounded makes f's values exact at the trial's precision.
func (t *trial) rounded(f fill) fill {
	return func(random *rand.Rand, values []float32) {
		f(random, values)
		t.round(values)
	}
}
