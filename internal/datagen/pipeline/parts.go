package pipeline

import (
	"regexp"
	"slices"
	"strings"
)

var question = regexp.MustCompile(`[^.!?。？\n]+[?？]`)

// An outline is a prompt as its lines and its questions. A sketch of the whole cannot
// tell apart short questions about one long passage.
type outline struct {
	parts [][][2]string      // the word pairs of each
	pairs map[[2]string]bool // of the whole text, and each word alone
}

func newOutline(text string) outline {
	o := outline{pairs: map[[2]string]bool{}}
	before := ""
	for token := range tokens(text) {
		o.pairs[[2]string{before, token}], o.pairs[[2]string{"", token}], before = true, true, token
	}
	for _, part := range append(strings.Split(text, "\n"), question.FindAllString(text, -1)...) {
		var pairs [][2]string
		words := slices.Collect(tokens(part))
		if len(words) == 1 {
			pairs = [][2]string{{"", words[0]}}
		}
		for i := 1; i < len(words); i++ {
			pairs = append(pairs, [2]string{words[i-1], words[i]})
		}
		o.parts = append(o.parts, pairs)
	}
	return o
}

// within reports whether other has the given share of the word pairs of every part.
func (o outline) within(other outline, share float64) bool {
	return !slices.ContainsFunc(o.parts, func(part [][2]string) bool {
		found := 0
		for _, pair := range part {
			if other.pairs[pair] {
				found++
			}
		}
		return float64(found) < share*float64(len(part))
	})
}

// SureDuplicates is Duplicates less the items whose prompt has a line or a question of its
// own. It reads the prompts only of those that look alike.
func (x *Index) SureDuplicates(similarity float64, prompt func(i int) (string, error)) ([]bool, error) {
	const window = 4 // bounds the work on many questions about one passage
	originals := x.originals(similarity)
	duplicate, spared := make([]bool, len(originals)), map[int32][]int32{}
	for i, original := range originals {
		if int(original) == i {
			continue
		}
		text, err := prompt(i)
		if err != nil {
			return nil, err
		}
		own, others := newOutline(text), spared[original]
		for _, earlier := range append([]int32{original}, others[max(len(others)-window, 0):]...) {
			if !x.alike(earlier, int32(i), similarity) {
				continue
			}
			if text, err = prompt(int(earlier)); err != nil {
				return nil, err
			}
			if other := newOutline(text); own.within(other, similarity) && other.within(own, similarity) {
				duplicate[i] = true
				break
			}
		}
		if !duplicate[i] {
			spared[original] = append(others, int32(i))
		}
	}
	return duplicate, nil
}
