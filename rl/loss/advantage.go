package rl

import (
	"math"
	"slices"
)

// advantages compares each reward with its group's mean, and with scaled divides
// by the group's spread. Equal rewards give exact zeros, not a rounding residue.
func advantages(rewards []float64, scaled bool) []float64 {
	result := make([]float64, len(rewards))
	if len(rewards) < 2 || slices.Min(rewards) == slices.Max(rewards) {
		return result
	}
	centre, squares := mean(rewards), 0.0
	for i, r := range rewards {
		result[i] = r - centre
		squares += result[i] * result[i]
	}
	if scaled {
		spread := math.Sqrt(squares/float64(len(rewards)-1)) + 1e-4
		for i := range result {
			result[i] /= spread
		}
	}
	return result
}

func mean(values []float64) float64 {
	total := 0.0
	for _, v := range values {
		total += v
	}
	return total / float64(len(values))
}
