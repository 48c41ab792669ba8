package maths

import (
	"slices"
	"strings"
)

// span is a formula in a reply, or several that are listed together.
type span struct {
	// The formula stands at reply[start:end], with any unit.
	start, end int
	formula    tokens
	boxed      bool
}

// spans returns the formulas of a reply. Letters alone count only if they are boxed, marked as the answer, or wanted.
func (ts tokens) spans(letters bool) (spans []span) {
	for i := 0; i < len(ts); {
		end := ts.runEnd(i)
		if end == i {
			i++
			continue
		}
		s := ts.spanOf(i, end)
		i = s.end
		if !s.boxed && !s.formula.counts(letters) && (len(s.formula) == 0 || ts.markBefore(s.start) < 0) {
			continue
		}
		if last := len(spans) - 1; last >= 0 && ts.listed(spans[last], s) {
			spans[last].join(s)
		} else {
			spans = append(spans, s)
		}
	}
	return spans
}

// counts reports whether a formula may be an answer, where the answer is a choice's letter or else where it is not.
func (ts tokens) counts(letters bool) bool {
	if letters {
		return len(ts) > 0 && isChoice(ts[0]) || ts.at(0).is("(") && isChoice(ts.at(1))
	}
	return slices.ContainsFunc(ts, func(t token) bool { return t.kind == numeral || t.is("π", "∞", "∅") })
}

// join lists another formula with this one.
func (s *span) join(next span) {
	if len(s.formula) <= maxTokens { // a longer list is no answer anyway
		s.formula = slices.Concat(s.formula, tokens{comma}, next.formula)
	}
	s.end, s.boxed = next.end, s.boxed || next.boxed
}

// runEnd returns the end of the run of symbols, numerals and letters that starts at start.
func (ts tokens) runEnd(start int) int {
	depth := 0
	for i := start; i < len(ts); i++ {
		t, last, next := ts[i], ts.at(i-1), ts.at(i+1)
		ends := next.spaced || next.text == "" || next.kind == word || next.is("\n", ".")
		switch {
		case t.math && (last.math || i == start), t.is(`\boxed`) && i == start:
		case t.kind == word && (t.math || t.is("and", "or") && depth > 0 && next.kind != word):
		case t.kind == word, t.is("\n", "####", "#", "?", "—"), t.is(".") && !next.is(`\overline`):
			return i
		case ends && depth <= 0 && (t.is(",", ";") || t.is(":") && !t.spaced || t.is("!") && last.kind != letter && !last.is(")")):
			return i
		case i > start && t.bold != last.bold && depth <= 0 && !t.is("^", "%", "°", "/") && !last.is("-", "$", "/", "^"):
			return i
		case i > start && t.is("(", "[") && t.spaced && !t.math && (last.kind == numeral || last.is("%", "}")) && ts.isAside(i):
			return i
		}
		if t.opens() {
			depth++
		} else if t.closes() {
			depth--
		}
	}
	return len(ts)
}

// isAside tells the bracket of "72 (48 + 24)" from that of "2 (x + 1)".
func (ts tokens) isAside(open int) bool {
	for _, t := range ts[open+1:] {
		if t.kind == word || t.opens() || t.closes() || t.kind == letter && !isChoice(t) {
			return t.kind != letter
		}
	}
	return true
}

// spanOf returns the run at ts[start:end], with the words of its unit. If it has boxes, they are its formula.
func (ts tokens) spanOf(start, end int) span {
	s := span{start: start, end: end}
	if s.formula, s.boxed = ts[start:end].boxes(); s.boxed {
		return s
	}
	run, before := ts[start:end], ts.at(start-1)
	switch first := run[0]; {
	case first.is("-") && before.isLatin() && !first.spaced && !first.math:
		return s // part of a name, such as COVID-19
	case first.is("-") && run.at(1).spaced && !first.math && before.kind == word && !before.is("is", "be", "equals", "get"):
		run = run[1:] // a dash
	}
	if run.at(len(run)-1).is("-", "/") && ts.at(end).kind == word && !ts.at(end).spaced {
		run = run[:len(run)-1] // as in "5-day" and "$5/hour"
	} else if len(run) > 0 {
		s.end = ts.unitEnd(end)
	}
	s.formula = slices.Concat(run.balanced().trimmed(), ts[end:s.end])
	return s
}

