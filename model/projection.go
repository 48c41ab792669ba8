package model

import (
	"hone/kernels"
	"hone/kernels/ops"
	"hone/lora"
)

// projection is the linear layers that read one input, stacked into one weight.
type projection struct {
	index  int // in Model.projections
	weight *ops.Weight
	bias   *ops.Buffer
	parts  []int // the rows of each linear layer
}

func (m *Model) newProjection(prefix string, modules ...string) *projection {
	p := &projection{index: len(m.projections)}
	names := make([]string, len(modules))
	for i, module := range modules {
		names[i] = prefix + module
		p.parts = append(p.parts, m.loader.checkpoint.Shape(names[i] + ".weight")[0])
	}
	p.weight, p.bias = m.loader.matrix(names...), m.loader.bias(names, p.parts)
	m.projections = append(m.projections, p)
	return p
}

func (p *projection) forward(f *frame, y, low, x ops.Buffer) {
	op := ops.Linear{Y: y, X: x, W: *p.weight, Bias: *p.bias}
	if f.Adapter != nil {
		op.LoRA = f.Adapter.factors[p.index].LoRA
		op.Low = f.rows(low, len(p.parts)*op.LoRA.Rank)
	}
	f.Linear(op)
}

func (p *projection) backward(f *frame, dx, dy, low, x ops.Buffer) {
	factors := &f.Adapter.factors[p.index]
	da, db := factors.within(f.Grad)
	f.LinearBackward(ops.LinearBackward{
		DX: dx, DA: da, DB: db, DY: dy, X: x, Low: f.rows(low, len(p.parts)*factors.Rank), W: *p.weight, LoRA: factors.LoRA,
	})
}

// Adapter is the working copy of a LoRA adapter, in the layout that the device computes with.
type Adapter struct {
	device  *kernels.Device
	factors []factors // one for each projection
}

// factors are one projection's A and B, and their place among the master weights.
type factors struct {
	ops.LoRA
	a, b, out int
}

func (f *factors) within(master ops.Buffer) (a, b ops.Buffer) {
	return master.Slice(f.a, len(f.Parts)*f.Rank*f.In), master.Slice(f.b, f.out*f.Rank)
}

// NewAdapter lays out an adapter for every projection. Refresh gives it its values.
func (m *Model) NewAdapter(arena *kernels.Arena, rank int, scale float32) *Adapter {
	adapter := &Adapter{device: m.device}
	a, b := lora.Offsets(m.loader.checkpoint.Modules(), rank)
	module := 0
	for _, p := range m.projections {
		l := ops.LoRA{In: p.weight.Cols, Parts: p.parts, Rank: rank, Scale: scale}
		l.Data = arena.Take(ops.Byte, m.device.LoRABytes(l))
		adapter.factors = append(adapter.factors, factors{LoRA: l, a: a[module], b: b[module], out: p.weight.Rows})
		module += len(p.parts)
	}
	return adapter
}

// Refresh copies in master weights, which are laid out as lora.Adapter.Values.
func (a *Adapter) Refresh(master ops.Buffer) {
	for i := range a.factors {
		masterA, masterB := a.factors[i].within(master)
		a.device.LoadLoRA(a.factors[i].LoRA, masterA, masterB)
	}
}
