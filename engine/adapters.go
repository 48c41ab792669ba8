package engine

import (
	"errors"
	"fmt"
	"slices"

	"hone/kernels/ops"
	"hone/lora"
	"hone/model"
)

// Adapter is a handle on an adapter in an engine's memory. Nil stands for the base model.
type Adapter = model.Adapter

var errClosed = errors.New("engine: it has been closed")

// Live returns the adapter that training changes, or nil if Options gave none.
func (e *Engine) Live() *Adapter { return e.live }

// Frozen returns the adapters of Options.Frozen, in their order.
func (e *Engine) Frozen() []*Adapter { return slices.Clone(e.frozen) }

// LiveValues copies the live adapter to the host, where it can be saved.
func (e *Engine) LiveValues() (_ *lora.Adapter, err error) {
	if e.live == nil {
		return nil, errors.New("engine: there is no live adapter; give one in Options.Adapter")
	} else if err := e.checkHandle(e.live); err != nil {
		return nil, err
	}
	adapter := e.shape
	adapter.Values, err = e.download(e.master)
	return &adapter, err
}

// checkHandle refuses what would read freed memory, or another engine's.
func (e *Engine) checkHandle(a *Adapter) error {
	if !e.resident.Present() {
		return errClosed
	} else if a != nil && a != e.live && !slices.Contains(e.frozen, a) {
		return errors.New("engine: the adapter is another engine's; use this one's Live or Frozen")
	}
	return nil
}

// rank returns that of the widest adapter.
func (e *Engine) rank() int {
	rank := e.shape.Rank
	for _, a := range e.options.Frozen {
		rank = max(rank, a.Rank)
	}
	return rank
}

// shapeOf returns an adapter without its values.
func shapeOf(a *lora.Adapter) lora.Adapter {
	shape := *a
	shape.Values = nil
	return shape
}

func (e *Engine) loadAdapters(live *lora.Adapter, frozen []*lora.Adapter) error {
	for _, a := range append([]*lora.Adapter{live}, frozen...) {
		if a != nil && len(a.Values) != lora.Size(a.Modules, a.Rank) {
			return fmt.Errorf("engine: an adapter of rank %d has %d values, not %d", a.Rank, len(a.Values), lora.Size(a.Modules, a.Rank))
		}
	}
	if live != nil {
		e.live.Refresh(upload(e.device, e.master, live.Values))
	}
	if len(frozen) == 0 {
		return nil
	}
	// One projection's worth, which the margin beside the plan has room for.
	n := e.model.StagingLen(e.rank())
	staging, err := e.device.Alloc(n * ops.F32.Size())
	if err != nil {
		return err
	}
	defer e.release(&staging)
	for i, a := range frozen {
		e.frozen[i].Upload(a.Values, staging.View(0, ops.F32, n))
	}
	return e.device.Sync()
}
