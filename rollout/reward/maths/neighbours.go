package maths

import (
	"slices"
	"strings"
)

// merged joins each two neighbours that belong together, with the tokens that link puts between them.
func merged(spans []span, link func(a, b span) (between tokens, ok bool)) (joined []span) {
	for i, s := range spans {
		if i > 0 {
			last := &joined[len(joined)-1]
			if between, ok := link(spans[i-1], s); ok {
				last.formula = append(append(last.formula, between...), s.formula...)
				last.end, last.boxed = s.end, last.boxed || s.boxed
				continue
			}
		}
		joined = append(joined, s)
	}
	return joined
}

// continues reports whether b carries on the sum that a starts, as in "48 clips + 24 clips = 72".
func (ts tokens) continues(a, b span) bool {
	gap, first := ts[a.end:b.start], ts[b.start]
	spaced := first.spaced == ts.at(b.start+1).spaced // unlike the sign in "2 is -5"
	return !a.boxed && !b.boxed && len(gap) <= 3 && !gap.has("is", "be", "are", "or", "and") &&
		!slices.ContainsFunc(gap, func(t token) bool { return t.kind == symbol && !t.is("/") }) &&
		(first.is("=", "≈", "+") || first.is("-", "/", "*") && spaced)
}

var hedges = setOf("maybe perhaps possibly probably alternatively even else rather also it it's is could might may be the answer")

// listed reports whether two formulas are items of one list, such as "70, 71 or 72".
func (ts tokens) listed(a, b span) bool {
	gap := ts[a.end:b.start]
	if len(gap) > 8 {
		return false
	}
	nouns := 0
	for nouns < 2 && gap.at(nouns).kind == word && !gap[nouns].is("and", "or", "to", "through", "vs") {
		nouns++
	}
	links := gap[nouns:]
	if links.has("or") || links.at(0).is(",") && links.has("maybe", "perhaps", "possibly", "could", "might") {
		converted := !sameUnit(ts.unitAtEnd(a), ts.unitAtEnd(b))                                 // 120 minutes, or 2 hours
		working := a.boxed != b.boxed && (a.formula.has("=") || ts[b.start:b.end].has("=", "∈")) // 2x = 28, or x = \boxed{14}
		return !converted && !working && !slices.ContainsFunc(links, func(t token) bool { return !t.is("or", "and", "/", ",", ".", "(", "?", "\n") && !hedges[t.key] })
	}
	if a.boxed != b.boxed || nouns > 0 && !gap[0].is(ts.at(b.end).key) || ts.isCircumstance(a) {
		return false
	}
	if links.has("\n") {
		bare := func(s span) bool {
			return ts.at(s.start-1).is("", "\n") && ts.at(s.end).is("", "\n") && !ts[s.start:s.end].has("=", "≈")
		}
		return bare(a) && bare(b)
	}
	clause := ts.at(b.end).kind == word && !ts.at(b.end).is("or", "and") // b may start one
	switch strings.Join(links.spelling(), " ") {
	case "":
		return a.boxed || nouns == 0 && ts[b.start].kind == numeral && ts[b.start].bold == ts[a.end-1].bold
	case ", and":
		if clause && !a.boxed && !ts.at(a.start-1).is(",") {
			return false
		}
		fallthrough
	case ",", ";", "|", "and":
		alike := a.formula.has("=") == b.formula.has("=") || !b.formula.has("=") && !clause
		return a.boxed || alike && !a.formula.isWorking() && !b.formula.isWorking()
	case "to", "through", "vs", "vs .", ". . .":
		return true
	}
	return false
}

// isWorking is true of "48 + 24 = 72", and false of "x = 72".
func (ts tokens) isWorking() bool {
	i := slices.IndexFunc(ts, func(t token) bool { return t.is("=") })
	return i >= 0 && (ts[0].kind != letter || ts[:i].has("+", "-", "*", "/"))
}

// unitAtEnd returns the known unit that ends a span, or that follows a box.
func (ts tokens) unitAtEnd(s span) string {
	if t := ts[s.end-1]; t.kind == word || t.is("%") {
		return unitOf(t)
	} else if ts.at(s.end).kind == word {
		return unitOf(ts.at(s.end))
	}
	return ""
}
