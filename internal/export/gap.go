package export

import (
	"context"
	"math"

	"hone/engine"
	"hone/kernels"
	"hone/lora"
	"hone/model/token"
	"hone/model/weights"
)

// tolerableShare is how far from the adapter a faithful copy may lie, as a share of the adapter's effect.
const tolerableShare = 1.0 / 3

// Gap holds mean absolute differences in log-probability.
type Gap struct {
	Tokens int `json:"tokens"`
	// Adapter and Base are the distances from the base model with and without the adapter.
	Adapter float64 `json:"from_adapter"`
	Base    float64 `json:"from_base"`
	// Effect is the distance between those two.
	Effect float64 `json:"adapter_effect"`
}

func gapOf(got, adapted, base []float64) Gap {
	distance := func(a, b []float64) (mean float64) {
		for i := range a {
			mean += math.Abs(a[i]-b[i]) / float64(len(a))
		}
		return mean
	}
	return Gap{Tokens: len(got), Adapter: distance(got, adapted), Base: distance(got, base), Effect: distance(adapted, base)}
}

// logProbs scores the trained tokens with the adapter, which may be nil, and then without it.
// It works in float32, so that our own rounding is not blamed on others, unless only the run's precision fits.
func (s *Source) logProbs(ctx context.Context, model *weights.Checkpoint, adapter *lora.Adapter, sequences []token.Sequence) (with, without []float64, err error) {
	o := engine.Options{Adapter: adapter}
	for _, sequence := range sequences {
		o.Context = max(o.Context, len(sequence.IDs))
	}
	attempt := func(precision string) error {
		device, err := kernels.Open(s.device, precision)
		if err != nil {
			return err
		}
		defer func() { _ = device.Close() }() // any failure has surfaced in a score
		e, err := engine.New(ctx, device, model, o)
		if err != nil {
			return err
		}
		defer e.Close()
		if with, err = flatScores(ctx, e, e.Live(), sequences); err == nil && adapter != nil {
			without, err = flatScores(ctx, e, nil, sequences)
		}
		return err
	}
	if err = attempt("f32"); err != nil && ctx.Err() == nil && s.config.Precision != "f32" {
		err = attempt(s.config.Precision)
	}
	return with, without, err
}

func flatScores(ctx context.Context, e *engine.Engine, adapter *engine.Adapter, sequences []token.Sequence) (all []float64, err error) {
	scores, err := e.Score(ctx, engine.Batch{Sequences: sequences}, adapter)
	for _, s := range scores {
		for _, logProb := range s.LogProbs {
			if all = append(all, float64(logProb)); math.IsNaN(float64(logProb)) || math.IsInf(float64(logProb), 0) {
				return nil, engine.ErrBrokenModel
			}
		}
	}
	return all, err
}
