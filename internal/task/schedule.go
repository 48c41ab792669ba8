package rl

import (
	"math"

	"hone/internal/config"
	"hone/internal/random"
)

// A run's random streams. With the seed, they key every random number.
const (
	streamAdapter = iota
	streamShuffle
	streamTrain
	streamEvalRows
	streamEval
	streamCanary
	streamValidate
)

// totalSteps returns the length of a run over that many rows.
func totalSteps(t config.Train, rows int) int {
	if t.MaxSteps > 0 {
		return t.MaxSteps
	}
	return (t.NumEpochs*rows + t.GlobalBatchSize - 1) / t.GlobalBatchSize
}

// learningRate returns the rate of a step, counted from 1. No step has a rate of zero.
func learningRate(t config.Train, step, total int) float64 {
	warmup := int(math.Ceil(t.WarmupRatio*float64(total) - 1e-9))
	if step <= warmup {
		return t.LearningRate * float64(step) / float64(warmup)
	}
	progress := float64(step-1-warmup) / float64(total-warmup)
	switch t.LRDecayStyle {
	case "cosine":
		return t.MinLR + (t.LearningRate-t.MinLR)*(1+math.Cos(math.Pi*progress))/2
	case "linear":
		return t.MinLR + (t.LearningRate-t.MinLR)*(1-progress)
	}
	return t.LearningRate
}

// dataOrder deals rows to steps. Epochs follow each other without a gap, so every batch is full.
type dataOrder struct {
	config config.Train
	rows   int

	epoch       int
	permutation []int // of that epoch
}

// batch returns the rows of a step, counted from 1. It depends on no earlier call.
func (o *dataOrder) batch(step int) []int {
	rows := make([]int, o.config.GlobalBatchSize)
	for i := range rows {
		dealt := (step-1)*len(rows) + i
		rows[i] = dealt % o.rows
		if !o.config.Shuffle {
			continue
		}
		if epoch := dealt / o.rows; o.permutation == nil || epoch != o.epoch {
			o.epoch, o.permutation = epoch, random.Permutation(o.rows, random.Hash(uint64(o.config.Seed), streamShuffle, uint64(epoch)))
		}
		rows[i] = o.permutation[rows[i]]
	}
	return rows
}

// evalRows returns the rows that evaluation uses. With a limit they are a fixed
// random sample, since files are often sorted by label.
func evalRows[T any](rows []T, limit int) []T {
	if limit == 0 || limit >= len(rows) {
		return rows
	}
	sample := make([]T, limit)
	for i, row := range random.Permutation(len(rows), streamEvalRows)[:limit] {
		sample[i] = rows[row]
	}
	return sample
}
