package maths

import (
	"slices"
	"strings"
)

// isChoice reports whether the token may be the letter of a choice.
func isChoice(t token) bool { return len(t.text) == 1 && "A" <= t.text && t.text <= "J" }

// isChoice reports whether the answer is the letter of a choice, or a list of them.
func (a Answer) isChoice() bool {
	chosen := func(n *node) bool { return n.op == variable && isChoice(token{text: n.text}) }
	return a.node != nil && (chosen(a.node) || a.node.op == list && len(a.node.args) > 0 && every(a.node.args, chosen))
}

// labelled splits "(B) 12" or "B. 12" into the letter and the rest. Both are nil unless there is just one such letter.
func (ts tokens) labelled() (label, rest tokens) {
	switch {
	case ts.at(0).is("(") && isChoice(ts.at(1)) && ts.at(2).is(")"):
		label, rest = ts[1:2], ts[3:]
	case isChoice(ts.at(0)) && ts.at(1).is(")", ".", ":"):
		label, rest = ts[:1], ts[2:]
	}
	for i, t := range rest {
		name := rest.at(i-1).kind == word && !rest[i-1].is("or", "and") && !hedges[rest[i-1].key] && !rest.at(i+1).is(")", ".", ":") // as in "vitamin C"
		if isChoice(t) && !name || i == 0 && t.is("or", "and", ",") {
			return nil, nil
		}
	}
	return label, rest.trimmed()
}

// inCapitals reads b as the choice B.
func (ts tokens) inCapitals() tokens {
	ts = slices.Clone(ts)
	for i, t := range ts {
		if t.kind == letter {
			ts[i] = newToken(letter, strings.ToUpper(t.text))
		}
	}
	return ts
}
