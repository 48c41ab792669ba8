package rl

import "math"

// policyLoss is the objective of one GRPO step.
type policyLoss struct {
	kind              string // dapo, grpo, dr_grpo, gspo or cispo
	clipLow, clipHigh float64
	importanceCap     float64
	klCoef            float64

	// The counts cover the whole step, rollouts that skip backward included.
	rollouts, tokens int
	maxNewTokens     int
}

// trajectory is a rollout as the objective sees it. Each slice holds the
// log-probabilities of its sampled tokens.
type trajectory struct {
	advantage float64
	sampled   []float32 // from the sampler
	old       []float32 // from the trainer, under the weights that sampled
	reference []float32 // from the policy at step 0; nil without KL
}

// evaluate returns a trajectory's part of the step's loss, and its derivative in each of logProbs.
func (o policyLoss) evaluate(t trajectory, logProbs []float32) (loss float64, slopes []float32) {
	n := float64(len(logProbs))
	share := 1 / float64(o.tokens)
	switch o.kind {
	case "grpo", "gspo":
		share = 1 / (float64(o.rollouts) * n)
	case "dr_grpo":
		share = 1 / float64(o.rollouts*o.maxNewTokens)
	}

	// Importance weights correct for the sampler's different rounding.
	weights, logRatios := make([]float64, len(logProbs)), make([]float64, len(logProbs))
	for i, lp := range logProbs {
		weights[i] = min(math.Exp(float64(t.old[i])-float64(t.sampled[i])), o.importanceCap)
		logRatios[i] = float64(lp) - float64(t.old[i])
	}
	meanWeight, meanLogRatio := mean(weights), mean(logRatios)

	slopes = make([]float32, len(logProbs))
	for i, lp := range logProbs {
		weight, ratio := weights[i], math.Exp(logRatios[i])
		if o.kind == "gspo" {
			weight, ratio = meanWeight, math.Exp(meanLogRatio)
		}
		value, slope := o.surrogate(weight*t.advantage, ratio, float64(lp))
		if t.reference != nil {
			kl, klSlope := klTerm(lp, t.reference[i])
			value, slope = value+o.klCoef*kl, slope+o.klCoef*klSlope
		}
		loss += share * value
		slopes[i] = float32(share * slope)
	}
	return loss, slopes
}

// surrogate returns one token's loss and slope, given its weighted advantage.
func (o policyLoss) surrogate(advantage, ratio, logProb float64) (value, slope float64) {
	low, high := 1-o.clipLow, 1+o.clipHigh
	switch {
	case o.kind == "cispo":
		slope = -advantage * min(ratio, high)
		return slope * logProb, slope
	case advantage > 0 && ratio > high:
		return -advantage * high, 0
	case advantage < 0 && ratio < low:
		return -advantage * low, 0
	}
	return -advantage * ratio, -advantage * ratio
}

// klTerm returns one token's estimate of the divergence from the reference, and its slope.
func klTerm(logProb, reference float32) (value, slope float64) {
	x := float64(reference) - float64(logProb)
	return math.Expm1(x) - x, -math.Expm1(x)
}
