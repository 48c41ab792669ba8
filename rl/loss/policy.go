package rl

import "math"

// policyLoss is the objective of one GRPO step.
type policyLoss struct {
	Kind              string // dapo, grpo, dr_grpo, gspo or cispo
	ClipLow, ClipHigh float64
	ImportanceCap     float64
	KLCoef            float64

	// The counts cover the whole step, rollouts that skip backward included.
	Rollouts, Tokens int
	MaxNewTokens     int
}

// trajectory is a rollout as the objective sees it. Each slice holds the
// log-probabilities of its sampled tokens.
type trajectory struct {
	Advantage float64
	Sampled   []float32 // from the sampler
	Old       []float32 // from the trainer, under the weights that sampled; nil until it has seen them
	Reference []float32 // from the policy at step 0; nil without KL
}

// evaluate returns a trajectory's part of the step's loss, and its derivative in each of logProbs.
func (o policyLoss) evaluate(t trajectory, logProbs []float32) (loss float64, slopes []float32) {
	n := float64(len(logProbs))
	share := 1 / float64(o.Tokens)
	switch o.Kind {
	case "grpo", "gspo":
		share = 1 / (float64(o.Rollouts) * n)
	case "dr_grpo":
		share = 1 / float64(o.Rollouts*o.MaxNewTokens)
	}

	// Importance weights correct for the sampler's different rounding.
	weights, logRatios := make([]float64, len(logProbs)), make([]float64, len(logProbs))
	for i, lp := range logProbs {
		weights[i] = min(math.Exp(float64(t.Old[i])-float64(t.Sampled[i])), o.ImportanceCap)
		logRatios[i] = float64(lp) - float64(t.Old[i])
	}
	meanWeight, meanLogRatio := mean(weights), mean(logRatios)

	slopes = make([]float32, len(logProbs))
	for i, lp := range logProbs {
		weight, ratio := weights[i], math.Exp(logRatios[i])
		if o.Kind == "gspo" {
			weight, ratio = meanWeight, math.Exp(meanLogRatio)
		}
		value, slope := o.surrogate(weight*t.Advantage, ratio, float64(lp))
		if t.Reference != nil {
			kl, klSlope := klTerm(lp, t.Reference[i])
			value, slope = value+o.KLCoef*kl, slope+o.KLCoef*klSlope
		}
		loss += share * value
		slopes[i] = float32(share * slope)
	}
	return loss, slopes
}

// surrogate returns one token's loss and slope, given its weighted advantage.
func (o policyLoss) surrogate(advantage, ratio, logProb float64) (value, slope float64) {
	low, high := 1-o.ClipLow, 1+o.ClipHigh
	switch {
	case o.Kind == "cispo":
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
