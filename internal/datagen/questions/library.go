package questions

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"hone/internal/corpus"
	"hone/internal/datagen/pipeline"
	"hone/internal/usage"
)

// documentOf names a chunk's document. Where its store has no sources, an id such as "manual#3" still does.
func documentOf(c corpus.Chunk) string {
	if i := strings.LastIndexByte(c.ID, '#'); c.Source == c.ID && i > 0 {
		return c.ID[:i]
	}
	return c.Source
}

// readCorpus draws a sample of the chunks and splits it. The split comes before the
// questions, because links between documents would else tie all of them to one side.
func (r *run) readCorpus(ctx context.Context, name string) (map[pipeline.Side]*library, error) {
	type drawn struct {
		corpus.Chunk
		rank uint64
	}
	var sample []drawn
	size := max(10_000, 5*r.config.Count)
	trim := func() {
		slices.SortStableFunc(sample, func(a, b drawn) int { return cmp.Compare(a.rank, b.rank) })
		sample = slices.CompactFunc(sample, func(a, b drawn) bool { return a.Text == b.Text && a.Source == b.Source })
		sample = sample[:min(len(sample), size)]
	}
	short, sum, n := r.job.Funnel.Stage("short", "chunks"), sha256.New(), 0
	for chunk, err := range r.corpus.Chunks(ctx) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		n++
		r.job.Report("reading chunks", n, 0)
		sum.Write(pipeline.Marshal(chunk))
		if utf8.RuneCountInString(chunk.Text) < r.config.MinChars {
			short.Drop(chunk.Text)
		} else if sample = append(sample, drawn{chunk, pipeline.Sum([]byte(chunk.Text)).Rank(r.config.Seed)}); len(sample) == 2*size {
			trim()
		}
	}
	if trim(); len(sample) == 0 {
		return nil, usage.Errorf("none of the corpus's %d chunks has %d characters; lower questions.min_chars", n, r.config.MinChars)
	}
	r.job.Counts["chunks"] = n
	r.job.Sources = []pipeline.File{{Name: name, Rows: n, SHA256: hex.EncodeToString(sum.Sum(nil))}}

	named := func(c drawn) bool { return documentOf(c.Chunk) != c.ID }
	if r.config.SplitBy == "document" && r.config.EvalFraction > 0 && !slices.ContainsFunc(sample, named) {
		r.job.Warnf("no chunk names its document, so one document may be in both train and eval; name the column in corpus.source_column")
	}
	var index pipeline.Index
	var groups pipeline.Groups
	for _, c := range sample {
		index.Add(c.Text, "")
		if r.config.SplitBy == "document" && c.Source != "" {
			groups.Add(pipeline.Sum([]byte(c.Text)), documentOf(c.Chunk))
		} else {
			groups.Add(pipeline.Sum([]byte(c.Text)))
		}
	}
	index.Link(r.config.Similarity, &groups)
	duplicate := index.Duplicates(r.config.Similarity)
	repeated, chunks := r.job.Funnel.Stage("near duplicate", "chunks"), map[pipeline.Side][]corpus.Chunk{}
	for i, side := range groups.Split(r.config.Seed, r.config.EvalFraction, duplicate) {
		if duplicate[i] {
			repeated.Drop(sample[i].Text)
		} else {
			chunks[side] = append(chunks[side], sample[i].Chunk)
		}
	}
	if r.config.EvalFraction > 0 && chunks[pipeline.Eval] == nil {
		r.job.Warnf(`nothing can be held out, since the corpus is one document or its documents share chunks; set questions.split_by = "chunk"`)
	}
	libraries := map[pipeline.Side]*library{}
	for side, list := range chunks {
		libraries[side] = newLibrary(list)
	}
	return libraries, nil
}

// A library is one side's chunks, in a random order.
type library struct {
	chunks  []corpus.Chunk
	holders map[string][]int // the chunks that hold each word
	cursors map[string]int   // by depth
}

func newLibrary(chunks []corpus.Chunk) *library {
	l := &library{chunks: chunks, holders: map[string][]int{}, cursors: map[string]int{}}
	for i, c := range chunks {
		for _, word := range vocabulary(c) {
			l.holders[word] = append(l.holders[word], i)
		}
	}
	for i, depth := range depths { // so that the depths do not all ask about the same chunks
		l.cursors[depth] = i * len(chunks) / 3
	}
	return l
}

func vocabulary(c corpus.Chunk) []string {
	words := contentWords(c.Text)
	slices.Sort(words)
	return slices.Compact(words)
}

// next returns up to size linked chunks, and at least two unless size is 1. It starts from
// each chunk in turn, and returns nil if no chunk has a link.
func (l *library) next(depth string, size int) []corpus.Chunk {
	for range l.chunks {
		chain := []int{l.cursors[depth] % len(l.chunks)}
		l.cursors[depth]++
		for len(chain) < size {
			link, ok := l.link(chain)
			if !ok {
				break
			}
			chain = append(chain, link)
		}
		if len(chain) >= min(size, 2) {
			var chunks []corpus.Chunk
			for _, i := range chain {
				chunks = append(chunks, l.chunks[i])
			}
			return chunks
		}
	}
	return nil
}

var capitalised = regexp.MustCompile(`\p{Lu}\pL+`)

// link returns the chunk outside the chain that shares the most, and the rarest, words with its last.
// A shared name counts most. Another document counts more, since one search is less likely to find both.
func (l *library) link(chain []int) (int, bool) {
	from := l.chunks[chain[len(chain)-1]]
	common := min(max(len(l.chunks)/10, 8), 200)
	names := pipeline.Words(strings.Join(capitalised.FindAllString(from.Text, -1), " "))
	scores := map[int]float64{}
	for _, word := range vocabulary(from) {
		holders := l.holders[word]
		if len(holders) > common {
			continue
		}
		weight := math.Pow(math.Log1p(float64(len(l.chunks))/float64(len(holders))), 2)
		if slices.Contains(names, word) {
			weight *= 4
		}
		for _, i := range holders {
			switch {
			case slices.Contains(chain, i):
			case l.chunks[i].Source == from.Source:
				scores[i] += weight
			default:
				scores[i] += 1.5 * weight
			}
		}
	}
	if len(scores) == 0 {
		return 0, false
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(scores)), func(a, b int) int { return cmp.Compare(scores[a], scores[b]) }), true
}
