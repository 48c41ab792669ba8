package reward

import (
	"regexp"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

func (s Spec) oneCase(text string) string {
	if s.IgnoreCase {
		return norm.NFC.String(cases.Fold().String(text))
	}
	return text
}

// normalize removes the differences that match and contains ignore.
func (s Spec) normalize(text string) string {
	switch {
	case s.Exact:
		return s.oneCase(norm.NFC.String(strings.TrimSpace(text)))
	case s.IgnorePunctuation:
		return keyOf(s.passage(text).words)
	}
	return strings.TrimSpace(s.oneCase(oneSpelling(text)))
}

// matches reports whether the reply is the answer, once it is out of whatever dress a chat model gave it.
func (s Spec) matches(reply, answer string) bool {
	if s.Exact {
		return s.normalize(reply) == s.normalize(answer)
	}
	const layers = 8
	reply, answer = oneSpelling(strings.TrimSpace(reply)), s.normalize(withoutFullStop(strings.TrimSpace(answer)))
	for range layers {
		if s.normalize(reply) == answer {
			return true
		}
		inner := undressed(reply)
		if inner == reply {
			break
		}
		reply = inner
	}
	return false
}

var (
	fullStop = regexp.MustCompile(`([^.。\s])[.。]$`)
	// exclaimed leaves the mark after a digit, where it is a factorial.
	exclaimed = regexp.MustCompile(`([^\d!\s])!$`)
	wrappers  = [][2]string{
		{"*", "*"}, {"_", "_"}, {"`", "`"}, {`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}, {"«", "»"}, {"「", "」"}, {"『", "』"},
		{"$", "$"}, {`\(`, `\)`}, {`\[`, `\]`}, {`\boxed{`, "}"}, {`\text{`, "}"},
	}
)

func withoutFullStop(text string) string { return fullStop.ReplaceAllString(text, "$1") }

// undressed takes off the outermost stop, emphasis, quotes, box or code fence.
func undressed(text string) string {
	if block := codeBlock.FindStringSubmatch(text); block != nil && block[0] == text {
		return strings.TrimSpace(block[3])
	}
	for _, w := range wrappers {
		if rest, opened := strings.CutPrefix(text, w[0]); opened && strings.HasSuffix(rest, w[1]) {
			return strings.TrimSpace(strings.TrimSuffix(rest, w[1]))
		}
	}
	return withoutFullStop(exclaimed.ReplaceAllString(text, "$1"))
}
