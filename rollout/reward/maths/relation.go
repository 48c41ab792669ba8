package maths

import "slices"

// hasOnly reports whether the node is a relation with no other signs than these.
func (n *node) hasOnly(signs ...string) bool {
	return n.op == relation && !slices.ContainsFunc(n.signs, func(s string) bool { return !slices.Contains(signs, s) })
}

func (n *node) isEquation() bool { return n.hasOnly("=", "≈") }

// isAssignment is true of "x = 3", "AB = 3", "f(x) = 2x" and "(x, y) = (1, 2)".
func (n *node) isAssignment() bool { return n.isEquation() && n.first().name() != "" }

// name returns "" for a node that is more than the name of something.
func (n *node) name() string {
	if n.op != variable && n.op != phrase && n.op != call && n.op != product && n.op != tuple {
		return ""
	}
	name := n.text
	for _, arg := range n.args {
		part := arg.name()
		if part == "" {
			return ""
		}
		name += part
	}
	return name
}

// sameRelation compares an equation or an inequality with anything but a list.
func (c *comparison) sameRelation(want, got *node) bool {
	switch {
	case want.isEquation() && got.isEquation() && !want.isConstantChain():
		return c.sameEquation(want, got)
	case want.isEquation():
		return (want.isAssignment() || want.isConstantChain()) &&
			slices.ContainsFunc(c.results(want), func(n *node) bool { return c.same(n, got) })
	case got.isEquation():
		return !got.isUnsolved() && slices.ContainsFunc(c.results(got), func(n *node) bool { return c.same(want, n) })
	case want.op == relation && got.op == relation:
		return c.sameInequality(want, got)
	}
	want, got = want.region(), got.region()
	return want != nil && got != nil && c.same(want, got)
}

func (n *node) isConstantChain() bool { return every(n.args, (*node).isConstant) }

// isUnsolved is true of "2x + 3 = 7" and "2x = 7", which do not say that anything asked for is 7.
func (n *node) isUnsolved() bool {
	left := n.first()
	if len(n.args) != 2 || left.isConstant() {
		return false
	} else if left.op == sum {
		return slices.ContainsFunc(left.args, (*node).isConstant)
	}
	unknowns := slices.DeleteFunc(slices.Clone(left.args), (*node).isConstant)
	scaled := left.op == product || left.op == quotient || left.op == negation
	// A unit on the right makes it a conversion, such as "2 h = 120 minutes".
	return scaled && len(unknowns) == 1 && unknowns[0].isUnknown() && n.last().unit == ""
}

// results returns what an equation arrives at: its last side, and the one before if the last only rounds it.
func (c *comparison) results(n *node) []*node {
	last, before := n.last(), n.args[len(n.args)-2]
	rounded := n.signs[len(n.signs)-1] == "≈" || last.unsigned().places > 0
	if rounded && c.near(last, before) || last.isUnknown() && before.isConstant() {
		return []*node{last, before}
	}
	if n.signs[len(n.signs)-1] == "≈" && last.unsigned().places > 0 && c.distance(last, before) != nil {
		return nil // the two sides are different answers
	}
	return []*node{last}
}

func (c *comparison) sameEquation(want, got *node) bool {
	if c.same(want.first(), got.first()) && slices.ContainsFunc(c.results(got), func(n *node) bool { return c.same(want.last(), n) }) {
		return true
	}
	return sameUnit(want.last().unit, got.last().unit) && c.factorBetween(want.difference(), got.difference()).ok()
}

func (c *comparison) sameInequality(want, got *node) bool {
	if !slices.Equal(want.signs, got.signs) {
		return false
	} else if c.inOrder(want.args, got.args) {
		return true
	}
	k := c.factorBetween(want.difference(), got.difference()).real()
	return len(want.signs) == 1 && k != nil && (k.Sign() > 0 || want.hasOnly("≠"))
}

// difference returns a relation's first side less its last.
func (n *node) difference() *node { return newNode(sum, n.first(), newNode(negation, n.last())) }

// region returns the values that an inequality allows its one variable, or nil. Any other node is itself.
func (n *node) region() *node {
	if n.op != relation {
		return n
	}
	sides, signs := n.args, n.signs
	lowest, highest := newNode(negation, newNode(infinity)), newNode(infinity)
	interval := func(brackets string, low, high *node) *node {
		return &node{op: tuple, text: brackets, args: []*node{low, high}}
	}
	switch {
	case len(sides) == 2 && n.hasOnly("≠") && sides[0].isUnknown():
		return newNode(union, interval("()", lowest, sides[1]), interval("()", sides[1], highest))
	case !n.hasOnly("<", "≤"):
		return nil
	case len(sides) == 2 && sides[1].isConstant():
		sides, signs = []*node{lowest, sides[0], sides[1]}, []string{"<", signs[0]}
	case len(sides) == 2 && sides[0].isConstant():
		sides, signs = []*node{sides[0], sides[1], highest}, []string{signs[0], "<"}
	}
	if len(sides) != 3 || !sides[1].isUnknown() && (sides[1].op != call || functions[sides[1].text]) {
		return nil
	}
	brackets := map[string]string{"<": "()", "≤": "[]"}
	return interval(brackets[signs[0]][:1]+brackets[signs[1]][1:], sides[0], sides[2])
}
