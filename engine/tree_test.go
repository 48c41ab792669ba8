package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/kernels/ops"
	"hone/model"
	"hone/model/token"
)

// family returns sequences whose shared prefixes have the given lengths, one for each level.
// Every shared node has a leaf and the next shared node as children, and the last has three leaves.
func family(r *rand.Rand, shared []int, leaf int) []token.Sequence {
	var sequences []token.Sequence
	var prefix []int32
	for level, n := range shared {
		prefix = slices.Concat(prefix, randomIDs(r, n))
		leaves := 1
		if level == len(shared)-1 {
			leaves = 3
		}
		for i := range leaves {
			// The marker differs among siblings, and predicts the first trained token.
			sequences = append(sequences, reply(slices.Concat(prefix, []int32{int32(400 + i)}), randomIDs(r, 1+r.IntN(leaf))))
		}
	}
	r.Shuffle(len(sequences), func(i, j int) { sequences[i], sequences[j] = sequences[j], sequences[i] })
	return sequences
}

// coupled makes each token's slope depend on its whole sequence, as GSPO does.
func coupled(_ int, s Scores) []float32 {
	var mean float32
	for _, logProb := range s.LogProbs {
		mean += logProb / float32(len(s.LogProbs))
	}
	slopes := make([]float32, len(s.LogProbs))
	for i := range slopes {
		slopes[i] = mean / float32(10+i)
	}
	return slopes
}

func TestTreeEqualsItsSequencesRunOneByOne(t *testing.T) {
	cases := []struct {
		name         string
		shared       []int
		leaf, tokens int
	}{
		{"a group in one pass", []int{70}, 20, 256},
		{"a pass smaller than the prompt", []int{70}, 40, 16},
		{"parents of 1 to 3 tokens at depth 4", []int{1, 2, 3, 1}, 6, 256},
		{"short parents in passes of their own", []int{2, 1, 3, 1}, 6, 3},
		{"depth 4 across passes", []int{65, 3, 20, 2}, 30, 48},
	}
	for _, name := range []string{"qwen3_5", "qwen2"} {
		for _, c := range cases {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				r, sequences := openFamily(t, name), family(rand.New(rand.NewPCG(1, 2)), c.shared, c.leaf)
				require.Len(t, buildTree(sequences, 1).deepest(), len(c.shared))

				alone, want := r.start(t, cpuF32, Options{}), make([]float32, len(r.adapter.Values))
				var wantLogProbs []float32
				for _, s := range sequences {
					scores, err := alone.Backward(t.Context(), Batch{Sequences: []token.Sequence{s}}, coupled)
					require.NoError(t, err)
					wantLogProbs = append(wantLogProbs, scores[0].LogProbs...)
					for i, g := range alone.gradient(t) {
						want[i] += g
					}
				}
				eachBackEnd(t, []backEnd{cpuF32, cudaF32}, func(t *testing.T, b backEnd) {
					e := r.start(t, b, Options{PassTokens: c.tokens})
					e.minSaving = 1
					scores, err := e.Backward(t.Context(), Batch{Sequences: sequences}, coupled)
					require.NoError(t, err)
					largest, _ := gaps(t, allLogProbs(scores), wantLogProbs)
					atMost(t, largest, 1e-4, "the largest gap in log-probability")
					atMost(t, worstTensor(t, r.adapter, e.gradient(t), want), 1e-4, "the error of the worst tensor's gradient")

					forwardOnly, err := e.Score(t.Context(), Batch{Sequences: sequences}, e.Live())
					require.NoError(t, err)
					require.Equal(t, scores, forwardOnly)
				})
			})
		}
	}
}

func TestAGroupsPromptRunsOnce(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	system := randomIDs(r, 30)
	var sequences []token.Sequence
	for i := range 4 {
		prompt := slices.Concat(system, []int32{int32(400 + i)}, randomIDs(r, 49))
		for range 8 {
			sequences = append(sequences, reply(prompt, randomIDs(r, 10)))
		}
	}
	passes := (&Engine{options: Options{Context: 128}, plan: Plan{PassTokens: 1024}, minSaving: 16}).passes(sequences, true)
	require.Len(t, passes, 1)
	require.Len(t, passes[0].IDs, 30+4*49+32*10)
}

