package maths

import (
	"slices"
	"strings"
)

// figures are read as functions that have no value, and so equal only themselves.
var figures = setOf(`\angle \triangle \overline \vec \overrightarrow`)

func (p *parser) sum() *node {
	n := newNode(sum, p.term())
	for p.peek().is("+", "-", "±") {
		n.args = append(n.args, p.term())
	}
	if len(n.args) == 1 {
		return n.first()
	}
	return n
}

// term reads factors from left to right, so 1/2x is half of x.
func (p *parser) term() *node {
	n := p.factor()
	for {
		switch {
		case p.accept("*"):
			n = times(n, p.factor())
		case p.peek().is("/") && p.tokens.at(p.at+1).kind == word: // as in $5/hour
			p.at++
			p.unitWords()
		case p.accept("/"):
			n = newNode(quotient, n, p.factor())
		case p.atFactor():
			n = times(n, p.factor())
		default:
			return n
		}
	}
}

// times multiplies a number into a matrix.
func times(a, b *node) *node {
	if b.op != matrix || a.contains(func(n *node) bool { return n.op >= phrase || n.op == plusMinus }) {
		return newNode(product, a, b)
	}
	for _, row := range b.args {
		for i, entry := range row.args {
			row.args[i] = newNode(product, a, entry)
		}
	}
	return b
}

// atFactor reports whether a factor follows with no sign of multiplication. Two numerals in a row are not a product.
func (p *parser) atFactor() bool {
	t, last := p.peek(), p.tokens.at(p.at-1)
	switch t.kind {
	case letter:
		return !t.is("U") || !last.closes() || !p.tokens.at(p.at+1).opens()
	case numeral:
		return last.is(")", "}", "!", "π")
	default:
		return t.is("(", "[", "{", `\frac`, `\binom`, `\lfloor`, `\lceil`, `\matrix`) || t.is("|") && p.bars == 0 || functions[t.text] || figures[t.text]
	}
}

func (p *parser) factor() *node {
	switch t := p.peek(); {
	case p.accept("+"):
		return p.factor()
	case p.accept("-"):
		return newNode(negation, p.factor())
	case p.accept("±"):
		if p.plusMinuses++; p.plusMinuses > maxPlusMinus {
			return p.fail()
		}
		return newNode(plusMinus, p.factor())
	case isCurrency(t):
		p.unit = unitOf(p.take())
		return p.factor()
	}
	return p.postfix(p.atom())
}

func (p *parser) postfix(n *node) *node {
	for {
		switch t, next := p.peek(), p.tokens.at(p.at+1); {
		case p.accept("^"):
			n = newNode(power, n, p.exponent())
		case t.is("!") && next.is("!"):
			p.at += 2
			n = newCall("!!", n)
		case p.accept("!"):
			n = newCall("!", n)
		case p.angles > 0 && p.accept("°"):
			n = newNode(product, n, newNode(quotient, &node{op: variable, text: "π"}, newInteger(180)))
		case t.is("°") && next.is("C", "F"):
			p.at, p.unit = p.at+2, unitOf(next)
		case t.is("°") || isCurrency(t) && next.kind != numeral:
			p.unit = unitOf(p.take())
		case t.is("%") && next.is("*", "/"):
			p.at++
			n = newNode(quotient, n, newInteger(100))
		default:
			return n
		}
	}
}

// exponent reads all of the 10 in 2^10, as plain text means it.
func (p *parser) exponent() *node {
	if p.accept("-") {
		return newNode(negation, p.exponent())
	}
	n := p.operand()
	if p.accept("^") {
		return newNode(power, n, p.exponent())
	}
	return n
}

// operand reads an atom that is an argument, where a numeral does not start a mixed number.
func (p *parser) operand() *node {
	if p.peek().kind == numeral {
		return p.decimal(p.take().text)
	}
	return p.atom()
}

// pair reads the arguments of \frac, to which 12 is a 1 and a 2.
func (p *parser) pair() (*node, *node) {
	if t := p.peek(); t.kind == numeral && len(t.text) == 2 && !p.tokens.at(p.at+1).is("{") {
		p.at++
		return p.decimal(t.text[:1]), p.decimal(t.text[1:])
	}
	return p.operand(), p.operand()
}

