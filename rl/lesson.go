package rl

import (
	"context"
	"math"
	"slices"

	"hone/engine"
	"hone/rollout"
)

// lesson is the rollouts of a GRPO step that go through the trainer.
type lesson struct {
	loss         policyLoss
	batch        engine.Batch
	trajectories []trajectory // one for each of the batch's sequences
	sizes        []int        // the batch's sequences from each group
	// signal is false when no rollout has a gradient. The batch is then one
	// group, scored only so that the step still reports its mismatch.
	signal   bool
	flatness float64 // the share of groups whose rewards do not differ
}

func (g *grpo) newLesson(groups [][]rollout.Rollout) *lesson {
	c := g.config.Train
	l := &lesson{
		loss: policyLoss{
			Kind: c.Loss, ClipLow: c.ClipLow, ClipHigh: c.ClipHigh, ImportanceCap: c.ImportanceCap, KLCoef: c.KLCoef, MaxNewTokens: c.MaxNewTokens,
		},
		batch: engine.Batch{Temperature: float32(c.Temperature)},
		sizes: make([]int, len(groups)),
	}
	for i, group := range groups {
		group = scored(group)
		gains := advantages(totals(group), c.Advantage == "std")
		if !slices.ContainsFunc(gains, func(a float64) bool { return a != 0 }) {
			l.flatness += 1 / float64(len(groups))
		}
		for j, r := range group {
			l.loss.Rollouts++
			l.loss.Tokens += len(r.LogProbs)
			if gains[j] != 0 || c.KLCoef > 0 {
				l.sizes[i] += l.add(r.Trace, gains[j])
			}
		}
	}
	if l.signal = len(l.trajectories) > 0; !l.signal {
		for _, r := range groups[0] {
			l.sizes[0] += l.add(r.Trace, 0)
		}
	}
	return l
}

// add returns the number of sequences added: it leaves out a rollout in which the model never spoke.
func (l *lesson) add(r rollout.Trace, advantage float64) int {
	if len(r.LogProbs) == 0 {
		return 0
	}
	l.batch.Sequences = append(l.batch.Sequences, r.Sequence)
	l.trajectories = append(l.trajectories, trajectory{Advantage: advantage, Sampled: r.LogProbs})
	return 1
}

// learn updates the adapter from a lesson's batch, and adds what the trainer saw to scalars.
func (g *grpo) learn(ctx context.Context, t *trainer, l *lesson, batch splitBatch, scalars map[string]float64) error {
	scalars["zero_variance"] = l.flatness
	if !l.signal {
		// Even a zero gradient would let Adam's momentum move the adapter.
		t.state.Skipped = 0
		t.logf("step %d: no group has rewards that differ, so the adapter was left unchanged", t.step+1)
		if len(l.trajectories) == 0 {
			return nil
		}
		scores, err := t.team.score(ctx, batch, false)
		if err == nil {
			l.measure(scores, 0, scalars)
		}
		return err
	}
	if l.loss.KLCoef > 0 {
		scores, err := t.team.score(ctx, batch, true)
		if err != nil {
			return err
		}
		for i, s := range scores {
			l.trajectories[i].Reference = s.LogProbs
		}
	}
	for update := range g.config.Train.UpdatesPerBatch {
		scores, loss, err := t.team.backward(ctx, batch, objective{Trajectories: l.trajectories, Policy: l.loss})
		if err != nil {
			return err
		}
		if update == 0 {
			l.measure(scores, loss, scalars)
			for i, s := range scores {
				l.trajectories[i].Old = s.LogProbs
			}
		}
		if err := t.update(loss); err != nil {
			return err
		}
		ctx = context.WithoutCancel(ctx) // a stop waits for the step's last update
	}
	return nil
}

// measure reports on the scores that the sampling weights gave.
func (l *lesson) measure(scores []engine.Scores, loss float64, scalars map[string]float64) {
	var tokens, entropy, gap, widest, capped, kl float64
	for i, s := range scores {
		t := l.trajectories[i]
		for j, logProb := range s.LogProbs {
			logRatio := float64(logProb) - float64(t.Sampled[j])
			tokens++
			entropy += float64(s.Entropies[j])
			gap, widest = gap+math.Abs(logRatio), max(widest, math.Abs(logRatio))
			if math.Exp(logRatio) > l.loss.ImportanceCap {
				capped++
			}
			if t.Reference != nil {
				value, _ := klTerm(logProb, t.Reference[j])
				kl += value
			}
		}
	}
	scalars["loss"], scalars["entropy"] = loss, entropy/tokens
	scalars["mismatch"], scalars["mismatch_max"], scalars["importance_capped"] = gap/tokens, widest, capped/tokens
	if l.signal && l.loss.KLCoef > 0 {
		scalars["kl"] = kl / tokens
	}
}