// relatedSequences returns sequences that each start with a part of an earlier one.
func relatedSequences(r *rand.Rand, n int) []token.Sequence {
	sequences := []token.Sequence{reply(randomIDs(r, 1+r.IntN(60)), randomIDs(r, 5))}
	for range n - 1 {
		other := sequences[r.IntN(len(sequences))].IDs
		prompt := slices.Concat(other[:r.IntN(min(len(other), 80))], randomIDs(r, 1+r.IntN(20)))
		sequences = append(sequences, reply(prompt, randomIDs(r, r.IntN(20))))
	}
	return sequences
}

// sizesOf returns the tightest options that allow a batch.
func sizesOf(sequences []token.Sequence) Options {
	o := Options{BatchSequences: len(sequences)}
	for _, s := range sequences {
		o.Context, o.BatchTokens = max(o.Context, len(s.IDs)), o.BatchTokens+len(s.IDs)
	}
	return o
}

// A checkpoint records only PassTokens, so a smaller cache must not change how a planned batch is cut.
func TestAPlannedBatchIsCutAsWithAnEndlessCache(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 6))
		sequences := relatedSequences(r, 1+r.IntN(12))
		e := &Engine{options: sizesOf(sequences), plan: Plan{PassTokens: 1 + r.IntN(200)}, minSaving: 1}
		root := buildTree(sequences, 1)
		root.limitSharing(maxSharing)
		want := schedule(root, e.plan.capacity(), model.CacheSize{Rows: 1 << 30, Slots: 1 << 30}, true)
		got := e.passes(sequences, true)
		require.Len(t, got, len(want), "seed %d", seed)
		for i := range want {
			require.Equal(t, want[i].Pass, got[i].Pass, "seed %d", seed)
		}
	}
}

// The planner's bounds must hold for any batch, and each pass must see the tokens that its sequences hold.
func TestAnyBatchFitsThePlannedCache(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 5))
		sequences, plan := relatedSequences(r, 1+r.IntN(60)), Plan{PassTokens: 1 + r.IntN(200)}
		e := &Engine{plan: plan, minSaving: 1 + r.IntN(8)}
		e.options = sizesOf(sequences)
		// Most batches are larger than was planned for.
		e.options.BatchTokens, e.options.BatchSequences = r.IntN(300), r.IntN(6)
		context := e.options.Context
		size := e.batchCache(plan)
		rows, slots, trained := map[int]int32{}, map[int][]int32{}, map[[2]int]int{}
		for _, p := range e.passes(sequences, true) {
			what := fmt.Sprint("seed ", seed)
			require.True(t, load{len(p.IDs), len(p.Segments), 0}.within(plan.capacity()), what)
			require.Equal(t, size, model.CacheSize{Rows: max(size.Rows, p.end.Rows), Slots: max(size.Slots, p.end.Slots)}, what)
			positions, poolRows := make([]int32, len(p.IDs)), make([]int32, len(p.IDs))
			p.Place(positions, poolRows)
			for i, row := range poolRows {
				rows[int(row)] = p.IDs[i]
			}
			for i, s := range p.Segments {
				var seen []int32
				for _, span := range s.Spans {
					for j := range span.Len {
						seen = append(seen, rows[span.Row+j])
					}
				}
				require.LessOrEqual(t, len(s.Spans), pagesFor(context)+e.pathNodes(plan), what)
				require.Equal(t, seen, slices.Concat(slots[s.From], p.IDs[s.Start:][:s.Len]), what)
				if s.To != ops.NoSlot {
					slots[s.To] = seen
				}
				if owner := p.nodes[i].sequence; owner >= 0 && p.backward {
					require.Equal(t, sequences[owner].IDs[:len(seen)], seen, what)
					for j := range s.Len {
						trained[[2]int{owner, s.Position + j + 1}]++
					}
				}
			}
		}
		for i, s := range sequences {
			for position, want := range s.Trained {
				require.True(t, !want || trained[[2]int{i, position}] == 1, "seed %d: each target meets backward once", seed)
			}
		}
	}
}
