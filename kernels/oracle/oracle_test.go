package oracle

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/kernels/ops"
)

func buffer[T ops.Element](as ops.Type, values ...T) ops.Buffer {
	data := ops.AsBytes(values)
	return ops.Buffer{Block: &ops.Block{Host: data}, Len: len(values), Type: as}
}

func floats(values ...float32) ops.Buffer { return buffer(ops.F32, values...) }
func blank(n int) ops.Buffer              { return floats(make([]float32, n)...) }

func TestDeltaNetWorkedByHand(t *testing.T) {
	b, shape := New(ops.F32), ops.DeltaShape{KeyHeads: 1, ValueHeads: 1, KeyDim: 2, ValueDim: 2}
	b.SetPass(&ops.Pass{IDs: make([]int32, 2), Segments: []ops.Segment{{Len: 2, From: 0, To: 1}}})
	op := ops.DeltaNet{
		Out: blank(4), State: floats(1, 0, 0, 2, 0, 0, 0, 0), Shape: shape,
		QKV:   floats(1, 0, .6, .8, 1, 2, .6, .8, 1, 0, 3, -1),
		Gates: floats(float32(math.Log(.5)), .5, float32(math.Log(.8)), .25),
	}
	b.DeltaNet(op)
	assert.InDeltaSlice(t, vector{.71, .36, .8848, .9268}, values(op.Out), 1e-6)
	assert.InDeltaSlice(t, vector{1, 0, 0, 2, 1.176, -.034, .224, 1.184}, values(op.State), 1e-6)

	back := ops.DeltaNetBackward{
		DQKV: blank(12), DGates: blank(4), DState: blank(8), DOut: floats(1, 1, 1, 1),
		State: op.State, QKV: op.QKV, Gates: op.Gates, Shape: shape,
	}
	b.DeltaNetBackward(back)
	assert.InDeltaSlice(t, vector{1.07, 1.76, .96, -.056, .664, .664, 1.142, 1.408, .0432, .0176, .15, .15}, values(back.DQKV), 1e-6)
	assert.InDeltaSlice(t, vector{.5896, 2.5232, 1.5116, .6864}, values(back.DGates), 1e-6)
	assert.InDeltaSlice(t, vector{.4808, .4808, .0544, .0544, 0, 0, 0, 0}, values(back.DState), 1e-6)
}

func TestSampleWorkedByHand(t *testing.T) {
	odds := vector{1, 4, 2, 2, 1} // of ten
	w := ops.Weight{Data: blank(5), Rows: 5, Cols: 1, Format: ops.WeightF32}
	matrix{w.Data, 5}.set(0, 0, mapped(math.Log, odds)...)
	for name, c := range map[string]struct {
		draw  ops.Buffer
		token int
	}{
		"greedy":                {floats(0, 0, 1, .99), 1},
		"first share":           {floats(1, 0, 1, .09), 0},
		"last share":            {floats(1, 0, 1, .91), 4},
		"top-k keeps a tie":     {floats(1, 2, 1, .76), 3},
		"top-k drops the rest":  {floats(1, 2, 1, 0), 1},
		"top-p needs one token": {floats(1, 0, .39, .99), 1},
		"top-p keeps a tie":     {floats(1, 0, .41, .99), 3},
		"top-p follows top-k":   {floats(1, 3, .49, .99), 1},
	} {
		op := ops.Sample{Token: buffer(ops.I32, int32(-1)), LogProb: blank(1), X: floats(1), Draws: c.draw, W: w}
		New(ops.F32).Sample(op)
		assert.EqualValues(t, c.token, ops.Host[int32](op.Token)[0], name)
		assert.InDelta(t, math.Log(odds[c.token]/10), values(op.LogProb)[0], 1e-6, name)
	}
}

func TestAdamWFirstStepMovesByTheRate(t *testing.T) {
	op := ops.AdamW{
		Param: floats(1, 1), M: blank(2), V: blank(2), Grad: floats(6, -8),
		Step: 1, Rate: .1, WeightDecay: .5, Beta1: .9, Beta2: .99, GradScale: .5,
	}
	New(ops.F32).AdamW(op)
	assert.InDeltaSlice(t, vector{.85, 1.05}, values(op.Param), 1e-6)
	assert.InDeltaSlice(t, vector{.3, -.4}, values(op.M), 1e-6)
	assert.InDeltaSlice(t, vector{.09, .16}, values(op.V), 1e-6)
}

// rig holds a pass of n tokens: a parent of two that continues an earlier pass, and its two children.
type rig struct {
	ops.Backend
	*testing.T
	random *rand.Rand
}

const n, poolRows, slots = 7, 10, 3

