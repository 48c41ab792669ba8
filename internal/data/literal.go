package data

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	pythonToken = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\b(?:True|False|None)\b|[()]`)
	pythonWords = map[string]string{"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}
)

// parseLiteral reads text as JSON, or else as Python prints the same value. pandas writes a
// table's nested cells so, and Hermes allows it in calls.
func parseLiteral(text string) (value, error) {
	v, err := parseJSON([]byte(text))
	if err == nil {
		return v, nil
	}
	if v, err := parseJSON([]byte(pythonToken.ReplaceAllStringFunc(text, pythonAsJSON))); err == nil {
		return v, nil
	}
	return value{}, err
}

// pythonAsJSON respells one token. A string that it cannot read comes out as invalid JSON.
func pythonAsJSON(token string) string {
	if word, ok := pythonWords[token]; ok {
		return word
	}
	var text []byte
	for rest := token[1 : len(token)-1]; rest != ""; {
		if strings.HasPrefix(rest, `\'`) || strings.HasPrefix(rest, `\"`) {
			text, rest = append(text, rest[1]), rest[2:]
			continue
		}
		r, _, tail, err := strconv.UnquoteChar(rest, 0)
		if err != nil {
			return "?"
		}
		text, rest = utf8.AppendRune(text, r), tail
	}
	return string(appendString(nil, string(text)))
}

// unquoteList decodes a list that was stored as text, as in a table's cell.
// It leaves any other value alone.
func (c chatReader) unquoteList(v value) value {
	if v.kind != kindString || !strings.HasPrefix(v.text, "[") {
		return v
	}
	if list, err := parseLiteral(v.text); err == nil && (!c.legacy || string(list.raw) == strings.TrimSpace(v.text)) {
		return list
	}
	return v
}
