package reward

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// scoreLine is a verdict in words, such as "**Score:** 0.8", at the end of a line.
	scoreLine = regexp.MustCompile(`(?im)[* ]*\bscore[* ]*[:=](?:[* $]|\\[(\[]|\\boxed\{)*(\d+(?:\.\d+)?)(?: ?/ ?1(?:\.0)?)?(?:[*. \r$}]|\\[)\]])*$`)
	// scoreField is the verdict in an object that is not JSON.
	scoreField = regexp.MustCompile(`["']scores?["']\s*:\s*("?[\d.]+"?|\[[\d.,\s]+\])\s*[,}]`)
	fenced     = regexp.MustCompile("(?si)^```(?:json)?(.*)```$")
	// escape finds a backslash and what follows it, to tell JSON's from LaTeX's, such as those of \(x\) and \frac.
	escape = regexp.MustCompile(`\\(?:["\\/n]|u[[:xdigit:]]{4})?`)
)

// readRuling finds the verdict on count replies in a judge's answer. An answer that is nothing but a verdict is taken as it is.
func readRuling(answer string, count int, judged []string) (r ruling, err error) {
	if _, ok := parseRuling(mended(answer)); !ok { // else a tag in the reasoning is only text
		answer = replyIn(answer)
	}
	r, whole := parseRuling(mended(fenced.ReplaceAllString(answer, "$1")))
	if !whole {
		if r, err = rulingInProse(answer, squeeze(strings.Join(judged, "\n"))); err != nil {
			return ruling{}, err
		}
		r.Reasoning = cmp.Or(r.Reasoning, answer)
	}
	switch {
	case len(r.Scores) != count:
		return ruling{}, fmt.Errorf("it holds %d scores for %d replies", len(r.Scores), count)
	case slices.Min(r.Scores) < 0 || slices.Max(r.Scores) > 1:
		return ruling{}, errors.New("a score is not from 0 to 1")
	}
	return r, nil
}

// mended escapes the backslashes of LaTeX in text that is not JSON as it stands.
func mended(text string) string {
	if json.Valid([]byte(text)) {
		return text
	}
	return escape.ReplaceAllStringFunc(text, func(found string) string {
		if found == `\` {
			return `\\`
		}
		return found
	})
}

// rulingInProse picks the judge's verdict from among those that it may have quoted from the judged text.
// Such text must neither raise its score, nor make a low one unreadable and so escape it.
func rulingInProse(answer, judged string) (ruling, error) {
	var own, placed, quoted []ruling
	for _, c := range candidates(answer) {
		switch {
		case !strings.Contains(judged, squeeze(c.text)):
			own = append(own, c.ruling)
		case c.standsAsVerdict(answer, judged):
			placed = append(placed, c.ruling)
		default:
			quoted = append(quoted, c.ruling)
		}
	}
	byScores := func(a, b ruling) int { return slices.Compare(a.Scores, b.Scores) }
	switch {
	case slices.ContainsFunc(own, func(r ruling) bool { return byScores(r, own[0]) != 0 }):
		return ruling{}, errors.New("it holds verdicts that differ")
	case own != nil:
		return slices.MinFunc(append(own, placed...), byScores), nil
	case placed != nil, slices.ContainsFunc(quoted, func(r ruling) bool { return slices.Max(r.Scores) < 0.5 }):
		return slices.MinFunc(append(placed, quoted...), byScores), nil
	}
	return ruling{}, errors.New("it holds no score of its own")
}

// parseRuling reads text that is exactly a number, or an object with a score or scores.
func parseRuling(text string) (r ruling, ok bool) {
	value, _ := parseJSON(text) // anything else is no ruling
	scores := []any{value}
	if object, isObject := value.(map[string]any); isObject {
		r.Reasoning, _ = object["reasoning"].(string)
		if scores, ok = object["scores"].([]any); !ok {
			scores = []any{object["score"]}
		}
	}
	for _, item := range scores {
		if quoted, isText := item.(string); isText {
			item, _ = parseJSON(quoted) // as in "score": "0.8"
		}
		number, _ := item.(json.Number)
		score, err := number.Float64()
		if err != nil {
			return ruling{}, false
		}
		r.Scores = append(r.Scores, score)
	}
	return r, r.Scores != nil
}

// A candidate is what looks like a verdict, and the text that gives it.
type candidate struct {
	ruling
	text string
}

// opensVerdict is the text before a verdict that starts a sentence, and that no colon makes a quotation.
var opensVerdict = regexp.MustCompile(`(?i)(^|[.!?。]|[^:：\s] *\r?\n|[,{]\s*)\s*(` + "```(json)?" + `\s*|[*#]* *(final|overall))?$`)

// standsAsVerdict reports whether the candidate opens or closes the answer, and is not the end of a repeated reply.
func (c candidate) standsAsVerdict(answer, judged string) bool {
	if strings.TrimSpace(answer) == strings.TrimSpace(c.text) {
		return true
	}
	at := strings.LastIndex(answer, c.text)
	if at < 0 || strings.Contains(judged, squeeze(answer)) {
		return false
	}
	closes := strings.Trim(answer[at+len(c.text):], "`} \r\n") == "" && opensVerdict.MatchString(answer[:at])
	return closes || strings.HasPrefix(answer, c.text)
}

// candidates returns the objects in prose, the lines that give a score, and the scores of objects that are not JSON.
func candidates(answer string) (found []candidate) {
	const tries = 256 // each may read to the end of the answer
	var unread strings.Builder
	rest := mended(answer)
	for try := 0; try < tries; try++ {
		start := strings.IndexByte(rest, '{')
		if start < 0 {
			break
		}
		var object json.RawMessage
		if json.NewDecoder(strings.NewReader(rest[start:])).Decode(&object) != nil {
			unread.WriteString(rest[:start+1])
			rest = rest[start+1:]
			continue
		}
		if r, ok := parseRuling(string(object)); ok {
			found = append(found, candidate{r, string(object)})
		}
		unread.WriteString(rest[:start])
		rest = rest[start+len(object):]
	}
	for _, match := range slices.Concat(scoreLine.FindAllStringSubmatch(answer, -1), scoreField.FindAllStringSubmatch(unread.String()+rest, -1)) {
		if r, ok := parseRuling(`{"scores": [` + strings.Trim(match[1], "[]") + `]}`); ok {
			found = append(found, candidate{r, match[0]})
		}
	}
	return found
}

// squeeze drops what a quotation may change: letter case, spacing, emphasis, escapes, the kind of quotes and a last stop.
func squeeze(text string) string {
	text = strings.NewReplacer("*", "", `\`, "", "'", `"`).Replace(strings.ToLower(text))
	return strings.TrimRight(strings.Join(strings.Fields(text), ""), ".,}")
}