func (p *parser) atom() *node {
	if n := p.inBase(); n != nil {
		return n
	}
	switch t := p.take(); {
	case t.kind == numeral:
		return p.numeral(t.text)
	case t.kind == letter || t.kind == word && len(t.text) == 1:
		return p.variable(t.text)
	case t.is("(", "["):
		return p.bracketed(t.text)
	case t.is("{"):
		return p.braced()
	case t.is(`\{`):
		return p.set()
	case t.is("∅"):
		return &node{op: list, text: "{}"}
	case t.is("∞"):
		return newNode(infinity)
	case t.is(`\matrix`):
		return p.matrix()
	case t.is(`\frac`):
		top, bottom := p.pair()
		return newNode(quotient, top, bottom)
	case t.is(`\binom`):
		n, k := p.pair()
		return newCall(t.text, n, k)
	case t.is("|", `\lfloor`, `\lceil`):
		return p.fenced(t.text)
	case t.is(`\sqrt`):
		return p.root()
	case figures[t.text]:
		return newCall(t.text, p.argument())
	case functions[t.text]:
		return p.function(t.text)
	}
	return p.fail()
}

// braced reads a group, or a set as plain text writes one.
func (p *parser) braced() *node {
	items := p.items()
	if len(items) == 1 && p.accept(`\choose`) {
		items[0] = newCall(`\binom`, items[0], p.sum())
	}
	if p.expect("}"); len(items) > 1 {
		return p.listOf(items, "{}")
	}
	return items[0]
}

func (p *parser) variable(name string) *node {
	if p.accept("_") {
		name += "_" + p.subscript()
	}
	for p.accept("'") {
		name += "'"
	}
	if (name[0] == 'f' || name[0] == 'g') && (p.peek().is("(") || p.peek().is("{") && p.tokens.at(p.at+1).is("(")) {
		return newCall(name, p.atom())
	}
	return &node{op: variable, text: name}
}

func (p *parser) subscript() string {
	if !p.peek().is("{") {
		return p.take().text
	}
	start, end := p.at+1, p.tokens.closing(p.at)
	if end < 0 {
		p.fail()
		return ""
	}
	p.at = end + 1
	return strings.Join(p.tokens[start:end].spelling(), "")
}

func (p *parser) fenced(open string) *node {
	p.bars++
	n := p.sum()
	p.bars--
	p.expect(strings.Replace(open, `\l`, `\r`, 1))
	return newCall(map[string]string{"|": `\abs`, `\lfloor`: `\floor`, `\lceil`: `\ceil`}[open], n)
}

func (p *parser) root() *node {
	degree := newInteger(2)
	if p.accept("[") {
		degree = p.sum()
		p.expect("]")
	}
	if p.accept("-") {
		return newNode(power, newNode(negation, p.operand()), newNode(quotient, newInteger(1), degree))
	}
	return newNode(power, p.operand(), newNode(quotient, newInteger(1), degree))
}

// function reads what follows a function's name: a base, a power and the argument.
func (p *parser) function(name string) *node {
	var base, exponent *node
	if name == `\log` && p.accept("_") {
		base = p.operand()
	}
	if p.accept("^") {
		exponent = p.exponent()
	}
	if slices.Contains([]string{`\sin`, `\cos`, `\tan`, `\cot`, `\sec`, `\csc`}, name) {
		if exponent != nil && exponent.op == negation { // sin^{-1} is the inverse
			name, exponent = `\arc`+name[1:], exponent.first()
		}
		p.angles++
		defer func() { p.angles-- }()
	}
	n := newCall(name, p.argument())
	if base != nil {
		n = newNode(quotient, n, newCall(name, base))
	}
	if exponent != nil {
		n = newNode(power, n, exponent)
	}
	return n
}

// argument reads a bracket, or else the factors up to the next function, as in \sin 2x \cos x.
func (p *parser) argument() *node {
	if p.peek().is("(", "{") {
		return p.atom()
	}
	n := p.factor()
	for p.peek().kind == letter {
		n = newNode(product, n, p.factor())
	}
	return n
}
