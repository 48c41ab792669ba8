package reward

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"
)

// A word is a run of letters and digits, a symbol, or one character of a script that shows no end of a word.
type word struct {
	// key is what is compared. It keeps the punctuation that changes a meaning, as in -5, 3.5, <5, A+ and C#.
	key        string
	start, end int
}

// southeastAsian scripts have no spaces, and spell a word with several characters.
var southeastAsian = []*unicode.RangeTable{unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar}

// standsAlone reports whether r is a word by itself. Korean has spaces, but none before a word's particles.
func standsAlone(r rune) bool {
	return r >= 0xE00 && !unicode.IsDigit(r) && !unicode.IsPunct(r) &&
		(isKatakana(r) || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Hangul) || unicode.In(r, southeastAsian...))
}

func isKatakana(r rune) bool { return r == 'ー' || unicode.Is(unicode.Katakana, r) }

func inWord(r rune) bool { return unicode.In(r, unicode.L, unicode.M, unicode.N) && !standsAlone(r) }

func firstRune(text string) rune {
	r, _ := utf8.DecodeRuneInString(text)
	return r
}

func lastRune(text string) rune {
	r, _ := utf8.DecodeLastRuneInString(text)
	return r
}

// oneSpelling removes differences of composition and width, and gives a minus sign one form.
func oneSpelling(text string) string {
	return norm.NFC.String(strings.Map(func(r rune) rune {
		switch folded := width.LookupRune(r).Folded(); {
		case r == '−' || r == '–':
			return '-'
		case folded != 0 && r != '，': // which never joins digits
			return folded
		}
		return r
	}, text))
}

// splitWords returns the words of a text that has oneSpelling.
func splitWords(text string) (words []word) {
	for start := 0; start < len(text); {
		r, size := utf8.DecodeRuneInString(text[start:])
		w := word{start: start, end: start + size}
		switch {
		case inWord(r):
			w = spelledWord(text, start)
		case standsAlone(r), r >= utf8.RuneSelf && unicode.IsSymbol(r), r == '+' && isOperator(text[:start], words):
			w.end = characterEnd(text, start)
			w.key = text[start:w.end]
		}
		if start = w.end; w.key != "" {
			words = append(words, w)
		}
	}
	return words
}

// isOperator reports whether a sign after this text follows a word on its line, and so is no bullet.
func isOperator(before string, words []word) bool {
	return len(words) > 0 && strings.Trim(before[words[len(words)-1].end:], " )") == ""
}

// characterEnd takes in a character's marks, and the vowels that Thai and Lao write before and after it.
func characterEnd(text string, start int) int {
	r, size := utf8.DecodeRuneInString(text[start:])
	if rest := text[start+size:]; strings.ContainsRune("เแโใไເແໂໃໄ", r) && standsAlone(firstRune(rest)) {
		size += utf8.RuneLen(firstRune(rest))
	}
	rest := strings.TrimLeftFunc(text[start+size:], func(r rune) bool { return unicode.IsMark(r) || strings.ContainsRune("ะาำະາຳ", r) })
	return len(text) - len(rest)
}

var (
	inThousands = regexp.MustCompile(`^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$`)
	wholeAmount = regexp.MustCompile(`^(\d+)\.00?$`)
	// withUnit is two words. Any other letter makes another thing of a figure, as in 5k, 5th and 2x.
	withUnit = regexp.MustCompile(`^(\d[\d.,]*)(?i:[kcm]m|[km]?g|m?l|mph|kph|ms|secs?|mins?|hrs?|lbs?|oz|ft|[kmgt]b|[kmg]?hz|kwh?)$`)
	// bound is a comparison, and not the end of a tag or an arrow.
	bound = regexp.MustCompile(`(?:(<=?)|(?:^|[\s*(])(>=?)) ?$`)
	// graded is a word whose sign is a part of it. A dash after any other word is only a dash.
	graded = regexp.MustCompile(`^(?:\pL#+|(?:\pL|(?i:[abc]{2,3}))-|[\pL\pN]+\++)`)
)

