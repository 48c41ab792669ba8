package engine

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/model/token"
)

// The lengths end inside the convolution's window, and inside, on and past a DeltaNet chunk's edge.
func TestAPackedRowSeesNothingOfTheRowBeforeIt(t *testing.T) {
	eachBackEnd(t, []backEnd{cpuF32, cudaF32}, func(t *testing.T, b backEnd) {
		r := rand.New(rand.NewPCG(31, 32))
		e := openFamily(t, "qwen3_5").start(t, b, Options{})
		second := reply([]int32{500}, randomIDs(r, 6))
		secondsPart := func(rows ...token.Sequence) (Scores, []float32) {
			scores, err := e.Backward(t.Context(), Batch{Sequences: rows}, func(i int, s Scores) []float32 {
				if i < len(rows)-1 {
					return make([]float32, len(s.LogProbs))
				}
				return coupled(i, s)
			})
			require.NoError(t, err)
			return scores[len(rows)-1], e.gradient(t)
		}
		alone, aloneGrad := secondsPart(second)
		for _, tokens := range []int{1, 2, 3, 63, 64, 65} {
			packed, grad := secondsPart(reply([]int32{1}, randomIDs(r, tokens)), second)
			largest, _ := gaps(t, packed.LogProbs, alone.LogProbs)
			atMost(t, largest, 1e-4, "the largest gap in log-probability")
			atMost(t, relativeError(t, grad, aloneGrad), 1e-4, "the gradient's error")
			afterAnother, _ := secondsPart(reply([]int32{2}, randomIDs(r, tokens)), second)
			require.Equal(t, packed, afterAnother, "after %d tokens", tokens)
		}
	})
}

func TestARequestThatIsCancelledMidwayLeavesNothingToTheNext(t *testing.T) {
	e := openFamily(t, "qwen3_5").start(t, cpuF32, Options{Lanes: 1})
	next := Turn{Context: []int32{5, 6, 7, 8}, Seed: 1, MaxTokens: 6, Temperature: 1}
	want := generate(t, e, e.Live(), []Request{{Prompt: next.Context, Seeds: []uint64{1}, MaxTokens: 6, Temperature: 1}})[0][0]

	d, cancelled := e.newBatcher(), newThread(0, e.Live())
	d.begin(cancelled, &turn{Turn: Turn{Context: slices.Repeat([]int32{9}, 70), MaxTokens: 50}})
	for range 5 {
		_, err := d.advance(t.Context())
		require.NoError(t, err)
	}
	d.forget(cancelled)
	e.poison()
	d.begin(newThread(1, e.Live()), &turn{Turn: next})
	var finished []*turn
	for len(finished) == 0 {
		var err error
		finished, err = d.advance(t.Context())
		require.NoError(t, err)
	}
	require.Equal(t, want, finished[0].sample)
}
