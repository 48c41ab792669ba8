package rl

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"

	"hone/engine"
	"hone/internal/config"
	"hone/internal/data"
	"hone/model/chat"
	"hone/model/token"
)

// dpo raises the odds of each pair's chosen reply over its rejected one, relative to the policy at step 0.
type dpo struct {
	train, eval []pair
	batchSize   int
	beta        float64
	format      *chat.Format
	// evalReference holds the reference's scores of the first eval pairs, which never change.
	evalReference []pairScore
}

// pair holds the sequences of the chosen reply, then those of the rejected one.
type pair [2][]token.Sequence

// pairScore is the log-probability of each reply of a pair.
type pairScore [2]float64

func (b *base) renderPair(format *chat.Format, row data.Pair, limit int) (p pair, err error) {
	if p, err = format.Pair(row.Chosen, row.Rejected); err != nil {
		return p, err
	}
	for side := range p {
		if err := b.checkTrainable(p[side], limit); err != nil {
			return p, err
		}
	}
	return p, nil
}

func newDPO(ctx context.Context, b *base, format *chat.Format, c config.Config) (method, error) {
	format, limit := b.rulesFor(format, c)
	if err := format.CheckEnding(); err != nil {
		return nil, err
	}
	render := func(row data.Pair) (pair, error) { return b.renderPair(format, row, limit) }
	train, eval, err := preflight(ctx, c.Data, render, func(path string, accept func(data.Pair) error) ([]data.Pair, error) {
		return data.ReadPairs(path, c.Data.PairOptions(accept))
	})
	if err != nil {
		return nil, err
	}
	d := &dpo{train: train, eval: evalRows(eval, c.Eval.MaxRows), batchSize: c.Train.GlobalBatchSize, beta: c.Train.Beta, format: format}
	return d, nil
}

func (d *dpo) rows() (train, eval int) { return len(d.train), len(d.eval) }

func (d *dpo) close() {}

func joinPairs(pairs []pair) (rows [][]token.Sequence) {
	for _, p := range pairs {
		rows = append(rows, slices.Concat(p[0], p[1]))
	}
	return rows
}

// asRows is the pairs as SFT rows of the same cost.
func (d *dpo) asRows() *sft {
	return &sft{train: joinPairs(d.train), eval: joinPairs(d.eval), batchSize: d.batchSize, format: d.format}
}

func (d *dpo) needs() engine.Options {
	return d.asRows().needs()
}

// pairBatch is pairs as the engines take them. They find each shared prompt by themselves.
type pairBatch struct {
	splitBatch
	team   *team
	places []struct{ pair, side int } // of each sequence
}

func newPairBatch(t *team, pairs []pair) pairBatch {
	b := pairBatch{splitBatch: t.splitRows(joinPairs(pairs)), team: t}
	for i, p := range pairs {
		for side, sequences := range p {
			for range sequences {
				b.places = append(b.places, struct{ pair, side int }{i, side})
			}
		}
	}
	return b
}

func (b pairBatch) score(ctx context.Context, reference bool) ([]pairScore, error) {
	scores, err := b.team.score(ctx, b.splitBatch, reference)
	sums := make([]pairScore, len(b.owners))
	for i, s := range scores {
		for _, logProb := range s.LogProbs {
			sums[b.places[i].pair][b.places[i].side] += float64(logProb)
		}
	}
	return sums, err
}

// preference returns the means over pairs of the loss and the implicit rewards, and
// the loss's derivative in each chosen log-probability. That in a rejected one is its opposite.
func preference(beta float64, live, reference []pairScore) (scalars map[string]float64, slopes []float64) {
	var loss, chosenSum, rejectedSum, right float64
	n := float64(len(live))
	for i := range live {
		chosen, rejected := beta*(live[i][0]-reference[i][0]), beta*(live[i][1]-reference[i][1])
		z := chosen - rejected
		loss += max(-z, 0) + math.Log1p(math.Exp(-math.Abs(z))) // ln(1 + exp(-z)), without overflow
		chosenSum, rejectedSum, right = chosenSum+chosen, rejectedSum+rejected, right+indicator(z > 0)
		slopes = append(slopes, -beta/(1+math.Exp(z))/n)
	}
	return map[string]float64{
		"loss": loss / n, "accuracy": right / n, "margin": (chosenSum - rejectedSum) / n, "chosen_reward": chosenSum / n, "rejected_reward": rejectedSum / n,
	}, slopes
}

// backward leaves the gradient of the pairs' loss in the engines. A reply's slope depends
// on its sibling, which may lie in a later pass, so both are scored first.
func (d *dpo) backward(ctx context.Context, b pairBatch) (map[string]float64, error) {
	reference, err := b.score(ctx, true)
	if err != nil {
		return nil, err
	}
	live, err := b.score(ctx, false)
	if err != nil {
		return nil, err
	}
	scalars, slopes := preference(d.beta, live, reference)
	o := objective{Slopes: make([]float32, len(b.places))}
	for i, place := range b.places {
		if o.Slopes[i] = float32(slopes[place.pair]); place.side == 1 {
			o.Slopes[i] = -o.Slopes[i]
		}
	}
	_, _, err = b.team.backward(ctx, b.splitBatch, o)
	return scalars, err
}

func (d *dpo) step(ctx context.Context, t *trainer, batch []int) (outcome, error) {
	t.report("training", false)
	b := newPairBatch(&t.team, take(d.train, batch))
	scalars, err := d.backward(ctx, b)
	if err != nil {
		return outcome{}, err
	}
	return outcome{scalars: scalars, tokens: b.tokens()}, t.update(scalars["loss"])
}

func (d *dpo) evaluate(ctx context.Context, t *trainer) (outcome, error) {
	var live []pairScore
	for pairs := range slices.Chunk(d.eval, evalBatchRows) {
		b := newPairBatch(&t.team, pairs)
		if len(d.evalReference) == len(live) {
			reference, err := b.score(ctx, true)
			if err != nil {
				return outcome{}, err
			}
			d.evalReference = append(d.evalReference, reference...)
		}
		scores, err := b.score(ctx, false)
		if err != nil {
			return outcome{}, err
		}
		live = append(live, scores...)
	}
	scalars, _ := preference(d.beta, live, d.evalReference)
	return outcome{scalars: scalars}, nil
}

func (d *dpo) screen(ctx context.Context, j *Job, v *Validation) error {
	same := 0
	for _, p := range d.train {
		if reflect.DeepEqual(p[0], p[1]) {
			same++
		}
	}
	if same == len(d.train) {
		return errors.New("chosen and rejected are the same in every pair, so there is nothing to learn")
	} else if same > 0 {
		v.warnf("chosen and rejected are the same in %d of %d pairs, which teach nothing; remove them", same, len(d.train))
	}
	return d.asRows().screen(ctx, j, v)
}

// validate shows each pair as one row, chosen first.
func (d *dpo) validate(ctx context.Context, j *Job, o ValidateOptions, v *Validation) error {
	if err := d.screen(ctx, j, v); err != nil {
		return err
	}
	var tried Validation
	if err := d.asRows().validate(ctx, j, o, &tried); err != nil {
		return err
	}
	v.Rows, v.Estimate = tried.Rows, tried.Estimate
	// The two scoring passes together cost about as much again.
	v.Estimate.LowSeconds, v.Estimate.HighSeconds = 2*v.Estimate.LowSeconds, 2*v.Estimate.HighSeconds
	return nil
}
