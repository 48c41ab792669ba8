package maths

import (
	"math/big"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

func (p *parser) decimal(digits string) *node {
	if len(digits) > maxDigits {
		return p.fail()
	}
	value, ok := new(big.Rat).SetString(digits)
	if !ok {
		return p.fail()
	}
	n := &node{op: number, value: value, twoDigits: len(digits) == 2}
	if _, decimals, _ := strings.Cut(digits, "."); !strings.ContainsAny(decimals, "eE") {
		n.places = len(decimals)
	}
	return n
}

// numeral reads a decimal with what may continue it: digits that repeat, or the fraction of a mixed number.
func (p *parser) numeral(digits string) *node {
	n := p.decimal(digits)
	if p.peek().is(".") && p.tokens.at(p.at+1).is(`\overline`) {
		p.at++
		return p.repeating(n)
	}
	if n.places > 0 && p.peek().is(`\overline`) {
		return p.repeating(n)
	}
	if n.isInteger() {
		if fraction := p.properFraction(); fraction != nil {
			n.value.Add(n.value, fraction)
		}
	}
	return n
}

func (p *parser) repeating(n *node) *node {
	p.expect(`\overline`)
	digits := p.subscript()
	period := p.decimal(digits)
	if strings.Trim(digits, "0123456789") != "" || p.failed {
		return p.fail()
	}
	nines := p.decimal(strings.Repeat("9", len(digits)) + strings.Repeat("0", n.places))
	if p.failed {
		return n
	}
	return &node{op: number, value: n.value.Add(n.value, period.value.Quo(period.value, nines.value))}
}

// properFraction reads one of whole numbers that is below 1, or returns nil and reads nothing.
func (p *parser) properFraction() *big.Rat {
	const longest = len(`f{1}{2}`)
	ahead := parser{tokens: p.tokens[min(p.at, len(p.tokens)):min(p.at+longest, len(p.tokens))]}
	var top, bottom *node
	switch {
	case ahead.accept(`\frac`):
		top, bottom = ahead.pair()
	case ahead.peek().kind == numeral && ahead.tokens.at(1).is("/"):
		top = ahead.operand()
		ahead.at++
		bottom = ahead.operand()
	default:
		return nil
	}
	if ahead.failed || !top.isInteger() || !bottom.isInteger() || top.value.Cmp(bottom.value) >= 0 {
		return nil
	}
	p.at += ahead.at
	return top.value.Quo(top.value, bottom.value)
}

// inBase reads digits such as 52_8 or A5_{11}, or returns nil and reads nothing. The base is their unit.
func (p *parser) inBase() *node {
	ahead, digits := *p, ""
	for t := ahead.peek(); t.kind == numeral || t.kind == letter && "A" <= t.text && t.text <= "F"; t = ahead.peek() {
		digits += ahead.take().text
	}
	if !strings.ContainsFunc(digits, unicode.IsDigit) || !ahead.accept("_") {
		return nil
	}
	written := strings.Trim(ahead.subscript(), "()")
	base, err := strconv.Atoi(written)
	if lettered := strings.ContainsFunc(digits, unicode.IsLetter); lettered && (err != nil || base <= 10) {
		return nil // a product such as 2A_1
	} else if p.at, p.failed, p.unit = ahead.at, ahead.failed, "base "+written; lettered {
		return &node{op: variable, text: digits}
	}
	return p.decimal(digits)
}

// scaled keeps "2 million" a plain number.
func scaled(n *node, scale int64) *node {
	switch n.op {
	case number:
		return &node{op: number, value: new(big.Rat).Mul(n.value, big.NewRat(scale, 1))}
	case negation:
		return newNode(negation, scaled(n.first(), scale))
	default:
		return newNode(product, n, newInteger(scale))
	}
}

func isCurrency(t token) bool {
	r, _ := utf8.DecodeRuneInString(t.text)
	return unicode.Is(unicode.Sc, r)
}
