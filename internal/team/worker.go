package rl

import (
	"context"
	"errors"
	"slices"

	"hone/engine"
	"hone/kernels"
	"hone/kernels/ops"
	"hone/lora"
	"hone/model/weights"
	"hone/rollout"
)

// worker is one device's copy of the model. It carries out the trainer's orders, and decides nothing.
type worker struct {
	device     *kernels.Device
	checkpoint *weights.Checkpoint
	adapter    *lora.Adapter // until the engine has it
	env        *Environment  // for GRPO; the workers of a process share one
	engine     *engine.Engine

	link *kernels.Link // nil for a run's only device
	// together runs a collective at the moment when the other devices do.
	together func(context.Context, func(context.Context) error) error
}

// An order is a device's share of some work. Orders and their reports may travel between processes, so their fields are exported.
type order interface {
	carryOut(context.Context, *worker) (report any, err error)
}

func (w *worker) do(ctx context.Context, o order) (any, error) { return o.carryOut(ctx, w) }

// setup is what decides a device's results.
type setup struct {
	Name, Description string
	Rank              string // empty in the trainer's process
	Kernels           string
	PassTokens        int
	Weights           uint32
	LeftOut           []string // lines for the log
}

func (s setup) name() string {
	if s.Rank == "" {
		return s.Name
	}
	return s.Name + " of " + s.Rank
}

func (w *worker) setup() setup {
	return setup{
		Name: w.device.Info().Name, Description: w.device.String(), LeftOut: w.device.LeftOut(),
		Kernels: w.device.Kernels(), PassTokens: w.engine.Plan().PassTokens, Weights: w.engine.Checksum(),
	}
}

// startOrder plans the memory and loads the weights.
type startOrder struct {
	Options   engine.Options
	KeepStart bool
}

func (o startOrder) carryOut(ctx context.Context, w *worker) (_ any, err error) {
	if o.KeepStart {
		o.Options.Frozen = []*lora.Adapter{w.adapter}
	}
	o.Options.Adapter, w.adapter = w.adapter, nil
	if w.engine, err = engine.New(ctx, w.device, w.checkpoint, o.Options); err != nil {
		return nil, err
	}
	return w.setup(), nil
}

// alignOrder takes the first device's kernels and size of pass, where it can.
type alignOrder struct {
	Kernels         string
	LibraryProducts []ops.Product
	PassTokens      int
}

func (o alignOrder) carryOut(_ context.Context, w *worker) (any, error) {
	w.device.Reuse(o.Kernels, o.LibraryProducts)
	if o.PassTokens != w.engine.Plan().PassTokens && w.engine.Fits(o.PassTokens) {
		if err := w.engine.Replan(o.PassTokens); err != nil {
			return nil, err
		}
	}
	return w.setup(), w.device.Sync()
}

// adoptOrder takes the first device's adapter and moments.
type adoptOrder struct{ Updates int }

func (o adoptOrder) carryOut(ctx context.Context, w *worker) (any, error) {
	return nil, w.together(ctx, func(ctx context.Context) error { return w.engine.Adopt(ctx, w.link, o.Updates) })
}

// playOrder samples and scores whole groups.
type playOrder struct {
	Tasks       []rollout.Task
	Temperature float64
}

func (o playOrder) carryOut(ctx context.Context, w *worker) (any, error) {
	if len(o.Tasks) == 0 {
		return nil, nil
	}
	return w.env.Collect(ctx, w.engine, w.engine.Live(), o.Temperature, o.Tasks)
}

type scoreOrder struct {
	Batch     engine.Batch
	Reference bool
}

func (o scoreOrder) carryOut(ctx context.Context, w *worker) (any, error) {
	if !o.Reference {
		return w.engine.Score(ctx, o.Batch, w.engine.Live())
	} else if start := w.engine.Frozen(); len(start) > 0 {
		return w.engine.Score(ctx, o.Batch, start[0])
	}
	return w.engine.Score(ctx, o.Batch, nil)
}

// objective is a loss over the global batch, with one entry for each sequence: either the slope
// that all its tokens have, or its trajectory.
type objective struct {
	Slopes       []float32
	Trajectories []trajectory
	Policy       policyLoss
}

// backwardOrder leaves the gradient of its sequences on the device. With none, that is zero.
type backwardOrder struct {
	Batch     engine.Batch
	Objective objective
}

type backwardReport struct {
	Scores []engine.Scores
	Loss   float64 // the trajectories' part
}

func (o backwardOrder) carryOut(ctx context.Context, w *worker) (_ any, err error) {
	var r backwardReport
	r.Scores, err = w.engine.Backward(ctx, o.Batch, func(i int, s engine.Scores) []float32 {
		if o.Objective.Slopes != nil {
			return slices.Repeat(o.Objective.Slopes[i:i+1], len(s.LogProbs))
		}
		t := o.Objective.Trajectories[i]
		if t.Old == nil {
			t.Old = s.LogProbs
		}
		part, slopes := o.Objective.Policy.evaluate(t, s.LogProbs)
		r.Loss += part
		return slopes
	})
	if err == nil && w.link != nil {
		err = w.device.Sync() // so that no device begins the sum unless all can
	}
	return r, err
}

// sumOrder gives each device the gradient of the global batch.
type sumOrder struct{}

func (sumOrder) carryOut(ctx context.Context, w *worker) (any, error) {
	return nil, w.together(ctx, func(ctx context.Context) error { return w.engine.SumGradient(ctx, w.link) })
}

// updateOrder reports the gradient's norm. Where that is not finite, nothing was changed.
type updateOrder struct{ AdamW engine.AdamW }

func (o updateOrder) carryOut(_ context.Context, w *worker) (any, error) {
	norm, err := w.engine.Update(o.AdamW)
	if errors.Is(err, engine.ErrNonFinite) {
		err = nil
	}
	return norm, err
}
