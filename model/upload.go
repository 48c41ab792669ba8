package model

import (
	"hone/kernels/ops"
)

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
