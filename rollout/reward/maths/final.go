package maths

import "slices"

var (
	// links may stand between the word "answer" and the answer.
	links = setOf(`is are would should must will be : therefore thus then just simply exactly about approximately around roughly
		option choice letter to this the question problem , *`)
	// denialLinks may stand between a denial and what it denies.
	denialLinks = setOf(`be been equal equals to the a answer is think believe that it it's exactly about possibly really actually quite
		option choice`)
	denials = setOf(`not never nor neither cannot isn't aren't wasn't can't don't doesn't won't wouldn't couldn't shouldn't
		unlikely whether except`)
	// circumstances introduce a number that is not what a sentence tells: "72 clips in 2 months".
	circumstances = setOf("in for over after before per every within during across from on among at with by than")
)

// final returns the formula that a reply gives as its answer, or nil. letters says that the answer is a choice.
// A reply that was cut off has given one only if it boxed it, or marked it and went on.
func (ts tokens) final(cut, letters bool) tokens {
	spans := ts.spans(letters)
	s, ok := ts.declared(spans)
	switch {
	case !ok && (cut || ts.has(`\boxed`)):
		return nil
	case !ok:
		s, ok = ts.conclusion(spans)
	case cut && !s.boxed && ts.sentenceEnd(s.end) >= len(ts)-1 && !ts[len(ts)-1].is("\n"):
		return nil // "7" may be the start of 72, "7." of 7.5, and "7 or" of a list
	}
	if !ok || ts.isDenied(s) {
		return nil
	}
	return s.formula
}

// declared returns the last box, unless a later answer is called final or corrects it. Without a box, it returns the last marked answer.
func (ts tokens) declared(spans []span) (span, bool) {
	filled := slices.ContainsFunc(spans, func(s span) bool { return s.boxed && len(s.formula) > 0 })
	for i, box := range slices.Backward(spans) {
		if !box.boxed || filled && len(box.formula) == 0 {
			continue
		}
		for _, s := range slices.Backward(spans[i+1:]) {
			if mark := ts.markBefore(s.start); mark > 0 && ts[mark-1].is("final") {
				return s, true
			}
		}
		if last := spans[len(spans)-1]; last.start > box.end && ts.markBefore(last.start) >= 0 && ts[box.end:last.start].retracts() {
			return last, true
		}
		return box, true
	}
	for i, s := range slices.Backward(spans) {
		if mark := ts.markBefore(s.start); mark >= 0 {
			return ts.marked(mark, spans[i:])
		}
	}
	return span{}, false
}

// markBefore returns the index of the #### or "answer" that introduces what stands at start, or -1.
func (ts tokens) markBefore(start int) int {
	for i := start - 1; i >= max(0, start-10); i-- {
		switch t := ts[i]; {
		case t.is("####") && !ts[i:start].has("\n", "the", "to", "option", "problem", "question"):
			return i
		case t.is("answer") && ts[i+1].is(",") && !ts[i:start].has("is", "be"): // To find the answer, 48 is halved
			return -1
		case t.is("answer") && !ts.at(i-2).is("if", "whether", "suppose", "assume") && !ts[start-1].is("question", "problem", "the", "to"):
			return i
		case !links[t.key] && !t.is("\n"):
			return -1
		}
	}
	return -1
}

// marked returns the first of spans, which follows a mark, unless it only starts the working or is taken back.
func (ts tokens) marked(mark int, spans []span) (span, bool) {
	s, end := spans[0], ts.sentenceEnd(spans[0].end)
	if len(spans) == 1 {
		return s, true
	}
	lead, last := ts[mark:s.start], spans[len(spans)-1]
	step := end-s.end > 4 || lead.has("\n") && s.formula.isWorking()
	working := step && !lead.has("is", "be") && !ts.at(mark-1).is("final") && last.start > end
	return s, !working && !ts[s.end:last.start].retracts()
}

// retracts reports whether the words after an answer take it back.
func (ts tokens) retracts() bool {
	for i, t := range ts {
		if t.is("actually", "correction", "oops", "sorry") || t.is("no") && ts.at(i+1).is(",", ".", "!") ||
			t.is("wrong", "incorrect") && (ts.at(i-1).is("that's") || ts.at(i-2).is("that", "this")) {
			return true
		}
	}
	return false
}

// conclusion returns what the last sentence with a formula tells: its last formula that is not beside the point.
func (ts tokens) conclusion(spans []span) (span, bool) {
	if len(spans) == 0 {
		return span{}, false
	}
	if s, ok := ts.headline(spans); ok {
		return s, true
	}
	first := len(spans) - 1
	for first > 0 && ts[:spans[first].start].sentenceEnd(spans[first-1].end) == spans[first].start {
		first--
	}
	sentence := spans[first:]
	isBold := func(s span) bool { return ts[s.end-1].bold || ts[s.start].bold }
	bold := slices.ContainsFunc(sentence, isBold)
	for i, s := range slices.Backward(sentence) {
		aside := ts.isCircumstance(s) || i > 0 && (ts.isParenthesis(s) || ts.trails(sentence[max(0, i-3):i], s) || ts.explains(sentence[0], s))
		if !ts.isDenied(s) && !aside && (s.formula.has("=") || isBold(s) == bold) {
			return s, true
		}
	}
	return sentence[len(sentence)-1], true
}

func (ts tokens) sentenceEnd(from int) int {
	for i := from; i < len(ts); i++ {
		if !ts[i].math && ts[i].is("\n", ".", "?", "!") {
			return i
		}
	}
	return len(ts)
}

