package task

import (
	"math"

	"hone/internal/config"
	"hone/internal/random"
)

// A run's random streams. With the seed, they key every random number.
const (
	StreamAdapter = iota
	streamShuffle
	StreamTrain
	streamEvalRows
	StreamEval
	streamCanary
	StreamValidate
)

// Seeds returns one for each sample of the group at a place in a step.
func Seeds(t config.Train, samples int, stream uint64, step, place int) []uint64 {
	seeds := make([]uint64, samples)
	for i := range seeds {
		seeds[i] = random.Hash(uint64(t.Seed), stream, uint64(step), uint64(place), uint64(i))
	}
	return seeds
}

// TotalSteps returns the length of a run over that many rows.
func TotalSteps(t config.Train, rows int) int {
	if t.MaxSteps > 0 {
		return t.MaxSteps
	}
	return (t.NumEpochs*rows + t.GlobalBatchSize - 1) / t.GlobalBatchSize
}

// LearningRate returns the rate of a step, counted from 1. No step has a rate of zero.
func LearningRate(t config.Train, step, total int) float64 {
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

// Order deals rows to steps. Epochs follow each other without a gap, so every batch is full.
type Order struct {
	Config config.Train
	Rows   int

	epoch       int
	permutation []int // of that epoch
}

// Batch returns the rows of a step, counted from 1. It depends on no earlier call.
func (o *Order) Batch(step int) []int {
	rows := make([]int, o.Config.GlobalBatchSize)
	for i := range rows {
		dealt := (step-1)*len(rows) + i
		rows[i] = dealt % o.Rows
		if !o.Config.Shuffle {
			continue
		}
		if epoch := dealt / o.Rows; o.permutation == nil || epoch != o.epoch {
			o.epoch, o.permutation = epoch, random.Permutation(o.Rows, random.Hash(uint64(o.Config.Seed), streamShuffle, uint64(epoch)))
		}
		rows[i] = o.permutation[rows[i]]
	}
	return rows
}

// Sample returns the rows that evaluation uses. With a limit they are a fixed
// random sample, since files are often sorted by label.
func Sample[T any](rows []T, limit int) []T {
	if limit == 0 || limit >= len(rows) {
		return rows
	}
	return Pick(rows, random.Permutation(len(rows), streamEvalRows)[:limit])
}

// Pick returns the rows at some places.
func Pick[T any](rows []T, places []int) []T {
	picked := make([]T, len(places))
	for i, place := range places {
		picked[i] = rows[place]
	}
	return picked
}
