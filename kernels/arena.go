package kernels

import "hone/kernels/ops"

// Arena cuts buffers out of one allocation. The zero Arena has no memory and
// only counts, so that the code that lays memory out also plans it.
type Arena struct {
	memory ops.Buffer
	used   int
}

// NewArena returns an empty arena over memory.
func NewArena(memory ops.Buffer) *Arena { return &Arena{memory: memory} }

// Measure returns the bytes that layout takes from an arena.
func Measure(layout func(*Arena)) int {
	var a Arena
	layout(&a)
	return a.used
}

// Take returns the next n elements.
func (a *Arena) Take(t ops.Type, n int) ops.Buffer {
	offset := a.used
	a.used += (n*t.Size() + ops.Alignment - 1) / ops.Alignment * ops.Alignment
	if !a.memory.Present() || n == 0 {
		return ops.Buffer{}
	}
	return a.memory.View(offset, t, n)
}
