package corpus

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// maxQueryWords bounds the work that one query can ask for.
const maxQueryWords = 64

// words splits text into runs of letters and digits, in lower case. Scripts
// that are written without spaces give each character and each neighbouring pair.
func words(text string) []string {
	var all []string
	for field := range strings.FieldsFuncSeq(strings.ToLower(norm.NFKC.String(text)), isSeparator) {
		runes, start := []rune(field), 0
		for i, r := range runes {
			if !IsUnspaced(r) {
				continue
			}
			if start < i {
				all = append(all, string(runes[start:i]))
			}
			if i > 0 && IsUnspaced(runes[i-1]) {
				all = append(all, string(runes[i-1:i+1]))
			}
			all, start = append(all, string(r)), i+1
		}
		if start < len(runes) {
			all = append(all, string(runes[start:]))
		}
	}
	return all
}

func isSeparator(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsMark(r)
}

// IsUnspaced reports whether r is of a script that is written without spaces.
func IsUnspaced(r rune) bool {
	return r >= 0xe00 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar)
}

// queryWords returns the first distinct words of a query.
func queryWords(query string) []string {
	var distinct []string
	for _, word := range words(query) {
		if len(distinct) < maxQueryWords && !slices.Contains(distinct, word) {
			distinct = append(distinct, word)
		}
	}
	return distinct
}
