package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"hone/kernels/ops"
	"hone/lora"
)

// ErrNonFinite means that the gradient held NaN or infinity, and that nothing was changed.
var ErrNonFinite = errors.New("the gradient is not finite")

// AdamW holds the settings of one update.
type AdamW struct {
	Rate, WeightDecay float64
	// Their defaults are 0.9, 0.999 and 1e-8. Once Eps is set, a beta of 0 means 0.
	Beta1, Beta2, Eps float64
	// MaxNorm bounds the gradient's global norm. 0 turns clipping off.
	MaxNorm float64
}

// Update applies the last Backward's gradient to the live adapter, and returns
// that gradient's norm before clipping.
func (e *Engine) Update(o AdamW) (float64, error) {
	if o.Eps == 0 {
		o.Beta1, o.Beta2, o.Eps = cmp.Or(o.Beta1, 0.9), cmp.Or(o.Beta2, 0.999), 1e-8
	}
	switch {
	case !e.resident.Present():
		return 0, errClosed
	case !e.hasGradient:
		return 0, errors.New("engine: each Update needs a Backward that succeeded")
	case !(o.Rate >= 0 && o.WeightDecay >= 0 && o.Eps > 0 && min(o.Beta1, o.Beta2) >= 0 && max(o.Beta1, o.Beta2) < 1):
		return 0, errors.New("engine: AdamW needs a Rate and a WeightDecay of at least 0, an Eps above 0, and betas from 0 to below 1")
	}
	e.hasGradient = false
	e.device.SumSquares(ops.SumSquares{Out: e.squares, X: e.grad})
	squares := make([]float32, 1)
	if err := e.device.Download(ops.AsBytes(squares), e.squares); err != nil {
		return 0, err
	}
	norm := math.Sqrt(float64(squares[0]))
	if math.IsNaN(norm) || math.IsInf(norm, 0) {
		return norm, ErrNonFinite
	}
	scale := 1.0
	if o.MaxNorm > 0 {
		scale = min(1, o.MaxNorm/(norm+1e-6))
	}
	e.turn++
	e.updates++
	e.device.AdamW(ops.AdamW{
		Param: e.master, M: e.m, V: e.v, Grad: e.grad, Step: e.updates, GradScale: scale,
		Rate: o.Rate, WeightDecay: o.WeightDecay, Beta1: o.Beta1, Beta2: o.Beta2, Eps: o.Eps,
	})
	e.live.Refresh(e.master)
	return norm, e.device.Sync()
}

// State is all that training changes.
type State struct {
	Adapter *lora.Adapter
	M, V    []float32 // Adam's moments
	Updates int
}

// AdapterSize returns the number of values that training changes.
func (e *Engine) AdapterSize() int { return e.master.Len }

// State copies the training state to the host.
func (e *Engine) State() (State, error) {
	s := State{Updates: e.updates}
	var errs [3]error
	s.Adapter, errs[0] = e.LiveValues()
	s.M, errs[1] = e.download(e.m)
	s.V, errs[2] = e.download(e.v)
	return s, cmp.Or(errs[:]...) // a device that has failed repeats itself
}

// Restore replaces the training state.
func (e *Engine) Restore(s State) error {
	if n := e.master.Len; len(s.Adapter.Values) != n || len(s.M) != n || len(s.V) != n {
		return fmt.Errorf("engine: the state holds %d adapter values, not %d", len(s.Adapter.Values), n)
	}
	e.turn++
	e.updates = s.Updates
	upload(e.device, e.m, s.M)
	upload(e.device, e.v, s.V)
	e.live.Refresh(upload(e.device, e.master, s.Adapter.Values))
	return e.device.Sync()
}

func (e *Engine) download(b ops.Buffer) ([]float32, error) {
	values := make([]float32, b.Len)
	return values, e.device.Download(ops.AsBytes(values), b)
}
