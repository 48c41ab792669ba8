package engine

import (
	"context"

	"hone/kernels"
	"hone/kernels/ops"
)

// SumGradient replaces the last Backward's gradient with the sum of all the linked engines'.
// The same Update on each then keeps their adapters equal.
func (e *Engine) SumGradient(ctx context.Context, link *kernels.Link) error {
	return link.Sum(ctx, e.grad)
}

// Adopt replaces the training state with that of the first linked engine, which has made that many updates.
func (e *Engine) Adopt(ctx context.Context, link *kernels.Link, updates int) error {
	for _, b := range []ops.Buffer{e.master, e.m, e.v} {
		if err := link.Copy(ctx, b); err != nil {
			return err
		}
	}
	e.turn++
	e.updates = updates
	e.live.Refresh(e.master)
	return e.device.Sync()
}
