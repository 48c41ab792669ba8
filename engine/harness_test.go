package engine

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/kernels"
	"hone/lora"
	"hone/model/token"
	"hone/model/weights"
)

// backEnd is a device at a precision. "cuda" is the emulator.
type backEnd struct{ device, precision string }

var (
	cpuF32      = backEnd{"cpu", "f32"}
	cudaF32     = backEnd{"cuda", "f32"}
	allBackEnds = []backEnd{cpuF32, {"cpu", "bf16"}, cudaF32, {"cuda", "bf16"}}
)

func (b backEnd) String() string { return b.device + "-" + b.precision }

// devices stay open between tests, since each opening of a GPU runs its self-test.
var devices = map[backEnd]*kernels.Device{}

func (b backEnd) open(t testing.TB) *kernels.Device {
	if b.device == "cuda" {
		emulator.Use(t) // for each test, since it lasts only as long as one
	}
	if devices[b] == nil {
		d, err := kernels.Open(b.device, b.precision)
		require.NoError(t, err)
		devices[b] = d
	}
	return devices[b]
}

func eachBackEnd(t *testing.T, backEnds []backEnd, test func(*testing.T, backEnd)) {
	for _, b := range backEnds {
		t.Run(b.String(), func(t *testing.T) { test(t, b) })
	}
}

// reference is a folder with a model, an adapter whose B is not zero, and expected values.
type reference struct {
	dir        string
	checkpoint *weights.Checkpoint
	adapter    *lora.Adapter
}

func openReference(t testing.TB, dir string) reference {
	checkpoint, err := weights.Open(filepath.Join(dir, "model"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, checkpoint.Close()) })
	adapter, err := lora.Load(filepath.Join(dir, "adapter"), checkpoint.Modules())
	require.NoError(t, err)
	return reference{dir, checkpoint, adapter}
}

func openFamily(t testing.TB, family string) reference { return openReference(t, fixture.Path(family)) }

func (r reference) expected(t testing.TB, name string, into any) {
	text, err := os.ReadFile(filepath.Join(r.dir, "expected", name))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, into))
}

// start returns a training engine whose arena holds NaN, so that a read of stale memory shows.
// Only the newest engine of a back end may be used.
func (r reference) start(t testing.TB, b backEnd, o Options) *Engine {
	o.Adapter, o.Train = r.adapter, true
	if o.Context == 0 {
		o.Context = 256
	}
	if o.PassTokens == 0 && o.MemoryLimit == 0 {
		o.PassTokens = 256
	}
	e, err := New(t.Context(), b.open(t), r.checkpoint, o)
	require.NoError(t, err)
	t.Cleanup(e.Close)
	e.poison()
	return e
}

func (e *Engine) poison() { e.device.Upload(e.arena, slices.Repeat([]byte{0xff}, e.arena.Len)) }

func (e *Engine) gradient(t testing.TB) []float32 {
	grad, err := e.download(e.grad)
	require.NoError(t, err)
	return grad
}

// meanLoss runs backward on the mean of -ln p over the trained tokens.
func meanLoss(t testing.TB, e *Engine, sequences []token.Sequence) (float64, []Scores) {
	tokens, loss := 0, 0.0
	for _, s := range sequences {
		tokens += len(slices.DeleteFunc(slices.Clone(s.Trained[1:]), func(trained bool) bool { return !trained }))
	}
	scores, err := e.Backward(t.Context(), Batch{Sequences: sequences}, func(_ int, s Scores) []float32 {
		for _, logProb := range s.LogProbs {
			loss -= float64(logProb) / float64(tokens)
		}
		return slices.Repeat([]float32{-1 / float32(tokens)}, len(s.LogProbs))
	})
	require.NoError(t, err)
	return loss, scores
}

// reply is the ids of context and then of trained, with loss on the latter.
func reply(context, trained []int32) token.Sequence {
	return token.Sequence{IDs: slices.Concat(context, trained), Trained: append(make([]bool, len(context)), slices.Repeat([]bool{true}, len(trained))...)}
}

func randomIDs(r *rand.Rand, n int) []int32 {
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = r.Int32N(300)
	}
	return ids
}

// atMost fails on NaN too.
func atMost(t testing.TB, got, bound float64, what string) {
	t.Helper()
	require.True(t, got <= bound, "%s is %g, above %g", what, got, bound)
}

func relativeError(t testing.TB, got, want []float32) float64 {
	require.Len(t, got, len(want))
	var errorSquares, squares float64
	for i, w := range want {
		errorSquares += math.Pow(float64(got[i])-float64(w), 2)
		squares += math.Pow(float64(w), 2)
	}
	return math.Sqrt(errorSquares / squares)
}

func gaps(t testing.TB, got, want []float32) (largest, mean float64) {
	require.Len(t, got, len(want))
	for i, w := range want {
		gap := math.Abs(float64(got[i]) - float64(w))
		largest, mean = max(largest, gap), mean+gap/float64(len(want))
	}
	return largest, mean
}

// worstTensor returns the largest relative error of any A or B.
func worstTensor(t testing.TB, a *lora.Adapter, got, want []float32) float64 {
	as, bs := lora.Offsets(a.Modules, a.Rank)
	bounds, worst := slices.Concat(as[:len(a.Modules)], bs[:len(a.Modules)], []int{len(want)}), 0.0
	for i, start := range bounds[:len(bounds)-1] {
		worst = max(worst, relativeError(t, got[start:bounds[i+1]], want[start:bounds[i+1]]))
	}
	return worst
}
