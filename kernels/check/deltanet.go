package check

import (
	"math"
	"math/rand/v2"
	"slices"

	"hone/kernels/ops"
)

func delta(keyHeads, valueHeads, keyDim, valueDim int) ops.DeltaShape {
	return ops.DeltaShape{KeyHeads: keyHeads, ValueHeads: valueHeads, KeyDim: keyDim, ValueDim: valueDim}
}

func channelParts(s ops.DeltaShape) []part {
	return []part{{"q", s.KeyWidth()}, {"k", s.KeyWidth()}, {"v", s.ValueWidth()}}
}

func gateParts(s ops.DeltaShape) []part { return []part{{"g", s.ValueHeads}, {"beta", s.ValueHeads}} }

type conv struct {
	shape   ops.DeltaShape
	extreme bool
}

func (conv) name() string { return "Conv" }

func (c conv) run(t *trial) {
	s := c.shape
	t.begin(ops.Limits{Delta: s})
	op := ops.Conv{
		QKV:     t.output("QKV", act, t.rows, s.Channels()).splitColumns(channelParts(s)...),
		Gates:   t.output("Gates", f32, t.rows, 2*s.ValueHeads).splitColumns(gateParts(s)...),
		History: t.carried("History", s.HistoryLen(), t.rounded(normal(1.5))).Buffer,
		Proj:    t.input("Proj", act, t.rows, s.ProjWidth(), spikedIf(c.extreme)),
		Weights: ops.ConvWeights{
			Taps:   t.vector("Taps", ops.ConvWidth*s.Channels(), normal(0.4)),
			Decay:  t.vector("Decay", s.ValueHeads, logUniform(-0.02, -16)),
			DtBias: t.vector("DtBias", s.ValueHeads, around(-2, 2)),
		},
		Shape: s,
	}
	t.Conv(op)
	if t.backward {
		parts := append(channelParts(s), part{"z", s.ValueWidth()}, part{"a", s.ValueHeads}, part{"b", s.ValueHeads})
		t.ConvBackward(ops.ConvBackward{
			DProj:    t.output("DProj", act, t.rows, s.ProjWidth()).splitColumns(parts...),
			DHistory: t.sum("DHistory", f32, t.slots, s.HistoryLen(), normal(0.05)).Buffer,
			DQKV:     t.input("DQKV", act, t.rows, s.Channels(), normal(1)),
			DGates:   t.input("DGates", f32, t.rows, 2*s.ValueHeads, normal(1)),
			History:  op.History, Proj: op.Proj, Weights: op.Weights, Shape: s,
		})
	}
}

type deltaNet struct {
	shape ops.DeltaShape
	// wipes has some tokens erase the state, so that a chunk's total decay underflows.
	wipes, noDecay bool
	// repeatedKeys draws every key from three, which makes a chunk's triangular system stiff.
	repeatedKeys bool
}

func (deltaNet) name() string { return "DeltaNet" }

// qkv draws a row as Conv would leave it.
func (c deltaNet) qkv(random *rand.Rand, row []float32) {
	s := c.shape
	silu := drawn(func(r *rand.Rand) float64 {
		x := r.NormFloat64()
		return x / (1 + math.Exp(-x))
	})
	silu(random, row)
	if c.repeatedKeys {
		silu(rand.New(rand.NewPCG(random.Uint64N(3), 3)), row[s.KeyWidth():2*s.KeyWidth()])
	}
	for h, head := range slices.Collect(slices.Chunk(row[:2*s.KeyWidth()], s.KeyDim)) {
		squares := 1e-6
		for _, x := range head {
			squares += float64(x) * float64(x)
		}
		if h < s.KeyHeads {
			squares *= float64(s.KeyDim)
		}
		for i := range head {
			head[i] /= float32(math.Sqrt(squares))
		}
	}
}

// gates draws a row of g and beta. Heads take turns to remember for hundreds of tokens, tens, or a few.
func (c deltaNet) gates(random *rand.Rand, row []float32) {
	for h := range c.shape.ValueHeads {
		g := -[]float64{0.005, 0.05, 0.5}[h%3] * random.ExpFloat64()
		switch {
		case c.noDecay:
			g = 0
		case c.wipes && random.IntN(12) == 0:
			g = -20 - 40*random.Float64()
		}
		row[h], row[c.shape.ValueHeads+h] = float32(g), float32(1/(1+math.Exp(-2*random.NormFloat64())))
	}
}

func (c deltaNet) run(t *trial) {
	s := c.shape
	if t.backward || c.wipes {
		t.allow(1e-4) // in the chunked form, decays and their gradients are differences of long sums
	}
	t.begin(ops.Limits{Delta: s})
	op := ops.DeltaNet{
		Out:   t.output("Out", act, t.rows, s.ValueWidth()).Buffer,
		State: t.carried("State", s.StateLen(), fanIn(1, s.KeyDim)).Buffer,
		QKV:   t.input("QKV", act, t.rows, s.Channels(), c.qkv),
		Gates: t.input("Gates", f32, t.rows, 2*s.ValueHeads, c.gates),
		Shape: s,
	}
	t.DeltaNet(op)
	if t.backward {
		t.DeltaNetBackward(ops.DeltaNetBackward{
			DQKV:   t.output("DQKV", act, t.rows, s.Channels()).splitColumns(channelParts(s)...),
			DGates: t.output("DGates", f32, t.rows, 2*s.ValueHeads).splitColumns(gateParts(s)...),
			DState: t.sum("DState", f32, t.slots, s.StateLen(), normal(2/float64(s.KeyDim))).Buffer,
			DOut:   t.input("DOut", act, t.rows, s.ValueWidth(), normal(1)),
			State:  op.State, QKV: op.QKV, Gates: op.Gates, Shape: s,
		})
	}
}

type gatedNorm struct {
	shape            ops.DeltaShape
	inPlace, extreme bool
}

func (gatedNorm) name() string { return "GatedNorm" }

func (c gatedNorm) run(t *trial) {
	s := c.shape
	t.begin(ops.Limits{Delta: s})
	op := ops.GatedNorm{
		Y:      t.output("Y", act, t.rows, s.ValueWidth()).Buffer,
		X:      t.input("X", act, t.rows, s.ValueWidth(), anyScale),
		Proj:   t.input("Proj", act, t.rows, s.ProjWidth(), spikedIf(c.extreme)),
		Weight: t.vector("Weight", s.ValueDim, around(1, 0.3)),
		Eps:    eps, Shape: s,
	}
	t.GatedNorm(op)
	if t.backward {
		dy, dx := t.gradients("DX", s.ValueWidth(), c.inPlace)
		t.GatedNormBackward(ops.GatedNormBackward{
			DX: dx, DProj: t.output("DProj", act, t.rows, s.ProjWidth()).Buffer,
			DY: dy, X: op.X, Proj: op.Proj, Weight: op.Weight, Eps: eps, Shape: s,
		})
	}
}