// headline returns an answer that is given first and explained afterwards:
// a first line before "Explanation", the only choice that "is correct", or the only number in bold.
func (ts tokens) headline(spans []span) (span, bool) {
	if s := spans[0]; s.start == 0 && !s.formula.isWorking() && ts.at(s.end).is("\n", ".") && ts[s.end:].trimmed().at(0).is("explanation", "reasoning", "because") {
		return s, true
	}
	chosen := slices.DeleteFunc(slices.Clone(spans), func(s span) bool {
		return !s.formula.counts(true) || !ts.at(s.end).is("is") || !ts.at(s.end+1).is("correct")
	})
	if len(chosen) == 1 && !ts[chosen[0].end:].retracts() && !ts.at(chosen[0].start-1).is("if") {
		return chosen[0], true
	}
	bold := slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return !ts[s.start].bold })
	if len(bold) != 1 || ts.at(bold[0].start-1).bold || ts.isDenied(bold[0]) {
		return span{}, false
	}
	return bold[0], !ts[bold[0].end:].has("=", "so", "thus", "hence", "therefore", "then", "total", "altogether", "actually", "but", "gives", "leaves")
}

// trails reports whether a span only describes the result of some working in its clause: "9 + 6 = 15 liters of the 24".
func (ts tokens) trails(earlier []span, s span) bool {
	return !s.formula.has("=") && slices.ContainsFunc(earlier, func(e span) bool {
		return e.formula.isWorking() && !ts[e.end:s.start].has(",", ";", ":", "so", "thus", "hence", "therefore", "is", "gives", "giving", "or", "total")
	})
}

// explains reports whether s is in a clause that only gives the reason or condition of what the sentence has told since first:
// "72, because half of 48 is 24" or "72 if she buys 3".
func (ts tokens) explains(first, s span) bool {
	result := ts[s.start-1].is("is", "are", "was", "be", ":")
	for i := s.start - 1; i >= max(first.end, s.start-20) && !ts[i].is(",", ";", "so", "thus", "hence", "therefore"); i-- {
		if ts[i].is("because", "since") || ts[i].is("if", "when", "after") && !result {
			fronted := ts[i-1].is("and", "but", "so", "then", ";") // it comes before what it explains
			return !fronted && !s.formula.has("=")
		}
	}
	return false
}

// isParenthesis reports whether a span is within brackets of the prose, as in "72 clips (48 in April)".
func (ts tokens) isParenthesis(s span) bool {
	for i := s.start - 1; i >= max(0, s.start-20) && !ts[i].is(")", "\n"); i-- {
		if ts[i].is("(") && !ts[i].math {
			return true
		}
	}
	if !ts[s.start].is("(") || ts[s.start].math || ts.at(s.start-1).is("is", "are", ":") {
		return false
	}
	end := ts.closing(s.start)
	return end >= s.end || end == s.end-1 && !s.formula.has(",")
}

func (ts tokens) isCircumstance(s span) bool {
	i := s.start - 1
	for i > s.start-4 && ts.at(i).is("the", "all", "those", "these", "first", "last", "next", "a", "day", "week", "year", "grade") {
		i--
	}
	purpose := ts.at(i).kind == word && ts.at(i-1).is("to") && !ts.at(i-2).is("has", "have", "had", "need", "needs", "able", "going")
	change := ts.at(i).is("by") && ts.at(i-1).is("increased", "increases", "decreased", "decreases", "rose", "fell", "grew")
	return (circumstances[ts.at(i).key] || purpose) && !change && !s.formula.has("=", "$") && !s.boxed
}

// isDenied is true of "not 72", "72 is wrong", and of a number that only helps to name another: "more than 72", "half of 72".
func (ts tokens) isDenied(s span) bool {
	i := s.start - 1
	for i > s.start-8 && denialLinks[ts.at(i).key] {
		i--
	}
	after := ts[s.end:min(len(ts), s.end+4)]
	last, earlier := ts.at(s.start-1), ts.at(s.start-2)
	bound := last.is("than") || last.is("over", "under", "above", "below") && earlier.is("", "is", "are", "was", "be") ||
		after.at(0).is("or") && after.at(1).is("more", "less", "fewer", "so")
	wrong := after.at(0).is("is", "was") && (after.at(1).is("wrong", "incorrect") || after.at(1).is("not") && after.has("answer", "correct", "right", "it")) ||
		after.at(0).is("isn't") && after.has("answer", "correct", "right", "it") ||
		after.at(0).is("?") && after.at(1).is("no")
	other := last.is("twice", "double") || last.is("longer") && earlier.is("no") ||
		last.is("but") && earlier.is("anything") || last.is("of") && earlier.is("instead", "out", "half", "third", "quarter", "root", "square")
	return denials[ts.at(i).key] || wrong || (bound || other) && !s.boxed
}

// sentenceValue returns the one formula of a sentence that a reply put in its box, or nil.
func (ts tokens) sentenceValue() tokens {
	if ts.at(0).kind != word {
		return nil
	} else if ts.at(1).is(":") && !denials[ts[0].key] {
		return ts[2:]
	}
	ts = slices.Clone(ts)
	for i := range ts {
		ts[i].math = ts[i].kind != word
	}
	if spans := ts.spans(false); len(spans) == 1 && spans[0].start > 1 && !ts.isDenied(spans[0]) {
		return spans[0].formula
	}
	return nil
}

// finalWords returns what a reply gives as an answer in words: its box, else the sentence after its last mark, else all of it.
func (ts tokens) finalWords(cut bool) tokens {
	if ts.has(`\boxed`) {
		return ts.final(cut, false)
	}
	for i, t := range slices.Backward(ts) {
		if t.is("answer", "####") {
			for i++; ts.at(i).is("is", ":", "\n"); {
				i++
			}
			if end := ts.sentenceEnd(i); end < len(ts) || !cut {
				return ts[i:end].trimmed()
			}
			break
		}
	}
	if cut {
		return nil
	}
	return ts.trimmed()
}
