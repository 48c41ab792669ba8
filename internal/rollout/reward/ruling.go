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
	scoreLine = regexp.MustCompile(`(?im)\bscore[* ]*[:=][* ]*(\d+(?:\.\d+)?)[*. \r]*$`)
	fenced    = regexp.MustCompile("(?s)^```(?:json)?(.*)```$")
)

// readRuling finds the verdict on count replies in a judge's answer. An answer that is nothing but a
// verdict is taken as it is. In a longer one, whatever also stands in the judged texts may be a
// quotation, and is passed over; the verdicts that remain must agree.
func readRuling(answer string, count int, judged []string) (ruling, error) {
	if _, ok := parseRuling(answer); !ok { // else a tag in the reasoning is only text
		answer = replyIn(answer)
	}
	r, whole := parseRuling(fenced.ReplaceAllString(answer, "$1"))
	if !whole {
		planted := squeeze(strings.Join(judged, "\n"))
		for _, c := range candidates(answer) {
			if strings.Contains(planted, squeeze(c.text)) {
				continue
			} else if r.Scores != nil && !slices.Equal(r.Scores, c.Scores) {
				return ruling{}, errors.New("it holds verdicts that differ")
			}
			r = c.ruling
		}
		r.Reasoning = cmp.Or(r.Reasoning, answer)
	}
	switch {
	case r.Scores == nil:
		return ruling{}, errors.New("it holds no score of its own")
	case len(r.Scores) != count:
		return ruling{}, fmt.Errorf("it holds %d scores for %d replies", len(r.Scores), count)
	case slices.Min(r.Scores) < 0 || slices.Max(r.Scores) > 1:
		return ruling{}, errors.New("a score is not from 0 to 1")
	}
	return r, nil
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

type candidate struct {
	ruling
	text string
}

// candidates returns what looks like a verdict in prose: objects, and lines that give a score.
func candidates(answer string) (found []candidate) {
	const tries = 256 // each may read to the end of the answer
	for rest, try := answer, 0; try < tries; try++ {
		start := strings.IndexByte(rest, '{')
		if start < 0 {
			break
		}
		var object json.RawMessage
		if json.NewDecoder(strings.NewReader(rest[start:])).Decode(&object) != nil {
			rest = rest[start+1:]
			continue
		}
		if r, ok := parseRuling(string(object)); ok {
			found = append(found, candidate{r, string(object)})
		}
		rest = rest[start+len(object):]
	}
	for _, match := range scoreLine.FindAllStringSubmatch(answer, -1) {
		if r, ok := parseRuling(match[1]); ok {
			found = append(found, candidate{r, match[0]})
		}
	}
	return found
}

// squeeze drops what a quotation may change: letter case, spacing, emphasis, escapes and a last full stop.
func squeeze(text string) string {
	text = strings.NewReplacer("*", "", `\`, "").Replace(strings.ToLower(text))
	return strings.TrimRight(strings.Join(strings.Fields(text), ""), ".")
}
