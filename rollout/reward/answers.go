package reward

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"hone/internal/data"
)

// answers are those of all the rows. With them, contains tells a reply that gives an answer from one that names many.
type answers struct {
	keys map[string]bool
	// lengths has, for each word, the lengths in words of the answers that start with it, longest first.
	lengths map[string][]int
	// labels is set where the rows share a few answers, so that each is wrong where another is right.
	labels bool
}

const (
	maxLabels = 200
	// maxScale is the most answers among which a number is a label. Among more, it is as likely a step of the working.
	maxScale = 11
	// minList is the length of the shortest list. Two items may be one answer, as in "Paris, France".
	minList = 3
)

// KnowAnswers shows the rewards every example. Call it before any episode is scored.
func (s *Set) KnowAnswers(examples []data.Example) {
	for _, c := range s.components {
		if c.Kind != "contains" || c.Value != "" {
			continue
		}
		a := answers{keys: map[string]bool{}, lengths: map[string][]int{}}
		for _, e := range examples {
			if words := c.passage(replyIn(e.Answer)).words; words != nil {
				a.keys[keyOf(words)] = true
				a.lengths[words[0].key] = append(a.lengths[words[0].key], len(words))
			}
		}
		for first, lengths := range a.lengths {
			slices.SortFunc(lengths, func(a, b int) int { return b - a })
			a.lengths[first] = slices.Compact(lengths)
		}
		a.labels = len(a.keys) <= min(maxLabels, len(examples)/2)
		*c.answers = a
	}
}

// in returns the longest mentions of answers in a passage.
func (a *answers) in(p passage) (found []mention) {
	for first := 0; first < len(p.words); first++ {
		for _, length := range a.lengths[p.words[first].key] {
			if m := (mention{first, first + length}); m.end <= len(p.words) && a.keys[p.key(m)] && p.isWhole(m) {
				found, first = append(found, m), m.end-1
				break
			}
		}
	}
	return found
}

// chosen reports whether a reply puts forward the answer of which own are the mentions. Where it
// names rivals too, it has to single out the answer, so that no reply is paid for two labels.
func (a *answers) chosen(p passage, own []mention, prompt func() passage) bool {
	right := p.key(own[0])
	all := a.withRivals(p, own)
	meant := slices.DeleteFunc(p.outsideLists(all, minList), func(m mention) bool {
		return !p.isMeant(m, a.labels || m.first == 1) || p.key(m) == right && a.isGuess(p, m)
	})
	isRight := func(m mention) bool { return p.key(m) == right }
	if !slices.ContainsFunc(meant, isRight) {
		return false
	}
	rivals := map[string]bool{}
	for _, m := range meant {
		if key := p.key(m); key != right && (len(a.keys) <= maxScale || !isFigure(key)) {
			rivals[key] = true
		}
	}
	if len(rivals) > 0 {
		a.dropRestated(rivals, right, prompt())
	}
	if len(rivals) == 0 {
		return true
	}
	meant = p.outsideLists(meant, 2)
	if !a.labels && 2*(1+len(rivals)) <= len(a.keys) { // among many answers, two meet by chance
		return len(a.keys) > maxLabels || slices.ContainsFunc(meant, isRight)
	}
	ways := []func(mention) bool{p.isAnnounced, p.isBold}
	if len(rivals) == 1 { // among more, it is only the first of a list
		ways = append(ways, p.standsOut)
	}
	for _, singledOut := range ways {
		if picked := slices.DeleteFunc(slices.Clone(meant), func(m mention) bool { return !singledOut(m) }); len(picked) > 0 {
			return !slices.ContainsFunc(picked, func(m mention) bool { return !isRight(m) })
		}
	}
	return false
}

func isFigure(key string) bool { return !strings.ContainsFunc(key, unicode.IsLetter) }

// withRivals adds the mentions of other answers, in order. A longer label is not the shorter one within it.
func (a *answers) withRivals(p passage, own []mention) []mention {
	owners, rivals := make([]mention, len(p.words)), []mention{}
	for _, m := range own {
		for i := m.first; i < m.end; i++ {
			owners[i] = m
		}
	}
	hidden := map[mention]bool{}
	for _, m := range a.in(p) {
		if i := slices.IndexFunc(owners[m.first:m.end], m.overlaps); i < 0 {
			rivals = append(rivals, m)
		} else if inner := owners[m.first+i]; a.labels && m.end-m.first > inner.end-inner.first {
			rivals = append(rivals, m)
			for _, inner := range owners[m.first:m.end] {
				hidden[inner] = true
			}
		}
	}
	all := slices.Concat(slices.DeleteFunc(slices.Clone(own), func(m mention) bool { return hidden[m] }), rivals)
	slices.SortFunc(all, func(a, b mention) int { return cmp.Compare(a.first, b.first) })
	return all
}

// dropRestated removes the rivals that only repeat the question, as France does in "Paris is the capital of France".
// A prompt that names the right answer too is offering a choice.
func (a *answers) dropRestated(rivals map[string]bool, right string, prompt passage) {
	asked := map[string]bool{}
	for _, m := range a.in(prompt) {
		asked[prompt.key(m)] = true
	}
	for key := range rivals {
		if asked[key] && !asked[right] && (!a.labels || isFigure(key)) {
			delete(rivals, key)
		}
	}
}

