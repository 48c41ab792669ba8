package kernels

import (
	"context"
	"sync"

	"hone/kernels/ops"
)

// hostChunk is the float32s of each device that the host holds at once.
const hostChunk = 1 << 20

// hostGroup sums the buffers of one process's devices in the host's memory.
type hostGroup struct {
	parts [][]float32 // by rank
	total []float32

	mu      sync.Mutex
	waiting int
	release chan struct{}
}

func newHostGroup(count int) *hostGroup {
	g := &hostGroup{total: make([]float32, hostChunk), release: make(chan struct{})}
	for range count {
		g.parts = append(g.parts, make([]float32, hostChunk))
	}
	return g
}

// sum gives every device the sum of the first terms devices' buffers, added in order. Each adds one stripe of a chunk.
func (g *hostGroup) sum(ctx context.Context, d *Device, rank int, b ops.Buffer, terms int) error {
	for start := 0; start < b.Len; start += hostChunk {
		chunk := b.Slice(start, min(hostChunk, b.Len-start))
		if rank < terms {
			if err := d.Download(ops.AsBytes(g.parts[rank][:chunk.Len]), chunk); err != nil {
				return err
			}
		}
		if err := g.meet(ctx); err != nil {
			return err
		}
		from, to := chunk.Len*rank/len(g.parts), chunk.Len*(rank+1)/len(g.parts)
		stripe := g.total[from:to]
		copy(stripe, g.parts[0][from:to])
		for _, part := range g.parts[1:terms] {
			for i, x := range part[from:to] {
				stripe[i] += x
			}
		}
		if err := g.meet(ctx); err != nil {
			return err
		}
		d.Upload(chunk, ops.AsBytes(g.total[:chunk.Len]))
	}
	return d.Sync()
}

// meet waits until every device has called it.
func (g *hostGroup) meet(ctx context.Context) error {
	g.mu.Lock()
	release := g.release
	if g.waiting++; g.waiting == len(g.parts) {
		close(release)
		g.waiting, g.release = 0, make(chan struct{})
	}
	g.mu.Unlock()
	select {
	case <-release:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
