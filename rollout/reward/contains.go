package reward

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A passage is a normalized text and its words.
type passage struct {
	text  string
	words []word
}

func (s Spec) passage(text string) passage {
	text = s.oneCase(oneSpelling(text))
	return passage{text, splitWords(text)}
}

// A mention is a place where a passage names an answer: its words from first up to end.
type mention struct{ first, end int }

func (m mention) overlaps(other mention) bool { return m.first < other.end && other.first < m.end }

func (p passage) key(m mention) string { return keyOf(p.words[m.first:m.end]) }

// gap returns the spaces and punctuation before word i, or after the last word.
func (p passage) gap(i int) string {
	start, end := 0, len(p.text)
	if i > 0 {
		start = p.words[i-1].end
	}
	if i < len(p.words) {
		end = p.words[i].start
	}
	return p.text[start:end]
}

// around returns as much of the text on each side of a mention as can change its sense.
func (p passage) around(m mention) (before, after string) {
	const reach = 48
	start, end := p.words[m.first].start, p.words[m.end-1].end
	return p.text[max(0, start-reach):start], p.text[end:min(len(p.text), end+reach)]
}

// contains reports whether the reply gives the answer. A fixed value only has to stand in it.
func (c component) contains(reply, answer string, e Episode) bool {
	if c.Value == "" {
		if c.matches(reply, answer) {
			return true
		}
		answer = withoutFullStop(answer)
	}
	want := c.passage(answer)
	if len(want.words) == 0 || c.WholeWord != nil && !*c.WholeWord {
		return strings.Contains(c.normalize(reply), c.normalize(answer))
	}
	p := c.passage(reply)
	own := p.find(want, !c.IgnorePunctuation)
	if own == nil || c.Value != "" {
		return own != nil
	}
	return c.answers.chosen(p, own, func() passage { return c.passage(promptText(e)) })
}

// find returns each place where want stands as whole words.
func (p passage) find(want passage, punctuated bool) (found []mention) {
	for first := 0; first+len(want.words) <= len(p.words); first++ {
		m := mention{first, first + len(want.words)}
		if slices.EqualFunc(p.words[m.first:m.end], want.words, func(a, b word) bool { return a.key == b.key }) &&
			p.isWhole(m) && (!punctuated || p.punctuatedAs(m, want)) {
			found, first = append(found, m), m.end-1
		}
	}
	return found
}

func (p passage) punctuatedAs(m mention, want passage) bool {
	marks := func(p passage, i int) string { return strings.Join(strings.Fields(p.gap(i)), "") }
	for i := 1; i < len(want.words); i++ {
		if got, want := marks(p, m.first+i), marks(want, i); got != want && strings.ReplaceAll(got, "*", "") != want {
			return false
		}
	}
	return strings.HasSuffix(marks(p, m.first), marks(want, 0)) && strings.HasPrefix(marks(p, m.end), marks(want, len(want.words)))
}

const hanNumerals = "〇零一二三四五六七八九十百千万萬亿億两兩"

var (
	// These make another number of the one beside them: a range, a sign, a part or a multiple.
	figureBefore = regexp.MustCompile(`(?i)(\b(minus|negative) |负|負|マイナス|ลบ ?|\^[{(]?|√|\d ?/ ?|[\pL\d]-)$`)
	figureAfter  = regexp.MustCompile(`(?i)^(-\d|\^| ?/ ?\d| 000| (hundred|thousand|[mb]illion|trillion)\b| ?[百千万萬亿億만억천]| ?(ล้าน|แสน|หมื่น))`)
	partOfPeriod = regexp.MustCompile(`(?i)\b(early|mid|late)-$`)
	tensBefore   = regexp.MustCompile(`(?i)\b(twen|thir|for|fif|six|seven|eigh|nine)ty-$`)
	// particle may follow a Korean word of one syllable, which would otherwise be found in many others.
	particle = regexp.MustCompile(`^[은는이가을를의에로으와과도만입였예요라야인일다부까]`)
)

