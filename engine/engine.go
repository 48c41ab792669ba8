// Package engine runs batches on a device: it plans the memory, samples, scores,
// computes gradients and updates the adapter, all on one copy of the weights.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"hone/kernels"
	"hone/kernels/ops"
	"hone/lora"
	"hone/model"
	"hone/model/weights"
)

// Policy names the adapter that a sequence runs under.
type Policy int

// The policies. Live and Frozen are the base model unless Options gives them an adapter.
const (
	Live Policy = iota
	Frozen
	Base
	policies
)

// Options says what an engine will be asked to do, so that it can plan its memory.
type Options struct {
	Adapter *lora.Adapter // the live adapter's starting values, or nil
	Train   bool          // Backward and Update will be called; needs Adapter
	// Freeze keeps the adapter's starting values as the Frozen policy.
	Freeze bool

	Context     int // tokens in the longest sequence, sampled ones included
	NewTokens   int // tokens in the longest sample, or 0 for Context
	BatchTokens int // tokens in the largest batch, or 0 if unknown
	Lanes       int // sequences worth sampling at once, or 0 for no sampling
	// BatchSequences counts the sequences in the largest batch, or is 0 if unknown. A batch
	// beyond this or BatchTokens still runs, but may share less and take more passes.
	BatchSequences int

	// ChatTokens is the cache to reserve for OpenChat, or less where memory is short. Its adapters may have ChatRank, or the live one's.
	ChatTokens, ChatRank int

	MemoryLimit int // bytes, or 0 for what the device has free
	PassTokens  int // tokens in a pass, or 0 to have it planned

	OwnKernels bool // training uses no cuBLAS, even where that is faster
}

// Engine is a model on a device. One goroutine at a time may use it.
type Engine struct {
	device  *kernels.Device
	model   *model.Model
	config  weights.Config
	options Options
	budget  int
	plan    Plan
	// minSaving is the fewest tokens that justify a shared segment and its state.
	minSaving int

	resident           ops.Buffer   // weights, adapters and optimizer
	shape              lora.Adapter // the live adapter, without values
	adapters           [policies]*model.Adapter
	master, grad, m, v ops.Buffer
	squares            ops.Buffer
	updates            int

	// Batches and sampling take turns in the arena. Whatever ends a sampler's
	// turn, or changes the adapter under it, advances turn.
	arena       ops.Buffer
	batchSpace  batchSpace
	sampleSpace sampleSpace
	turn        int

	chatSpace chatSpace // at the arena's end, where it takes no turns
	chat      *Chat     // nil unless it is open
}

// Context returns the tokens in the longest sequence that the engine was planned for.
func (e *Engine) Context() int { return e.options.Context }

// New plans the memory, and only then loads the weights. The device and the
// checkpoint stay the caller's to close.
func New(ctx context.Context, device *kernels.Device, checkpoint *weights.Checkpoint, o Options) (*Engine, error) {
	e, err := describe(device, checkpoint, o)
	if err != nil {
		return nil, err
	}
	if err = e.tune(); err != nil {
		return nil, err
	}
	if e.budget, err = e.findBudget(); err != nil {
		return nil, err
	}
	if err = e.Replan(o.PassTokens); err == nil {
		err = e.load(ctx, o.Adapter)
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Check returns the error that New would give for want of memory. It takes none, and reads no weight.
func Check(device *kernels.Device, checkpoint *weights.Checkpoint, o Options) error {
	e, err := describe(device, checkpoint, o)
	if err != nil {
		return err
	}
	if e.budget, err = e.findBudget(); err == nil {
		_, err = e.choosePlan(o.PassTokens)
	}
	return err
}

// describe returns an engine that has no memory yet.
func describe(device *kernels.Device, checkpoint *weights.Checkpoint, o Options) (*Engine, error) {
	if o.Adapter == nil && (o.Train || o.Freeze) {
		return nil, errors.New("engine: Train and Freeze need an adapter")
	}
	e := &Engine{device: device, model: model.New(device, checkpoint), config: checkpoint.Config, options: o, minSaving: 16}
	e.options.Adapter = nil // the values need not outlive their upload
	if o.Adapter != nil {
		e.shape = *o.Adapter
		e.shape.Values = nil
	}
	return e, nil
}

// tune has the device choose its ways to multiply, before the plan takes its memory.
func (e *Engine) tune() error {
	o := e.options
	return e.device.Tune(ops.Workload{
		Tokens: cmp.Or(o.PassTokens, e.passSizes(gpuAppetite)[0]), Projections: e.model.Projections(), Rank: e.shape.Rank,
		Hidden: e.config.Hidden, Vocab: e.config.Vocab, Backward: o.Train, Libraries: o.Train && !o.OwnKernels,
	})
}

// layResident lays out what lasts as long as the engine.
func (e *Engine) layResident(a *kernels.Arena) {
	e.model.Place(a)
	if e.shape.Rank == 0 {
		return
	}
	size := lora.Size(e.shape.Modules, e.shape.Rank)
	e.master = a.Take(ops.F32, size)
	e.adapters[Live] = e.model.NewAdapter(a, e.shape.Rank, e.shape.Scale())
	if e.options.Freeze {
		e.adapters[Frozen] = e.model.NewAdapter(a, e.shape.Rank, e.shape.Scale())
	}
	if e.options.Train {
		e.grad, e.m, e.v = a.Take(ops.F32, size), a.Take(ops.F32, size), a.Take(ops.F32, size)
		e.squares = a.Take(ops.F32, 1)
	}
}

func (e *Engine) load(ctx context.Context, adapter *lora.Adapter) error {
	var err error
	if e.resident, err = e.device.Alloc(e.plan.residentBytes); err != nil {
		return err
	}
	e.layResident(kernels.NewArena(e.resident))
	if adapter != nil {
		upload(e.device, e.master, adapter.Values)
		for _, a := range e.adapters {
			if a != nil {
				a.Refresh(e.master)
			}
		}
	}
	if e.options.Train {
		e.device.Zero(e.m)
		e.device.Zero(e.v)
	}
	return e.model.Load(ctx)
}

// Checksum identifies the base weights.
func (e *Engine) Checksum() uint32 { return e.model.Checksum() }

// Close frees the engine's memory.
func (e *Engine) Close() {
	e.release(&e.arena)
	e.release(&e.resident)
}

func (e *Engine) release(b *ops.Buffer) {
	if b.Present() {
		e.device.Free(*b)
	}
	*b = ops.Buffer{}
}

// checkIDs refuses what would read outside the embedding or the planned cache.
func (e *Engine) checkIDs(ids []int32, toSample int) error {
	return e.checkIDsWithin(e.options.Context, ids, toSample)
}

func (e *Engine) checkIDsWithin(context int, ids []int32, toSample int) error {
	if len(ids) == 0 || len(ids)+toSample > context {
		return fmt.Errorf("engine: a sequence of %d tokens, and %d to sample, is outside the planned 1 to %d", len(ids), toSample, context)
	}
	for _, id := range ids {
		if id < 0 || int(id) >= e.config.Vocab {
			return fmt.Errorf("engine: token id %d is outside the model's 0 to %d", id, e.config.Vocab-1)
		}
	}
	return nil
}
