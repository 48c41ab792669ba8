package pipeline

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"hone/internal/corpus"
	"hone/internal/random"
)

// tokens yields a text's words in lower case, and its symbols. The punctuation of
// sentences is left out, while "6+7" and "6*7" differ. In scripts that are written
// without spaces, each character is a word.
func tokens(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		text, start := strings.ToLower(norm.NFKC.String(text)), 0
		for i, r := range text {
			if !corpus.IsUnspaced(r) && inWord(r) {
				continue
			}
			if start < i && !yield(text[start:i]) {
				return
			}
			_, size := utf8.DecodeRuneInString(text[i:])
			start = i + size
			if !unicode.IsSpace(r) && !strings.ContainsRune(`.,;:!?'"‘’“”。、`, r) && !yield(text[i:start]) {
				return
			}
		}
		if start < len(text) {
			yield(text[start:])
		}
	}
}

func inWord(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || r >= utf8.RuneSelf && unicode.IsMark(r)
}

// Words returns a text's words, in lower case.
func Words(text string) (words []string) {
	for token := range tokens(text) {
		if r, _ := utf8.DecodeRuneInString(token); inWord(r) {
			words = append(words, token)
		}
	}
	return words
}

// Share returns the share of items that are in among, and 0 for no items.
func Share(items, among []string) float64 {
	set, found := make(map[string]bool, len(among)), 0
	for _, item := range among {
		set[item] = true
	}
	for _, item := range items {
		if set[item] {
			found++
		}
	}
	return float64(found) / float64(max(len(items), 1))
}

// shingles hashes each pair of neighbouring tokens. The text's two ends count as tokens.
func shingles(text string) []uint64 {
	pairs, before := make([]uint64, 0, len(text)/4+1), uint64(0)
	for token := range tokens(text) {
		h := uint64(14695981039346656037) // FNV-1a
		for i := range len(token) {
			h = (h ^ uint64(token[i])) * 1099511628211
		}
		pairs, before = append(pairs, random.Hash(before, h)), h
	}
	return append(pairs, random.Hash(before, 0))
}

const bins = 128

// A sketch is a MinHash of one byte a bin. Two sketches agree in a bin about as often
// as their sets' Jaccard index.
type sketch [bins]byte

// newSketch throws every member into a random bin, in rounds until no bin is empty.
// A long text thus takes one hash a member, not one for each bin.
func newSketch(set []uint64) (s sketch) {
	var least [bins]uint64
	var filledIn [bins]uint64
	for round, empty := uint64(1), bins; empty > 0; round++ {
		for _, member := range set {
			h := random.Hash(member + round*0xd1342543de82ef95)
			switch bin := h % bins; filledIn[bin] {
			case 0:
				filledIn[bin], least[bin] = round, h
				empty--
			case round:
				least[bin] = min(least[bin], h)
			}
		}
	}
	for bin, h := range least {
		s[bin] = byte(h >> 8)
	}
	return s
}

// like reports whether at least the given share of bins agree.
func (s *sketch) like(t *sketch, similarity float64) bool {
	const low = 0x7f7f7f7f7f7f7f7f
	differing := 0
	for i := 0; i < bins; i += 8 {
		x := binary.LittleEndian.Uint64(s[i:]) ^ binary.LittleEndian.Uint64(t[i:])
		differing += bits.OnesCount64((x&low + low | x) &^ low) // a bit for each byte that is not zero
	}
	return float64(bins-differing) >= similarity*bins
}

const bands = bins / 4

func (s *sketch) band(i int) uint32 { return binary.LittleEndian.Uint32(s[4*i:]) }

// A template around short questions would make all of them alike. So pairs that
// most of the first texts share are left out, given enough texts to tell.
const (
	templateSample   = 1000
	templateEvidence = 50
)

const blockSize = 1024

// sketches is a list that grows by blocks, so that it is never copied.
type sketches struct {
	blocks   []*[blockSize]sketch
	n        int
	waiting  [][]uint64
	template map[uint64]bool // nil until the sample is complete
}

func (l *sketches) at(i int32) *sketch { return &l.blocks[i/blockSize][i%blockSize] }

func (l *sketches) add(set []uint64) {
	if l.template == nil {
		slices.Sort(set)
		if l.waiting = append(l.waiting, slices.Compact(set)); len(l.waiting) == templateSample {
			l.settle()
		}
		return
	}
	if slices.ContainsFunc(set, func(s uint64) bool { return !l.template[s] }) {
		set = slices.DeleteFunc(set, func(s uint64) bool { return l.template[s] })
	}
	if l.n%blockSize == 0 {
		l.blocks = append(l.blocks, new([blockSize]sketch))
	}
	*l.at(int32(l.n)) = newSketch(set)
	l.n++
}

// settle learns the template from the texts that wait, and sketches them.
func (l *sketches) settle() {
	if l.template != nil {
		return
	}
	distinct, count := map[uint64]bool{}, map[uint64]int{}
	for _, set := range l.waiting {
		if id := random.Hash(set...); !distinct[id] {
			distinct[id] = true
			for _, s := range set {
				count[s]++
			}
		}
	}
	l.template = map[uint64]bool{}
	for s, n := range count {
		if len(distinct) >= templateEvidence && 2*n > len(distinct) {
			l.template[s] = true
		}
	}
	for _, set := range l.waiting {
		l.add(set)
	}
	l.waiting = nil
}
