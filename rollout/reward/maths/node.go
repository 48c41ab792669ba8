package maths

import (
	"math/big"
	"slices"
)

// op says what a node is.
type op int

const (
	number   op = iota // value; places counts the decimals that were written
	variable           // text, which may also be π, e or i
	negation
	plusMinus
	sum
	product
	quotient
	power
	call // text names the function
	infinity

	// The ops from here on have no single value.

	phrase   // text
	tuple    // also an interval; text is its two brackets
	list     // in any order; text is "{}" for a set
	union    // of intervals and sets
	matrix   // of tuples, its rows
	ratio    // also a time of day
	relation // signs stand between its args
)

// node is a formula, or a part of one.
type node struct {
	op     op
	args   []*node
	text   string
	value  *big.Rat
	places int
	// twoDigits marks a number that is written as minutes are.
	twoDigits bool
	signs     []string
	// unit is a name from units, or a base such as "base 8".
	unit string
}

func newNode(o op, args ...*node) *node { return &node{op: o, args: args} }

func newCall(name string, args ...*node) *node { return &node{op: call, text: name, args: args} }

func newInteger(n int64) *node { return &node{op: number, value: big.NewRat(n, 1)} }

func (n *node) first() *node { return n.args[0] }
func (n *node) last() *node  { return n.args[len(n.args)-1] }

// contains reports whether the node or a part of it satisfies f.
func (n *node) contains(f func(*node) bool) bool {
	return f(n) || slices.ContainsFunc(n.args, func(arg *node) bool { return arg.contains(f) })
}

func (n *node) isUnknown() bool {
	return n.op == variable && n.text != "π" && n.text != "e" && n.text != "i"
}

func (n *node) isConstant() bool {
	return !n.contains(func(part *node) bool { return part.isUnknown() || part.op >= phrase })
}

func (n *node) isInteger() bool { return n.op == number && n.places == 0 && n.value.IsInt() }

func (n *node) unsigned() *node {
	if n.op == negation {
		return n.first()
	}
	return n
}

// isPlain reports whether the node is a number as it stands, with nothing left to work out:
// a decimal, a fraction, or one of those times a power of ten.
func (n *node) isPlain() bool {
	switch n = n.unsigned(); n.op {
	case quotient:
		return n.first().unsigned().op == number && n.last().unsigned().op == number
	case power:
		return n.first().isInteger() && n.first().value.Cmp(big.NewRat(10, 1)) == 0 && n.last().unsigned().isInteger()
	case product:
		return n.first().unsigned().op == number && n.last().op == power && n.last().isPlain()
	default:
		return n.op == number
	}
}

// choices returns the values that the node's ± signs stand for.
func (n *node) choices() []*node {
	if n.op == list {
		return []*node{n}
	}
	all := []*node{n}
	for i, arg := range n.args {
		choices := arg.choices()
		if len(choices) == 1 {
			continue
		}
		var more []*node
		for _, whole := range all {
			for _, choice := range choices {
				variant := *whole
				variant.args = slices.Clone(whole.args)
				variant.args[i] = choice
				more = append(more, &variant)
			}
		}
		all = more
	}
	if n.op != plusMinus {
		return all
	}
	var signed []*node
	for _, whole := range all {
		signed = append(signed, whole.first(), newNode(negation, whole.first()))
	}
	return signed
}
