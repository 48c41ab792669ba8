package model

import (
	"hone/kernels"
	"hone/kernels/ops"
	"hone/lora"
)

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

// StagingLen returns the float32 values that Adapter.Upload needs room for, at that rank.
func (m *Model) StagingLen(rank int) (n int) {
	for _, p := range m.projections {
		n = max(n, rank*(len(p.parts)*p.weight.Cols+p.weight.Rows))
	}
	return n
}

// Upload is Refresh from the host. It goes one projection at a time, so the device never holds all the master weights.
func (a *Adapter) Upload(values []float32, staging ops.Buffer) {
	for _, f := range a.factors {
		staged := factors{LoRA: f.LoRA, b: len(f.Parts) * f.Rank * f.In, out: f.out}
		stagedA, stagedB := staged.within(staging)
		a.device.Upload(stagedA, ops.AsBytes(values[f.a:][:stagedA.Len]))
		a.device.Upload(stagedB, ops.AsBytes(values[f.b:][:stagedB.Len]))
		a.device.LoadLoRA(f.LoRA, stagedA, stagedB)
	}
}