// unitEnd returns the end of the words from start that belong to the number before them.
func (ts tokens) unitEnd(start int) int {
	i := start
	for ; i < min(len(ts), start+6); i++ {
		t, next := ts[i], ts.at(i+1)
		exponent := i > start && (t.is("^") || ts[i-1].is("^") || ts.at(i-2).is("^") && ts[i-1].is("{") || ts.at(i-3).is("^") && t.is("}"))
		per := i > start && t.is("per", "/") && unitOf(next) != "" && next.kind != symbol
		unit := unitOf(t) != "" && (t.kind == word && (!t.is("in") || next.is("^", ".", "\n", "")) || ts.at(i-1).is("/") && i > start)
		altered := i == start && alterations[t.key] && !t.is("is", "not", "isn't") || i > start && t.is("squared", "cubed")
		if !exponent && !per && !unit && !altered && scales[t.key] == 0 && !t.is("square", "sq", "cubic") {
			break
		}
	}
	return i
}

// balanced drops the brackets at the ends that belong to the prose around.
func (ts tokens) balanced() tokens {
	depth := 0
	for _, t := range ts {
		if t.opens() {
			depth++
		} else if t.closes() {
			depth--
		}
	}
	for ; depth > 0 && ts.at(0).opens(); depth-- {
		ts = ts[1:]
	}
	for ; depth < 0 && ts.at(len(ts)-1).closes(); depth++ {
		ts = ts[:len(ts)-1]
	}
	for ; depth < 0 && ts.at(0).closes(); depth++ {
		ts = ts[1:]
	}
	return ts
}

// boxes returns the contents of the boxes that close, as a list.
func (ts tokens) boxes() (contents tokens, found bool) {
	type brace struct {
		at       int
		hasBoxed bool
	}
	var open []brace
	for i, t := range ts {
		switch last := len(open) - 1; {
		case t.is("{"):
			open = append(open, brace{at: i})
		case t.is("}") && last >= 0:
			b := open[last]
			open = open[:last]
			isBox := ts.at(b.at - 1).is(`\boxed`)
			if last > 0 {
				open[last-1].hasBoxed = open[last-1].hasBoxed || b.hasBoxed || isBox
			}
			if isBox && !b.hasBoxed {
				contents, found = append(append(contents, comma), ts[b.at+1:i].trimmed()...), true
			}
		case t.is(`\boxed`) && ts.at(i+1).kind == numeral:
			contents, found = append(contents, comma, ts[i+1]), true
		}
	}
	return contents.trimmed(), found
}

var hedges = setOf("maybe perhaps possibly probably even else rather also it it's is could might may be the answer")

// listed reports whether two formulas are items of one list, such as "70, 71 or 72".
func (ts tokens) listed(a, b span) bool {
	gap := ts[a.end:b.start]
	if len(gap) > 8 {
		return false
	}
	nouns := 0
	for nouns < 2 && gap.at(nouns).kind == word && !gap[nouns].is("and", "or", "to") {
		nouns++
	}
	links := gap[nouns:]
	if links.has("or") {
		converted := !sameUnit(ts.unitAtEnd(a), ts.unitAtEnd(b)) // 120 minutes, or 2 hours
		return !converted && !slices.ContainsFunc(links, func(t token) bool { return !t.is("or", ",", ".", "(", "?", "\n") && !hedges[t.key] })
	}
	if a.boxed != b.boxed || nouns > 0 && !gap[0].is(ts.at(b.end).key) || ts.isCircumstance(a) {
		return false
	}
	if links.has("\n") {
		bare := func(s span) bool {
			return ts.at(s.start-1).is("", "\n") && ts.at(s.end).is("", "\n") && !ts[s.start:min(s.end, s.start+maxTokens)].has("=", "≈")
		}
		return bare(a) && bare(b)
	}
	switch strings.Join(links.spelling(), " ") {
	case "":
		return nouns == 0 && ts[b.start].bold == ts[a.end-1].bold && !ts[b.start].opens()
	case ",", ";", "and", ", and":
		alike := a.formula.has("=") == b.formula.has("=") || !b.formula.has("=") && (ts.at(b.end).kind != word || ts.at(b.end).is("or", "and"))
		return a.boxed || alike && a.formula.isShort() && b.formula.isShort()
	case "to":
		return true
	}
	return false
}

// isShort is false of a step of working, such as "48 + 24 = 72".
func (ts tokens) isShort() bool {
	i := slices.IndexFunc(ts, func(t token) bool { return t.is("=") })
	return i < 0 || ts[0].kind == letter && !ts[:i].has("+", "-", "*", "/")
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
