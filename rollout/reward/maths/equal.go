package maths

import (
	"math/big"
	"slices"
)

// A decimal stands for the value that it rounds if it has this many places, and this many significant digits.
const roundedPlaces, roundedDigits = 6, 5

// equal reports whether two expressions have the same value at every point. Those that have none,
// such as 9^{9^9} and f(x), must be built in the same way from equal parts.
func (c *calculator) equal(a, b *node) bool {
	tries, agreed := points, 0
	if a.isConstant() && b.isConstant() {
		tries = 1
	}
	for point := range tries {
		x, y := c.evaluate(a, point), c.evaluate(b, point)
		if !x.ok() || !y.ok() {
			continue
		} else if !c.sub(x, y).isZero() {
			return false
		}
		agreed++
	}
	if c.budget < 0 || 3*agreed >= tries {
		return c.budget >= 0
	}
	return a.op == b.op && a.op != number && a.text == b.text && slices.Equal(a.signs, b.signs) && slices.EqualFunc(a.args, b.args, c.equal)
}

// factorBetween returns k if a is k times b at every point, and otherwise no value.
func (c *calculator) factorBetween(a, b *node) (k scalar) {
	agreed := 0
	for point := range points {
		switch r := c.div(c.evaluate(a, point), c.evaluate(b, point)); {
		case !r.ok():
		case k.ok() && !c.sub(k, r).isZero():
			return scalar{}
		default:
			k, agreed = r, agreed+1
		}
	}
	if c.budget < 0 || 3*agreed < points || k.isZero() {
		return scalar{}
	}
	return k
}

// distance returns nil unless both are constants with a value.
func (c *calculator) distance(a, b *node) *big.Rat {
	if !a.isConstant() || !b.isConstant() {
		return nil
	}
	return c.abs(c.sub(c.evaluate(a, 0), c.evaluate(b, 0))).real()
}

// lastPlace returns the worth of a decimal's last digit, or nil for any other node.
func lastPlace(n *node) *big.Rat {
	if n = n.unsigned(); n.op != number || n.places == 0 && !n.isInteger() {
		return nil
	}
	return new(big.Rat).SetFrac(big.NewInt(1), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n.places)), nil))
}

// near reports whether a decimal is the value of n, rounded up or down.
func (c *calculator) near(decimal, n *node) bool {
	place, distance := lastPlace(decimal), c.distance(decimal, n)
	return place != nil && distance != nil && distance.Cmp(place) < 0
}

// standsFor reports whether a decimal is long enough to stand for the value of n, and is its correct rounding.
func (c *calculator) standsFor(decimal, n *node) bool {
	digits := decimal.unsigned()
	if digits.places < roundedPlaces || n.unsigned().op == number && lastPlace(n) != nil {
		return false
	}
	place, distance := lastPlace(decimal), c.distance(decimal, n)
	significant := new(big.Rat).Quo(digits.value, place).Num().String()
	if distance == nil || len(significant) < roundedDigits {
		return false
	}
	// A float64 that is printed in full may be wrong in its last digits.
	slack := new(big.Rat).Mul(digits.value, big.NewRat(1, 1e15))
	return distance.Cmp(place.Mul(place, big.NewRat(1, 2))) <= 0 || distance.Cmp(slack) <= 0
}
