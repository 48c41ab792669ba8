package maths

import "math/big"

const (
	// maxBits bounds the size of a value, which keeps 9^{9^9} from being worked out.
	maxBits = 1 << 15
	// noise is how many bits below its operands a result must be to count as rounding error.
	noise = 320
	// finest is how many bits below an irrational term another may be. Any further, and it might be taken for noise.
	finest = 200

	// The work of a sum or product and of an exp, in about microseconds.
	stepCost, expCost = 3, 300
)

// scalar is a rational number, which is exact, or else a float. The zero scalar is no value: that of
// 1/0, of a number too large to hold, and of whatever is computed from those.
type scalar struct {
	exact *big.Rat
	float float
}

func whole(n int64) scalar { return scalar{exact: big.NewRat(n, 1)} }

func exactly(r *big.Rat) scalar {
	if bitsOf(r) > maxBits {
		return scalar{}
	}
	return scalar{exact: r}
}

func bitsOf(r *big.Rat) int { return max(r.Num().BitLen(), r.Denom().BitLen()) }

// roughly drops the parts of z that are noise beside a number of the given size.
func roughly(z float, size int) scalar {
	if z = z.above(size - noise); z.isZero() {
		return whole(0)
	} else if z.size() > maxBits || z.size() < -maxBits {
		return scalar{}
	}
	return scalar{float: z}
}

func (a scalar) ok() bool     { return a.exact != nil || a.float.re != nil }
func (a scalar) isZero() bool { return a.exact != nil && a.exact.Sign() == 0 }

func (a scalar) approximate() float {
	if a.exact != nil {
		return float{newPart().SetRat(a.exact), newPart()}
	}
	return a.float
}

// real returns nil for a value that is not real.
func (a scalar) real() *big.Rat {
	if a.exact != nil || !a.ok() || a.float.im.Sign() != 0 {
		return a.exact
	}
	r, _ := a.float.re.Rat(nil)
	return r
}

// calculator does arithmetic within a budget of work, which is counted so that a verdict never depends on a clock.
// Once that is spent, nothing has a value.
type calculator struct{ budget int }

func (c *calculator) spend(cost int) bool {
	c.budget -= cost
	return c.budget >= 0
}

// can reports whether all the operands have a value, and pays for a step on them.
func (c *calculator) can(operands ...scalar) bool {
	words := 0
	for _, a := range operands {
		if !a.ok() {
			return false
		} else if a.exact != nil {
			words += bitsOf(a.exact) / 64
		}
	}
	return c.spend(stepCost + words + words*words/64) // reducing a fraction is quadratic
}

func (c *calculator) add(a, b scalar) scalar {
	switch {
	case !c.can(a, b):
		return scalar{}
	case a.exact != nil && b.exact != nil:
		return exactly(new(big.Rat).Add(a.exact, b.exact))
	case a.isZero():
		return b
	case b.isZero():
		return a
	}
	x, y := a.approximate(), b.approximate()
	size := max(x.size(), y.size())
	if min(x.size(), y.size()) < size-finest {
		return scalar{}
	}
	return roughly(x.add(y), size)
}

func (c *calculator) neg(a scalar) scalar    { return c.mul(whole(-1), a) }
func (c *calculator) sub(a, b scalar) scalar { return c.add(a, c.neg(b)) }
func (c *calculator) div(a, b scalar) scalar { return c.mul(a, c.inverse(b)) }

func (c *calculator) mul(a, b scalar) scalar {
	switch {
	case !c.can(a, b):
		return scalar{}
	case a.exact != nil && b.exact != nil:
		return exactly(new(big.Rat).Mul(a.exact, b.exact))
	}
	z := a.approximate().mul(b.approximate())
	return roughly(z, max(z.size(), -2*maxBits))
}

func (c *calculator) inverse(a scalar) scalar {
	switch {
	case !c.can(a) || a.isZero():
		return scalar{}
	case a.exact != nil:
		return exactly(new(big.Rat).Inv(a.exact))
	}
	return scalar{float: a.float.inverse()}
}

func (c *calculator) exp(a scalar) scalar {
	if a.isZero() {
		return whole(1)
	} else if !c.can(a) || !c.spend(expCost) {
		return scalar{}
	}
	z := a.approximate()
	if z.size() > 16 || z.size() < -finest {
		return scalar{}
	}
	z = z.exp()
	return roughly(z, z.size())
}

func (c *calculator) log(a scalar) scalar {
	if !c.can(a) || a.isZero() || !c.spend(4*expCost) {
		return scalar{}
	}
	return roughly(a.approximate().log(), 0)
}

// pow takes the real root of a negative number where there is one.
func (c *calculator) pow(a, b scalar) scalar {
	switch r := a.real(); {
	case !c.can(a, b):
		return scalar{}
	case b.exact != nil && b.exact.IsInt() && b.exact.Num().BitLen() < 64:
		return c.raise(a, b.exact.Num().Int64())
	case a.isZero() && b.real() != nil && b.real().Sign() > 0:
		return a
	case r != nil && b.exact != nil && b.exact.Cmp(half.exact) == 0 && c.spend(10*stepCost):
		root := float{newPart().Sqrt(newPart().Abs(a.approximate().re)), newPart()}
		if r.Sign() < 0 {
			root.re, root.im = root.im, root.re
		}
		return scalar{float: root}
	case r != nil && r.Sign() < 0 && b.exact != nil && b.exact.Denom().Bit(0) == 1:
		return c.mul(whole(1-2*int64(b.exact.Num().Bit(0))), c.pow(c.neg(a), b))
	}
	return c.exp(c.mul(b, c.log(a)))
}

// raise squares and multiplies, so a power that is too large fails within a few steps.
func (c *calculator) raise(a scalar, n int64) scalar {
	if n < 0 {
		a, n = c.inverse(a), -n
	}
	result := whole(1)
	for ; n > 0; n /= 2 {
		if n%2 == 1 {
			result = c.mul(result, a)
		}
		a = c.mul(a, a)
	}
	return result
}

func (c *calculator) abs(a scalar) scalar {
	switch {
	case !c.can(a):
		return scalar{}
	case a.exact != nil:
		return exactly(new(big.Rat).Abs(a.exact))
	}
	return scalar{float: float{newPart().Sqrt(a.float.norm()), newPart()}}
}

// floor takes a float that is within noise of a whole number for that number.
func (c *calculator) floor(a scalar) scalar {
	r := a.real()
	if r == nil || !c.can(a) || a.exact == nil && a.float.size() > finest {
		return scalar{}
	}
	below := exactly(new(big.Rat).SetInt(new(big.Int).Div(r.Num(), r.Denom())))
	if above := c.add(below, whole(1)); c.sub(above, a).isZero() {
		return above
	}
	return below
}

// falling multiplies n, n-1 and so on, to k factors.
func (c *calculator) falling(n, k scalar) scalar {
	if k.exact == nil || !k.exact.IsInt() || k.exact.Sign() < 0 || k.exact.Num().BitLen() > 16 {
		return scalar{}
	}
	result := whole(1)
	for i := int64(0); i < k.exact.Num().Int64() && result.ok(); i++ {
		result = c.mul(result, c.sub(n, whole(i)))
	}
	return result
}
