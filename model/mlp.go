package model

import "hone/kernels/ops"

// mlp is a layer's second half. It is in two parts, since recomputation needs only the first.
type mlp interface {
	// expand turns the normalised stream into what backward needs, in k.
	expand(f *frame, k *layerSpace, normed ops.Buffer)
	// contract turns that into the block's output.
	contract(f *frame, k *layerSpace, output ops.Buffer)
	// backward replaces the gradient of the output, in dOutput, with that of normed.
	backward(f *frame, k *layerSpace, dOutput, normed ops.Buffer)

	// widths returns the widths of saved.expanded and of the activations that contract reads.
	widths() (expanded, hidden int)
}

// swiGLU is the dense MLP: down(silu(gate x) * up x).
type swiGLU struct{ gateUp, down *projection }

func (m *Model) newSwiGLU(prefix string) *swiGLU {
	return &swiGLU{gateUp: m.newProjection(prefix, "gate_proj", "up_proj"), down: m.newProjection(prefix, "down_proj")}
}

func (m *swiGLU) widths() (expanded, hidden int) { return m.gateUp.weight.Rows, m.down.weight.Cols }

func (m *swiGLU) expand(f *frame, k *layerSpace, normed ops.Buffer) {
	m.gateUp.forward(f, f.rows(k.expanded, m.gateUp.weight.Rows), k.expandLow, normed)
}

func (m *swiGLU) activate(f *frame, k *layerSpace) ops.Buffer {
	width := m.down.weight.Cols
	hidden := f.rows(f.Workspace.hidden, width)
	f.SwiGLU(ops.SwiGLU{Y: hidden, GateUp: f.rows(k.expanded, 2*width), Width: width})
	return hidden
}

func (m *swiGLU) contract(f *frame, k *layerSpace, output ops.Buffer) {
	m.down.forward(f, output, k.contractLow, m.activate(f, k))
}

func (m *swiGLU) backward(f *frame, k *layerSpace, dOutput, normed ops.Buffer) {
	width := m.down.weight.Cols
	dHidden, dGateUp := f.rows(f.Workspace.dNarrow, width), f.rows(f.Workspace.dWide, 2*width)
	m.down.backward(f, dHidden, dOutput, k.contractLow, m.activate(f, k))
	f.SwiGLUBackward(ops.SwiGLUBackward{DGateUp: dGateUp, DY: dHidden, GateUp: f.rows(k.expanded, 2*width), Width: width})
	m.gateUp.backward(f, dOutput, dGateUp, k.expandLow, normed)
}
