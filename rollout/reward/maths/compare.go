package maths

import (
	"math/big"
	"slices"
	"strings"
)

// budget is the work that one reply may take, in about microseconds.
const budget = 400_000

// comparison decides whether what a reply gave is what the answer wants.
type comparison struct {
	calculator
	tolerance *big.Rat
	// plain takes only a number with nothing left to work out, at its face value.
	plain bool
}

func (c *comparison) same(want, got *node) bool {
	switch {
	case !c.spend(stepCost) || !sameUnit(want.unit, got.unit):
		return false
	case want.op == list || got.op == list:
		return c.sameItems(want, got)
	case want.op == relation || got.op == relation:
		return c.sameRelation(want, got)
	case want.op == ratio || got.op == ratio:
		return !c.plain && c.sameRatio(want, got)
	case want.op < phrase && got.op < phrase:
		return c.sameValue(want, got)
	case want.op == union && got.op == union:
		return c.inAnyOrder(want.args, got.args)
	case want.op == matrix && got.op == matrix:
		return c.inOrder(want.args, got.args)
	case want.op == tuple && got.op == tuple: // a pair may be an interval, whose brackets matter
		return (want.text == got.text || len(want.args) > 2) && c.inOrder(want.args, got.args)
	case want.op == phrase && got.op == phrase:
		return want.text == got.text
	}
	return want.vector() != nil && c.inOrder(want.vector(), got.vector())
}

func (c *comparison) inOrder(want, got []*node) bool { return slices.EqualFunc(want, got, c.same) }

func (c *comparison) inAnyOrder(want, got []*node) bool {
	if len(want) != len(got) {
		return false
	}
	left := slices.Clone(got)
	for _, w := range want {
		i := slices.IndexFunc(left, func(g *node) bool { return c.same(w, g) })
		if i < 0 {
			return false
		}
		left = slices.Delete(left, i, i+1)
	}
	return true
}

func (c *comparison) sameValue(want, got *node) bool {
	if c.plain {
		return got.isPlain() && !strings.HasPrefix(got.unit, "base") && c.close(want, got)
	}
	hundredth := func(n *node) *node { return newNode(quotient, n, newInteger(100)) }
	return c.close(want, got) || c.standsFor(got, want) || c.standsFor(want, got) ||
		want.unit == "percent" && got.unit == "" && c.equal(hundredth(want), got) ||
		got.unit == "percent" && want.unit == "" && !want.isInteger() && c.equal(want, hundredth(got))
}

func (c *comparison) close(want, got *node) bool {
	if c.equal(want, got) {
		return true
	}
	distance := c.distance(want, got)
	return distance != nil && distance.Cmp(c.tolerance) <= 0
}

// sameItems compares a list or a set with anything.
func (c *comparison) sameItems(want, got *node) bool {
	switch {
	case want.op == tuple || want.op == matrix:
		return got.text == "" && want.vector() != nil && c.inOrder(want.vector(), got.coordinates())
	case want.op == union:
		return c.inAnyOrder(want.args, got.args)
	case want.op == relation && want.isAssignment() && want.last().op >= tuple:
		return c.same(want.last(), got)
	case want.op != list:
		return c.restates(want, got.args)
	case got.op == relation && got.isEquation() && got.last().op >= tuple:
		return c.same(want, got.last())
	case want.namesCoordinates() && !got.namesCoordinates():
		return c.inOrder(want.coordinates(), got.vector()) || got.op == list && c.inOrder(want.args, got.args)
	case got.op == list, got.op == union && every(want.args, func(n *node) bool { return n.op == relation }):
		return c.inAnyOrder(want.args, got.args)
	}
	return c.inOrder(want.args, []*node{got})
}

// restates reports whether items all say want, as "1/3 or 0.33" does. "70 or 72" says neither.
func (c *comparison) restates(want *node, items []*node) bool {
	return len(items) > 0 && c.same(want, items[0]) && every(items[1:], func(n *node) bool {
		return c.same(want, n) || n.unsigned().places > 1 && want.unsigned().op != number && c.near(n, want)
	})
}

// sameRatio scales ratios, but not what may be two times of day: 2:30 is not 1:15.
func (c *comparison) sameRatio(want, got *node) bool {
	if want.op != ratio {
		want, got = got, want
	}
	switch {
	case got.op != ratio:
		return len(want.args) == 2 && want.last().unit == "" && got.op == quotient && c.equal(newNode(quotient, want.args...), got)
	case c.inOrder(want.args, got.args):
		return true
	case len(want.args) != len(got.args) || want.mayBeTime() && got.mayBeTime() || want.last().unit+got.last().unit != "":
		return false
	}
	for i := range want.args {
		if !c.equal(newNode(quotient, want.args[i], want.first()), newNode(quotient, got.args[i], got.first())) {
			return false
		}
	}
	return true
}

func (n *node) mayBeTime() bool {
	return n.first().isInteger() && every(n.args[1:], func(part *node) bool { return part.isInteger() && part.twoDigits })
}

// vector returns the entries of a point or of a matrix of one column, and otherwise nil.
func (n *node) vector() (entries []*node) {
	switch {
	case n.op == tuple && (n.text == "()" || len(n.args) > 2):
		return n.args
	case n.op == matrix && every(n.args, func(row *node) bool { return len(row.args) == 1 }):
		for _, row := range n.args {
			entries = append(entries, row.first())
		}
	}
	return entries
}

// namesCoordinates is true of "x = 1, y = 2", and false of the roots "x = 1, x = 2" and "x_1 = 1, x_2 = 2".
func (n *node) namesCoordinates() bool {
	if n.op != list || len(n.args) < 2 || !every(n.args, (*node).isAssignment) {
		return false
	}
	stem := func(item *node) string {
		name, _, _ := strings.Cut(item.first().name(), "_")
		return name
	}
	return stem(n.args[0]) != stem(n.args[1])
}

// coordinates returns a list's items, in the order of their names if they have them.
func (n *node) coordinates() []*node {
	if !n.namesCoordinates() {
		return n.args
	}
	return slices.SortedStableFunc(slices.Values(n.args), func(a, b *node) int { return strings.Compare(a.first().name(), b.first().name()) })
}
