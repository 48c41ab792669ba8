package maths

import (
	"math"
	"math/big"
	"math/cmplx"
)

// precision is the number of bits in each part of a float.
const precision = 512

// float is a complex number of high precision. Every other function is built on its exp and log.
type float struct{ re, im *big.Float }

func newPart() *big.Float { return new(big.Float).SetPrec(precision) }

func floatOf(z complex128) float {
	return float{newPart().SetFloat64(real(z)), newPart().SetFloat64(imag(z))}
}

// sizeOf returns about log2 |x|.
func sizeOf(x *big.Float) int {
	if x.Sign() == 0 {
		return math.MinInt32
	}
	return x.MantExp(nil)
}

func (a float) size() int    { return max(sizeOf(a.re), sizeOf(a.im)) }
func (a float) isZero() bool { return a.re.Sign() == 0 && a.im.Sign() == 0 }

func (a float) add(b float) float {
	return float{newPart().Add(a.re, b.re), newPart().Add(a.im, b.im)}
}

func (a float) neg() float { return float{newPart().Neg(a.re), newPart().Neg(a.im)} }

func (a float) mul(b float) float {
	re, im := newPart().Mul(a.re, b.re), newPart().Mul(a.re, b.im)
	return float{re.Sub(re, newPart().Mul(a.im, b.im)), im.Add(im, newPart().Mul(a.im, b.re))}
}

func (a float) over(x *big.Float) float { return float{newPart().Quo(a.re, x), newPart().Quo(a.im, x)} }

// norm is the square of the modulus.
func (a float) norm() *big.Float {
	n := newPart().Mul(a.re, a.re)
	return n.Add(n, newPart().Mul(a.im, a.im))
}

func (a float) inverse() float { return float{a.re, newPart().Neg(a.im)}.over(a.norm()) }

// shifted is a times 2^bits.
func (a float) shifted(bits int) float {
	return float{newPart().SetMantExp(a.re, bits), newPart().SetMantExp(a.im, bits)}
}

// above zeroes each part that is smaller than 2^size.
func (a float) above(size int) float {
	if sizeOf(a.re) < size {
		a.re = newPart()
	}
	if sizeOf(a.im) < size {
		a.im = newPart()
	}
	return a
}

// exp halves a until Taylor's series is short, and squares the sum as often.
func (a float) exp() float {
	const small = 20 // each term is this many bits below the last
	halvings := max(0, a.size()+small)
	a = a.shifted(-halvings)
	total, term := floatOf(1), floatOf(1)
	for n := 1; n <= precision/small; n++ {
		term = term.mul(a).over(big.NewFloat(float64(n)))
		total = total.add(term)
	}
	for range halvings {
		total = total.mul(total)
	}
	return total
}

// log refines the principal value from float64 by Newton's method, in which each step doubles the digits. a is not 0.
func (a float) log() float {
	near := a.shifted(1 - a.size())
	re, _ := near.re.Float64()
	im, _ := near.im.Float64()
	if im == 0 {
		im = 0 // not -0, which is on the other side of the cut
	}
	y := floatOf(cmplx.Log(complex(re, im)) + complex(float64(a.size()-1)*math.Ln2, 0))
	for range 4 {
		y = y.add(a.mul(y.neg().exp()).add(floatOf(-1)))
	}
	return y
}