// isWhole reports whether a mention is no part of a longer word or number.
func (p passage) isWhole(m mention) bool {
	before, after := p.around(m)
	first, last := firstRune(p.words[m.first].key), lastRune(p.words[m.end-1].key)
	left, right := lastRune(before), firstRune(after)
	isHangul := func(r rune) bool { return unicode.Is(unicode.Hangul, r) }
	runOn := func(a, b rune) bool {
		return isKatakana(a) && isKatakana(b) || strings.ContainsRune(hanNumerals, a) && strings.ContainsRune(hanNumerals, b)
	}
	switch {
	case m.first > 0 && p.gap(m.first) == "_", m.end < len(p.words) && p.gap(m.end) == "_":
	case runOn(left, first), runOn(last, right), isHangul(left) && isHangul(first):
	case m.end-m.first == 1 && isHangul(last) && isHangul(right) && !particle.MatchString(after):
	case unicode.IsDigit(first) && figureBefore.MatchString(before) && !partOfPeriod.MatchString(before):
	case unicode.IsDigit(last) && figureAfter.MatchString(after):
	case left == '-' && tensBefore.MatchString(before):
	default:
		return true
	}
	return false
}

const emphasis = `[ *_"'“”‘’` + "`" + `「」]*`

var (
	// These deny what is mentioned, or leave it as one of two guesses.
	deniedBefore = regexp.MustCompile(`(?i)(` +
		`(\b(not|never|neither|nor|cannot|rather than|instead of|or|either)|n['’]t)` +
		`( (a|an|the|be|in|at|all|very|really|quite|entirely|(think|believe|sure) (it|that|this)(['’]s| is)))*` +
		`|\d out of|\bnon-|不(是|太|在)?|并非|並非|[没沒]有|或者?|还是|還是|または|あるいは|또는|혹은|(^| )(안|못) |ไม่(ใช่|ได้)?|หรือ)` + emphasis + `$`)
	deniedAfter = regexp.MustCompile(`(?i)^` + emphasis + `(` +
		`,? ?or\b|is (wrong|incorrect)\b|is(n['’]t| not) (the (right |correct )?answer|right|correct|it)\b` +
		`|或|还是|還是|または|あるいは|(では|じゃ)(ない|なく|ありません)|또는|혹은|[이가은는]? ?아[니닙닌님]|하지 ?않|หรือ)`)
	// negativePrefix denies only a label: in a sentence these characters are as often the end of another word.
	negativePrefix = regexp.MustCompile(`[非未无無没沒]$`)
	// "No" and "a" are no answer before a noun. One of the words of notANoun shows that none follows.
	beforeWord  = regexp.MustCompile(`^ \pL`)
	afterOption = regexp.MustCompile(`(?i)\b(option|choice) $`)
	afterNo     = regexp.MustCompile(`(?i)\bno $`)
	notANoun    = regexp.MustCompile(`(?i)^ (\pL|yes|no|maybe|and|but|as|because|since|so|is|was|seems|would|it|he|she|we|they|you|the|this|that|there|not|for|to|in)\b`)
)

// isMeant reports whether a passage puts forward what it mentions.
func (p passage) isMeant(m mention, label bool) bool {
	before, after := p.around(m)
	key := strings.ToLower(p.key(m))
	letter := key == "a" && (afterOption.MatchString(before) || p.key(m) == "A" && m.first > 0 && p.gap(m.first) == " ")
	determiner := (key == "no" || key == "a") && !letter && beforeWord.MatchString(after) && !notANoun.MatchString(after)
	denied := deniedBefore.MatchString(before) || deniedAfter.MatchString(after) ||
		label && negativePrefix.MatchString(before) || afterNo.MatchString(before) && !notANoun.MatchString(" "+key)
	return !determiner && !denied
}
