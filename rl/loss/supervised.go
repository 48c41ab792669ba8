package loss

import (
	"math"
	"slices"

	"hone/model/token"
)

// Likelihood is the objective of SFT: one mean of -ln p, over every trained token.
func Likelihood(sequences []token.Sequence) Objective {
	return Objective{Slopes: slices.Repeat([]float32{-1 / float32(token.CountTrained(sequences))}, len(sequences))}
}

// Pair is the log-probabilities of a chosen reply and of a rejected one.
type Pair [2]float64

// Preference is the objective of DPO. It returns the means over pairs of the loss and the implicit rewards,
// and the loss's derivative in each chosen log-probability. That in a rejected one is its opposite.
func Preference(beta float64, live, reference []Pair) (scalars map[string]float64, slopes []float64) {
	var loss, chosenSum, rejectedSum, right float64
	n := float64(len(live))
	for i := range live {
		chosen, rejected := beta*(live[i][0]-reference[i][0]), beta*(live[i][1]-reference[i][1])
		z := chosen - rejected
		loss += max(-z, 0) + math.Log1p(math.Exp(-math.Abs(z))) // ln(1 + exp(-z)), without overflow
		chosenSum, rejectedSum = chosenSum+chosen, rejectedSum+rejected
		if z > 0 {
			right++
		}
		slopes = append(slopes, -beta/(1+math.Exp(z))/n)
	}
	return map[string]float64{
		"loss": loss / n, "accuracy": right / n, "margin": (chosenSum - rejectedSum) / n, "chosen_reward": chosenSum / n, "rejected_reward": rejectedSum / n,
	}, slopes
}