func promptText(e Episode) string {
	var text strings.Builder
	for _, m := range settingOf(e).Prompt {
		text.WriteString(m.Content + "\n")
	}
	return text.String()
}

var (
	// listGap is what stands between two items of a list: punctuation, a conjunction, or the next item's number.
	listGap = regexp.MustCompile(`(?i)^[^\pL\pN=+×<>:]*((and|or|和|或者?|と|や|및|와|과|และ|หรือ|\d+[.)]|[a-z][.)])[^\pL\pN=+×<>:]*)?$`)
	// sentenceEnd is a gap that holds the end of a sentence or a line.
	sentenceEnd = regexp.MustCompile(`[.!?。\n]`)
)

// outsideLists drops the mentions that stand in a row with others, where the row names that many different answers.
// Two are a list only within a sentence. More need punctuation, or twice the length: "May 7 1984" is one answer.
func (p passage) outsideLists(mentions []mention, items int) (kept []mention) {
	start, joints, names := 0, 0.0, map[string]bool{}
	for i, m := range mentions {
		if names[p.key(m)] = true; i+1 < len(mentions) {
			next := mentions[i+1]
			gap := p.text[p.words[m.end-1].end:p.words[next.first].start]
			if listGap.MatchString(gap) && (items >= minList || !sentenceEnd.MatchString(gap)) {
				bare := items >= minList && strings.Trim(gap, " ") == "" && !isFigure(p.key(m)+p.key(next))
				joints += 1 - oneIf(bare)/2
				continue
			}
		}
		if len(names) < items || joints < float64(items-1) {
			kept = append(kept, mentions[start:i+1]...)
		}
		start, joints, names = i+1, 0, map[string]bool{}
	}
	return kept
}

var filler = regexp.MustCompile(`(?i)^(well|so|oh|hmm|ok|okay|sure|sorry|unfortunately|however|therefore|thus|actually|indeed|obviously|clearly|certainly|definitely|absolutely|of course|i think|是 的|好 的|は い)$`)

// isGuess reports whether a mention is in a list, whose other items may be labels that no row has. Where the rows
// show what the rivals are, the first of three words is no guess: "Honolulu, Hawaii, USA" is one answer.
func (a *answers) isGuess(p passage, m mention) bool {
	before, after := p.likeItems(m, -1), p.likeItems(m, 1)
	rivalsKnown := len(a.keys) > maxScale || a.labels && len(a.keys) > 1
	if rivalsKnown && before == 0 && !isFigure(p.key(m)) {
		return after >= minList
	}
	return before+1+after >= minList
}

// likeItems counts, up to minList, the items as long as a mention that a list has on one side of it.
func (p passage) likeItems(m mention, step int) (items int) {
	size := m.end - m.first
	isAnd := func(i int) bool { return i >= 0 && i < len(p.words) && strings.EqualFold(p.words[i].key, "and") }
	betweenFigures := func(i int) bool {
		return i > 0 && i < len(p.words) && p.gap(i) == " " && unicode.IsDigit(lastRune(p.words[i-1].key)) && unicode.IsDigit(firstRune(p.words[i].key))
	}
	parts := func(i int) bool {
		return strings.ContainsAny(p.gap(i), ",，、;/|\n") && !strings.ContainsAny(p.gap(i), ".!?。:#") || betweenFigures(i)
	}
	bounded := func(i int) bool {
		return i == 0 || i == len(p.words) || strings.Trim(p.gap(i), " _-'") != "" || isAnd(i) || isAnd(i-1) || betweenFigures(i)
	}
	for at := m; items < minList; items++ {
		next := mention{at.first + step*size, at.end + step*size}
		joint := max(at.first, next.first)
		if isAnd(joint + min(step, 0)) {
			next = mention{next.first + step, next.end + step}
		} else if !parts(joint) {
			break
		}
		if next.first < 0 || next.end > len(p.words) || !bounded(next.first) || !bounded(next.end) ||
			strings.Contains(p.gap(next.end), ":") || filler.MatchString(p.key(next)) || isFigure(p.key(next)) != isFigure(p.key(m)) {
			break
		}
		at = next
	}
	return items
}

var announcement = regexp.MustCompile(`(?i)(\b(answer|label|category|class|intent|sentiment|verdict|choice)\W*( is| would be|:)|<answer>|\\boxed\{|####|=` +
	`|(答案|答え|정답|답|คำตอบ)(是|为|為|は|은|คือ|:))[^\pL\pN]*$`)

func (p passage) isAnnounced(m mention) bool {
	before, _ := p.around(m)
	return announcement.MatchString(before)
}

func (p passage) isBold(m mention) bool {
	return strings.HasSuffix(p.gap(m.first), "**") && strings.Contains(p.gap(m.end), "**")
}

// standsOut reports whether a mention is a sentence of its own, or opens the reply as in "Yes, it is".
func (p passage) standsOut(m mention) bool {
	before, after := p.gap(m.first), p.gap(m.end)
	return m.first == 0 && strings.TrimSpace(after) != "" ||
		(m.first == 0 || sentenceEnd.MatchString(before)) && (m.end == len(p.words) || sentenceEnd.MatchString(after))
}
