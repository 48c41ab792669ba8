package maths

import (
	"cmp"
	"slices"
	"strings"
)

// The limits on a formula, which also bound the depth of every recursion.
const (
	maxTokens    = 1000
	maxDigits    = 5000
	maxPlusMinus = 4
)

// parser reads tokens by recursive descent. After a failure it stands at the end, so that every loop stops.
type parser struct {
	tokens tokens
	at     int
	failed bool
	// unit is that of a sign within the quantity being read, such as $ or °.
	unit string
	// bars and angles count the absolute values and trigonometric functions that are open.
	bars, angles int
	plusMinuses  int
}

// parse returns nil if the tokens are not one formula.
func parse(ts tokens) *node {
	if len(ts) > maxTokens {
		return nil
	}
	p := parser{tokens: ts}
	n := p.listOf(p.items(), "")
	if p.failed || p.at < len(ts) {
		return nil
	}
	return n
}

func (p *parser) peek() token { return p.tokens.at(p.at) }

func (p *parser) take() token {
	p.at++
	return p.tokens.at(p.at - 1)
}

// accept takes the next token if it is one of texts.
func (p *parser) accept(texts ...string) bool {
	if !p.peek().is(texts...) {
		return false
	}
	p.at++
	return true
}

func (p *parser) expect(texts ...string) string {
	t := p.take()
	if !t.is(texts...) {
		p.fail()
	}
	return t.text
}

func (p *parser) fail() *node {
	p.failed, p.at = true, len(p.tokens)
	return newInteger(0)
}

func (p *parser) items() []*node {
	items := []*node{p.relation()}
	for p.accept(",", ";", "and", "or") {
		p.accept("and", "or")
		items = append(items, p.relation())
	}
	return items
}

// listOf makes a list of items, in which ± stands for two. Without brackets, one item is itself.
func (p *parser) listOf(items []*node, brackets string) *node {
	n := &node{op: list, text: brackets}
	if p.failed {
		return n
	}
	for _, item := range items {
		for _, choice := range item.choices() {
			signed := *choice
			signed.unit = item.unit
			n.args = append(n.args, &signed)
		}
	}
	if len(n.args) == 1 && brackets == "" {
		return n.first()
	}
	return n
}

// relation reads a chain of comparisons, and turns one that falls so that it rises.
func (p *parser) relation() *node {
	p.accept("=", "≈")
	n := newNode(relation, p.union())
	for p.peek().is("=", "≈", "∈", "≠", "<", "≤", ">", "≥") {
		n.signs = append(n.signs, strings.ReplaceAll(p.take().text, "∈", "="))
		n.args = append(n.args, p.union())
	}
	if n.signs == nil {
		return n.first()
	}
	if n.hasOnly(">", "≥") {
		slices.Reverse(n.args)
		slices.Reverse(n.signs)
		for i, sign := range n.signs {
			n.signs[i] = map[string]string{">": "<", "≥": "≤"}[sign]
		}
	}
	return n
}

func (p *parser) union() *node { return p.joined(union, p.ratio, "∪", "U") }
func (p *parser) ratio() *node { return p.joined(ratio, p.quantity, ":") }

// joined reads parts with one of signs between them. One part is itself.
func (p *parser) joined(o op, part func() *node, signs ...string) *node {
	n := newNode(o, part())
	for p.accept(signs...) {
		n.args = append(n.args, part())
	}
	if len(n.args) == 1 {
		return n.first()
	}
	return n
}

// quantity reads a phrase, or an expression and its unit.
func (p *parser) quantity() *node {
	if t := p.peek(); t.kind == word && len(t.text) > 1 {
		return p.phrase()
	}
	outer := p.unit
	p.unit = ""
	n := p.sum()
	for scales[p.peek().key] != 0 {
		n = scaled(n, scales[p.take().key])
	}
	n.unit = cmp.Or(unitName(p.unitWords()), p.unit, n.unit)
	p.unit = outer
	return n
}

func (p *parser) atWord() bool { return p.peek().kind == word && !p.peek().is("and", "or") }

func (p *parser) phrase() *node {
	var words []string
	for p.atWord() || p.peek().kind == letter || p.peek().kind == numeral || words != nil && p.peek().is("-", ".") {
		words = append(words, strings.ToLower(p.take().text))
	}
	if words == nil {
		return p.fail()
	}
	return &node{op: phrase, text: strings.Join(words, " ")}
}

// unitWords reads what follows a number, such as "sq. ft", "m/s^2" or "right triangles".
func (p *parser) unitWords() tokens {
	start := p.at
	p.accept("%")
	for p.atWord() {
		t := p.take()
		if alterations[t.key] && (p.at == start+1 || !t.is("squared", "cubed")) {
			p.fail()
			return nil
		}
		if p.accept("^") && !p.exponent().unsigned().isInteger() {
			p.fail()
		}
		if p.peek().is("/", ".", "-", "*") && p.tokens.at(p.at+1).kind == word {
			p.at++
		}
	}
	return p.tokens[min(start, len(p.tokens)):min(p.at, len(p.tokens))]
}

// bracketed reads a group, a tuple or an interval, after its opening bracket.
func (p *parser) bracketed(open string) *node {
	items := p.items()
	brackets := open + p.expect(")", "]")
	isRow := func(n *node) bool { return n.op == tuple && n.text == "[]" }
	switch {
	case len(items) != 2 && brackets != "()" && brackets != "[]":
		return p.fail()
	case len(items) == 1:
		return items[0]
	case brackets == "[]" && every(items, isRow):
		return newNode(matrix, items...)
	}
	return &node{op: tuple, text: brackets, args: items}
}

// set reads what follows \{. That of \{x | x > 0\} is its condition.
func (p *parser) set() *node {
	if p.accept(`\}`) {
		return &node{op: list, text: "{}"}
	}
	brackets := "{}"
	if p.peek().kind == letter && p.tokens.at(p.at+1).is("|", ":") {
		p.at, brackets = p.at+2, ""
	}
	n := p.listOf(p.items(), brackets)
	p.expect(`\}`)
	return n
}

func (p *parser) matrix() *node {
	n := newNode(matrix)
	for !p.failed && !p.accept(`\endmatrix`) {
		row := &node{op: tuple, text: "[]", args: []*node{p.sum()}}
		for p.accept("&") {
			row.args = append(row.args, p.sum())
		}
		n.args = append(n.args, row)
		if !p.peek().is(`\endmatrix`) {
			p.expect(`\cr`)
		}
	}
	if n.args == nil {
		return p.fail()
	}
	return n
}

func every(nodes []*node, f func(*node) bool) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool { return !f(n) })
}
