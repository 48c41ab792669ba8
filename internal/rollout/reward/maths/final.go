package maths

import "slices"

var (
	// links may stand between the word "answer" and the answer.
	links = setOf(`is are would should must will be : therefore thus then just simply exactly about approximately around roughly
		option choice letter to this the question problem , *`)
	// denialLinks may stand between a denial and what it denies.
	denialLinks = setOf("be been equal equals to the answer is think believe that it it's exactly really actually quite option choice")
	denials     = setOf("not never nor neither cannot isn't aren't wasn't can't don't doesn't won't wouldn't couldn't shouldn't")
	// circumstances introduce a number that is not what a sentence tells: "72 clips in 2 months".
	circumstances = setOf("in for over after before per every within during across from on among at with by")
	retractions   = setOf("actually correction oops sorry")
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
	case cut && !s.boxed && s.end >= len(ts)-1 && !ts[len(ts)-1].is("\n"):
		return nil // "7" may be the start of 72, and "7." of 7.5
	}
	if !ok || ts.isDenied(s) {
		return nil
	}
	return s.formula
}

// declared returns the last box or "final answer", and without those the last formula that is marked as the answer.
func (ts tokens) declared(spans []span) (span, bool) {
	for _, s := range slices.Backward(spans) {
		if s.boxed {
			return s, true
		} else if mark := ts.markBefore(s.start); mark > 0 && ts[mark-1].is("final") && slices.ContainsFunc(spans, func(s span) bool { return s.boxed }) {
			return s, true
		} else if mark > 0 && ts[mark-1].is("final") {
			break
		}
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
	working := !ts[mark:s.start].has("is", "be") && !ts.at(mark-1).is("final") && end-s.end > 4 && spans[len(spans)-1].start > end
	retracted := slices.ContainsFunc(ts[s.end:spans[len(spans)-1].start], func(t token) bool { return retractions[t.key] })
	return s, !working && !retracted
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
		aside := ts.isCircumstance(s) || i > 0 && (ts.isParenthesis(s) || ts.trails(sentence[max(0, i-3):i], s))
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

// headline returns an answer that is given first and explained afterwards: the only number in bold, or a first line before "Explanation".
func (ts tokens) headline(spans []span) (span, bool) {
	if s := spans[0]; s.start == 0 && !s.formula.isWorking() && ts.at(s.end).is("\n", ".") && ts[s.end:].trimmed().at(0).is("explanation", "reasoning", "because") {
		return s, true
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
	for i > s.start-4 && ts.at(i).is("the", "all", "those", "these", "first", "last", "next", "a") {
		i--
	}
	purpose := ts.at(i).kind == word && ts.at(i-1).is("to") && !ts.at(i-2).is("has", "have", "had", "need", "needs", "able", "going")
	return (circumstances[ts.at(i).key] || purpose) && !s.formula.has("=", "$") && !s.boxed
}

// isDenied is true of "not 72", "72 is wrong", and of a number that only helps to name another: "more than 72", "half of 72".
func (ts tokens) isDenied(s span) bool {
	i := s.start - 1
	for i > s.start-8 && denialLinks[ts.at(i).key] {
		i--
	}
	after := ts[s.end:min(len(ts), s.end+4)]
	bound := ts.at(s.start-1).is("than") || after.at(0).is("or") && after.at(1).is("more", "less", "fewer", "so")
	wrong := after.at(0).is("is", "was") && (after.at(1).is("wrong", "incorrect") || after.at(1).is("not") && after.has("answer", "correct", "right", "it")) ||
		after.at(0).is("isn't") && after.has("answer", "correct", "right", "it")
	last, earlier := ts.at(s.start-1), ts.at(s.start-2)
	other := last.is("twice") || last.is("but") && earlier.is("anything") || last.is("of") && earlier.is("instead", "out", "half", "third", "quarter", "root", "square")
	return denials[ts.at(i).key] || wrong || (bound || other) && !s.boxed
}

// sentenceValue returns the one formula of a sentence that a reply put in its box, or nil.
func (ts tokens) sentenceValue() tokens {
	if ts.at(0).kind != word {
		return nil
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