func newRig(t *testing.T) rig {
	earlier, parent := ops.Span{Row: 7, Len: 3}, ops.Span{Row: 5, Len: 2, Position: 3}
	b := New(ops.F32)
	b.SetPass(&ops.Pass{IDs: make([]int32, n), Segments: []ops.Segment{
		{Start: 0, Len: 2, Position: 3, Spans: []ops.Span{earlier, parent}, From: 0, To: 1},
		{Start: 2, Len: 4, Position: 5, Spans: []ops.Span{earlier, parent, {Row: 0, Len: 4, Position: 5}}, From: 1, To: 2, Level: 1},
		{Start: 6, Len: 1, Position: 5, Spans: []ops.Span{earlier, parent, {Row: 4, Len: 1, Position: 5}}, From: 1, To: ops.NoSlot, Level: 1},
	}})
	return rig{b, t, rand.New(rand.NewPCG(1, 2))}
}

func (r rig) draw(count int) ops.Buffer {
	b := blank(count)
	for i := range count {
		ops.Host[float32](b)[i] = float32(r.random.NormFloat64() / 2)
	}
	return b
}

// pair is a value and its gradient.
type pair struct{ value, gradient ops.Buffer }

func (r rig) input(count int) pair  { return pair{r.draw(count), blank(count)} }
func (r rig) output(count int) pair { return pair{r.draw(count), r.draw(count)} }

func (p pair) first(count int) pair { return pair{p.value.Slice(0, count), p.gradient.Slice(0, count)} }

// verify compares the gradient of every element of the inputs with a central difference.
func (r rig) verify(inputs, outputs []pair, forward, backward func()) {
	var weights []vector
	for _, out := range outputs {
		weights = append(weights, values(out.gradient))
	}
	loss := func() (sum float64) {
		forward()
		for i, out := range outputs {
			sum += dot(weights[i], values(out.value))
		}
		return sum
	}
	forward()
	backward()
	const step = 1.0 / 512 // between the rounding of float32 outputs and the curvature
	for i, in := range inputs {
		x, got := ops.Host[float32](in.value), values(in.gradient)
		want := make(vector, len(x))
		for j, start := range x {
			x[j] = start + step
			above := loss()
			x[j] = start - step
			want[j] = (above - loss()) / (2 * step)
			x[j] = start
		}
		wrong := addScaled(got, -1, want)
		require.Less(r, math.Sqrt(dot(wrong, wrong)/dot(want, want)), 3e-4, "input %d", i)
	}
}

func TestAddNormGradients(t *testing.T) {
	r := newRig(t)
	delta, y, sum, weight := r.input(n*5), r.output(n*5), r.output(n*5), r.draw(5)
	x := pair{r.draw(n * 5), sum.gradient}
	r.verify([]pair{x, delta}, []pair{y, sum}, func() {
		r.AddNorm(ops.AddNorm{Y: y.value, Sum: sum.value, X: x.value, Delta: delta.value, Weight: weight, Eps: .1})
	}, func() {
		r.AddNormBackward(ops.AddNormBackward{DSum: sum.gradient, DDelta: delta.gradient, DY: y.gradient, Sum: sum.value, Weight: weight, Eps: .1})
	})
}

func TestLinearGradients(t *testing.T) {
	r := newRig(t)
	w := ops.Weight{Data: r.draw(7 * 5), Rows: 7, Cols: 5, Format: ops.WeightF32}
	lora := ops.LoRA{In: 5, Parts: []int{3, 4}, Rank: 2, Scale: 1.5}
	lora.Data = blank(r.LoRABytes(lora) / 4)
	x, a, b, y, low, bias := r.input(n*5), r.input(4*5), r.input(7*2), r.output(n*7), blank(n*4), r.draw(7)
	r.verify([]pair{x, a, b}, []pair{y}, func() {
		r.LoadLoRA(lora, a.value, b.value)
		r.Linear(ops.Linear{Y: y.value, Low: low, X: x.value, W: w, Bias: bias, LoRA: lora})
	}, func() {
		r.LinearBackward(ops.LinearBackward{DX: x.gradient, DA: a.gradient, DB: b.gradient, DY: y.gradient, X: x.value, Low: low, W: w, LoRA: lora})
	})
}

func TestSwiGLUGradients(t *testing.T) {
	r := newRig(t)
	x, y := r.input(n*6), r.output(n*3)
	r.verify([]pair{x}, []pair{y}, func() {
		r.SwiGLU(ops.SwiGLU{Y: y.value, GateUp: x.value, Width: 3})
	}, func() {
		r.SwiGLUBackward(ops.SwiGLUBackward{DGateUp: x.gradient, DY: y.gradient, GateUp: x.value, Width: 3})
	})
}