func spelledWord(text string, start int) word {
	end := start
	for end < len(text) {
		r, size := utf8.DecodeRuneInString(text[end:])
		inFigure := strings.ContainsRune(".,:/^", r) && unicode.IsDigit(lastRune(text[:end])) && unicode.IsDigit(firstRune(text[end+size:]))
		if !inWord(r) && !inFigure {
			break
		}
		end += size
	}
	if figure := withUnit.FindStringSubmatch(text[start:end]); figure != nil {
		end = start + len(figure[1])
	} else if end < len(text) && strings.IndexByte("#+-", text[end]) >= 0 {
		signed := start + len(graded.FindString(text[start:]))
		if next := firstRune(text[signed:]); signed > end && !inWord(next) && next != '-' {
			end = signed
		}
	}
	key := text[start:end]
	if unicode.IsDigit(firstRune(key)) {
		key = figureKey(text[max(0, start-16):start], key)
	} else if rest, minus := strings.CutSuffix(text[:start], "-"); minus && free(rest) && !standsAlone(lastRune(rest)) && utf8.RuneCountInString(key) == 1 {
		key = "-" + key // a variable's sign
	}
	return word{key, start, end}
}

// free reports whether a sign or a point after this text begins a value, and joins nothing.
func free(before string) bool {
	return !inWord(lastRune(before)) && !strings.ContainsRune("-.)%", lastRune(before))
}

// figureKey gives a figure one spelling, with the point, the sign and the bound that stand before it.
func figureKey(before, figure string) string {
	if inThousands.MatchString(figure) {
		figure = strings.ReplaceAll(figure, ",", "")
	}
	figure = wholeAmount.ReplaceAllString(figure, "$1")
	if rest, point := strings.CutSuffix(before, "."); point && (free(rest) || strings.HasSuffix(rest, "-")) && !standsAlone(lastRune(rest)) {
		before, figure = rest, "0."+figure
	}
	before = strings.TrimRightFunc(before, func(r rune) bool { return unicode.Is(unicode.Sc, r) })
	if rest, minus := strings.CutSuffix(before, "-"); minus && free(rest) {
		before, figure = rest, "-"+figure
	}
	if match := bound.FindStringSubmatch(before); match != nil {
		return match[1] + match[2] + figure
	}
	return figure
}

func keyOf(words []word) string {
	keys := make([]string, len(words))
	for i, w := range words {
		keys[i] = w.key
	}
	return strings.Join(keys, " ")
}

// f1Words splits text as SQuAD's script does: lower case, with no articles, and with the punctuation
// inside a word closed up. Unlike that script, it never closes up digits, and it keeps the A of "grade A".
func f1Words(text string) (keys []string) {
	text = oneSpelling(strings.ToLower(text))
	words := splitWords(text)
	for i, w := range words {
		if i > 0 && closesUp(words[i-1], w, text) {
			keys[len(keys)-1] += w.key
		} else {
			keys = append(keys, w.key)
		}
	}
	endsInA := len(keys) > 0 && keys[len(keys)-1] == "a"
	if keys = slices.DeleteFunc(keys, func(key string) bool { return key == "a" || key == "an" || key == "the" }); endsInA {
		keys = append(keys, "a")
	}
	return keys
}

func closesUp(a, b word, text string) bool {
	left, right := lastRune(a.key), firstRune(b.key)
	return inWord(left) && inWord(right) && (!unicode.IsDigit(left) || !unicode.IsDigit(right)) &&
		!strings.ContainsFunc(text[a.end:b.start], unicode.IsSpace)
}

// inPairs replaces each run of Thai and like characters by its overlapping pairs, since any two texts share single ones.
func inPairs(keys []string) (pairs []string) {
	spelled := func(i int) bool {
		return i >= 0 && i < len(keys) && standsAlone(firstRune(keys[i])) && unicode.In(firstRune(keys[i]), southeastAsian...)
	}
	for i, key := range keys {
		if spelled(i) && spelled(i+1) {
			pairs = append(pairs, key+keys[i+1])
		} else if !spelled(i) || !spelled(i-1) {
			pairs = append(pairs, key)
		}
	}
	return pairs
}

// countWords counts what stands between spaces. Where a script has none, a word is one Chinese or
// Japanese character, or three of Thai and its neighbours.
func countWords(text string) (count int) {
	for field := range strings.FieldsSeq(oneSpelling(text)) {
		ideographs, letters, others := 0, 0, 0
		for _, w := range splitWords(field) {
			switch r := firstRune(w.key); {
			case !standsAlone(r) || unicode.Is(unicode.Hangul, r):
				others++
			case unicode.In(r, southeastAsian...):
				letters++
			default:
				ideographs++
			}
		}
		if ideographs+letters == 0 {
			others = 1
		}
		count += ideographs + (letters+2)/3 + others
	}
	return count
}
