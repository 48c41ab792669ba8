package maths

import (
	"slices"
	"unicode"
	"unicode/utf8"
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
		if s.boxed || s.formula.counts(letters) || len(s.formula) > 0 && ts.markBefore(s.start) >= 0 {
			spans = append(spans, s)
		}
		i = s.end
	}
	spans = merged(spans, func(a, b span) (tokens, bool) { return ts[a.end:b.start], ts.continues(a, b) })
	return merged(spans, func(a, b span) (tokens, bool) { return tokens{comma}, ts.listed(a, b) })
}

// counts reports whether a formula may be an answer, where the answer is a choice's letter or else where it is not.
func (ts tokens) counts(letters bool) bool {
	if letters {
		return len(ts) > 0 && isChoice(ts[0]) || ts.at(0).is("(") && isChoice(ts.at(1))
	}
	return slices.ContainsFunc(ts, func(t token) bool { return t.kind == numeral || t.is("π", "∞", "∅") })
}

// runEnd returns the end of the run of symbols, numerals and letters that starts at start.
func (ts tokens) runEnd(start int) int {
	depth := 0
	for i := start; i < len(ts); i++ {
		t, last, next := ts[i], ts.at(i-1), ts.at(i+1)
		ends := next.spaced || next.text == "" || next.kind == word || next.is("\n", ".")
		switch {
		case t.math && (last.math || i == start), t.is(`\boxed`) && i == start:
		case t.kind == word && (t.math || t.is("and", "or") && depth > 0 && !last.opens() && next.kind != word):
		case t.kind == word, t.is("\n", "####", "#", "?", "—", "→", "⇒"), t.is(".") && !next.is(`\overline`), isPicture(t):
			return i
		case ends && depth <= 0 && (t.is(",", ";") || t.is("|") && (t.spaced || i == start) || t.is(":") && !t.spaced || t.is("!") && last.kind != letter && !last.is(")")):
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

// isPicture is true of a tick or an emoji.
func isPicture(t token) bool {
	r, _ := utf8.DecodeRuneInString(t.text)
	return unicode.In(r, unicode.So, unicode.Variation_Selector) && r != '°'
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
	if run.at(len(run)-1).is("-", "/") && ts.at(end).kind == word {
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
		unit := unitOf(t) != "" && t.kind == word && (!t.is("in") || next.is("^", ".", "\n", ""))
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