func TestAttentionLayerGradients(t *testing.T) {
	r, s := newRig(t), ops.AttentionShape{Heads: 4, KVHeads: 2, Dim: 6, Gated: true}
	rope := ops.Rope{Freqs: floats(1, .3), QNorm: r.draw(6), KNorm: r.draw(6), Eps: .1, Scale: 1.2}
	proj, keys, vals := r.input(n*s.ProjWidth()), r.input(poolRows*s.KVWidth()), r.input(poolRows*s.KVWidth())
	q, out, y, logSum := r.input(n*s.QWidth()), r.input(n*s.QWidth()), r.output(n*s.QWidth()), blank(n*s.Heads)
	earlier := func(p pair) pair {
		return pair{p.value.Slice(7*s.KVWidth(), 3*s.KVWidth()), p.gradient.Slice(7*s.KVWidth(), 3*s.KVWidth())}
	}
	r.verify([]pair{proj, earlier(keys), earlier(vals)}, []pair{y}, func() {
		r.RopeStore(ops.RopeStore{Q: q.value, Keys: keys.value, Values: vals.value, Proj: proj.value, Rope: rope, Shape: s})
		r.Attention(ops.Attention{Out: out.value, LogSum: logSum, Q: q.value, Keys: keys.value, Values: vals.value, Shape: s})
		r.Gate(ops.Gate{Y: y.value, X: out.value, Proj: proj.value, Shape: s})
	}, func() {
		r.GateBackward(ops.GateBackward{DX: out.gradient, DProj: proj.gradient, DY: y.gradient, X: out.value, Proj: proj.value, Shape: s})
		r.AttentionBackward(ops.AttentionBackward{
			DQ: q.gradient, DKeys: keys.gradient, DValues: vals.gradient, DOut: out.gradient,
			Out: out.value, LogSum: logSum, Q: q.value, Keys: keys.value, Values: vals.value, Shape: s,
		})
		r.RopeStoreBackward(ops.RopeStoreBackward{
			DProj: proj.gradient, DQ: q.gradient, DKeys: keys.gradient, DValues: vals.gradient, Proj: proj.value, Rope: rope, Shape: s,
		})
	})
}

var deltaShape = ops.DeltaShape{KeyHeads: 2, ValueHeads: 4, KeyDim: 3, ValueDim: 2}

func TestConvGradients(t *testing.T) {
	r, s := newRig(t), deltaShape
	weights := ops.ConvWeights{Taps: r.draw(ops.ConvWidth * s.Channels()), Decay: floats(-.1, -1, -2, -.5), DtBias: r.draw(4)}
	proj, history := r.input(n*s.ProjWidth()), r.output(slots*s.HistoryLen())
	qkv, gates := r.output(n*s.Channels()), r.output(n*2*s.ValueHeads)
	r.verify([]pair{proj, history.first(s.HistoryLen())}, []pair{qkv, gates, history}, func() {
		r.Conv(ops.Conv{QKV: qkv.value, Gates: gates.value, History: history.value, Proj: proj.value, Weights: weights, Shape: s})
	}, func() {
		r.ConvBackward(ops.ConvBackward{
			DProj: proj.gradient, DHistory: history.gradient, DQKV: qkv.gradient, DGates: gates.gradient,
			History: history.value, Proj: proj.value, Weights: weights, Shape: s,
		})
	})
}

func TestDeltaNetGradients(t *testing.T) {
	r, s := newRig(t), deltaShape
	qkv, gates := r.input(n*s.Channels()), r.input(n*2*s.ValueHeads)
	out, state := r.output(n*s.ValueWidth()), r.output(slots*s.StateLen())
	r.verify([]pair{qkv, gates, state.first(s.StateLen())}, []pair{out, state}, func() {
		r.DeltaNet(ops.DeltaNet{Out: out.value, State: state.value, QKV: qkv.value, Gates: gates.value, Shape: s})
	}, func() {
		r.DeltaNetBackward(ops.DeltaNetBackward{
			DQKV: qkv.gradient, DGates: gates.gradient, DState: state.gradient, DOut: out.gradient,
			State: state.value, QKV: qkv.value, Gates: gates.value, Shape: s,
		})
	})
}

func TestGatedNormGradients(t *testing.T) {
	r, s := newRig(t), deltaShape
	x, proj, y, weight := r.input(n*s.ValueWidth()), r.input(n*s.ProjWidth()), r.output(n*s.ValueWidth()), r.draw(s.ValueDim)
	r.verify([]pair{x, proj}, []pair{y}, func() {
		r.GatedNorm(ops.GatedNorm{Y: y.value, X: x.value, Proj: proj.value, Weight: weight, Eps: .1, Shape: s})
	}, func() {
		r.GatedNormBackward(ops.GatedNormBackward{
			DX: x.gradient, DProj: proj.gradient, DY: y.gradient, X: x.value, Proj: proj.value, Weight: weight, Eps: .1, Shape: s,
		})
	})
}

func TestHeadGradients(t *testing.T) {
	r := newRig(t)
	x, logProb := r.input(n*4), r.output(3)
	op := ops.Head{
		LogProb: logProb.value, Entropy: blank(3), Grad: blank(3 * 4), X: x.value, Temperature: .7,
		Rows: buffer[int32](ops.I32, 1, 2, 5), Targets: buffer[int32](ops.I32, 0, 8, 3),
		W: ops.Weight{Data: r.draw(9 * 4), Rows: 9, Cols: 4, Format: ops.WeightF32},
	}
	r.verify([]pair{x}, []pair{logProb}, func() { r.Head(op) }, func() {
		r.HeadBackward(ops.HeadBackward{DX: x.gradient, Grad: op.Grad, Rows: op.Rows, Scale: logProb.gradient})
	})
}
