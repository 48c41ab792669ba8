package reward

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"hone/internal/data"
)

// reply returns the part of the final reply that the component reads.
func (c component) reply(e Episode) string {
	reply := finalReply(e.turns())
	if c.thinking {
		reply = wholeTurn(e.turns())
	}
	if c.extract != nil {
		reply = lastMatch(c.extract, reply)
	}
	if c.IgnoreCitations {
		reply = withoutCitations(reply)
	}
	return reply
}

// afterLast returns what follows the last mark, or all of text if there is none.
func afterLast(text, mark string) string {
	if i := strings.LastIndex(text, mark); i >= 0 {
		return text[i+len(mark):]
	}
	return text
}

// checkAnswer says why the component cannot compare a reply with the example's answer.
func (c component) checkAnswer(e data.Example) error {
	switch {
	case c.Value != "" || !slices.Contains([]string{"match", "contains", "number", "math", "f1"}, c.Kind):
		return nil
	case !e.HasAnswer:
		return errors.New(`the row has no answer; give it a "ground_truth" or an "answer", or name the column in data.answer`)
	case e.AnswerIsJSON:
		return errors.New("the answer is a list or an object; make it a string, or score it with a python reward")
	case replyIn(e.Answer) == "":
		return errors.New("the answer is empty")
	case c.Kind == "number":
		return checkNumber(replyIn(e.Answer))
	case c.Kind == "math":
		return checkMath(replyIn(e.Answer))
	case c.Kind == "f1" && len(f1Words(replyIn(e.Answer))) == 0, c.normalize(replyIn(e.Answer)) == "":
		return fmt.Errorf("the answer %.60q has no word to compare", e.Answer)
	}
	return nil
}

// compare computes the kinds that read nothing but the reply and the answer.
func (c component) compare(e Episode) (float64, error) {
	reply, answer := c.reply(e), cmp.Or(c.Value, replyIn(e.Example.Answer))
	cut := e.Truncated && c.extract == nil // what extract matched is a final answer
	switch c.Kind {
	case "match":
		return oneIf(c.normalize(reply) == c.normalize(answer)), nil
	case "contains":
		return oneIf(contains(c.normalize(reply), c.normalize(answer), c.WholeWord)), nil
	case "number":
		return oneIf(rightNumber(reply, cut, answer, c.Tolerance)), nil
	case "math":
		return oneIf(rightMath(reply, cut, answer, c.Tolerance)), nil
	case "regex":
		return oneIf(c.pattern.MatchString(reply)), nil
	case "f1":
		return f1(f1Words(reply), f1Words(answer)), nil
	}
	return c.brevity(reply, e)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// lastMatch returns the first group of the last match, or all of it if there is no group.
func lastMatch(re *regexp.Regexp, text string) string {
	matches := re.FindAllStringSubmatch(text, -1)
	if matches == nil {
		return ""
	}
	return matches[len(matches)-1][min(1, re.NumSubexp())]
}

// normalize removes the differences that match and contains ignore.
func (s Spec) normalize(text string) string {
	if s.IgnoreCase {
		text = cases.Fold().String(text)
	}
	if s.IgnorePunctuation {
		text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || isPunctuation(r) }), " ")
	}
	return norm.NFC.String(strings.TrimSpace(text))
}

// isPunctuation covers Python's string.punctuation, and Unicode's.
func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

func contains(text, part string, wholeWord bool) bool {
	inWord := func(r rune, _ int) bool { return r == '_' || unicode.In(r, unicode.L, unicode.M, unicode.N) }
	for start := 0; ; start++ {
		i := strings.Index(text[start:], part)
		if i < 0 {
			return false
		}
		start += i
		if !wholeWord || !inWord(utf8.DecodeLastRuneInString(text[:start])) && !inWord(utf8.DecodeRuneInString(text[start+len(part):])) {
			return true
		}
	}
}

// f1Words splits text as SQuAD's script does: lower case, with no punctuation
// or articles. Chinese and Japanese have no spaces, so each character is a word.
func f1Words(text string) []string {
	var b strings.Builder
	for _, r := range norm.NFC.String(strings.ToLower(text)) {
		if unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana) {
			b.WriteString(" " + string(r) + " ")
		} else if !isPunctuation(r) {
			b.WriteRune(r)
		}
	}
	return slices.DeleteFunc(strings.Fields(b.String()), func(w string) bool { return w == "a" || w == "an" || w == "the" })
}

// f1 is the harmonic mean of precision and recall over words. The answer is not empty.
func f1(reply, answer []string) float64 {
	unmatched := map[string]int{}
	for _, word := range answer {
		unmatched[word]++
	}
	shared := 0
	for _, word := range reply {
		if unmatched[word] > 0 {
			unmatched[word]--
			shared++
		}
	}
	return 2 * float64(shared) / float64(len(reply)+len(answer))
}

// brevity falls from 1 to 0 at the limit. An empty reply gets 0, or silence would be the best policy.
func (s Spec) brevity(reply string, e Episode) (float64, error) {
	length, limit := e.Tokens, cmp.Or(s.MaxTokens, e.MaxTokens)
	switch {
	case s.MaxWords > 0:
		length, limit = len(strings.Fields(reply)), s.MaxWords
	case s.MaxChars > 0:
		length, limit = utf8.RuneCountInString(reply), s.MaxChars
	}
	if limit <= 0 {
		return 0, fmt.Errorf("%w: the episode has no token limit; set max_tokens", ErrMalformed)
	}
	if reply == "" {
		return 0, nil
	}
	if length == 0 {
		return 0, fmt.Errorf("%w: the model's server reports no token usage; set max_words or max_chars", ErrMalformed)
	}
	return max(0, 1-float64(length)/float64(limit)), nil
}
