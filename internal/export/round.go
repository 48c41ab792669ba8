package export

import (
	"math"

	"hone/internal/random"
	"hone/internal/safetensors"
)

// leastKept is the share of a matrix's update that must survive rounding to the nearest value.
const leastKept = 0.95

// droppedBits counts the bits of a float32's fraction that a type lacks.
var droppedBits = map[safetensors.DType]int{safetensors.BF16: 16, safetensors.F16: 13}

// keepUpdate prepares merged, which is base plus an update, to be stored as t.
//
// The value nearest to a weight that moved by under half a step is the weight itself, so a small update would vanish.
// Such a matrix is rounded up or down at random, with odds that make each weight right on average.
func keepUpdate(merged, base []float32, t safetensors.DType) {
	dropped := uint32(1)<<droppedBits[t] - 1
	round := func(x float32, push uint32) float32 {
		return math.Float32frombits((math.Float32bits(x) + push&dropped) &^ dropped)
	}
	var kept, whole float64
	for i, x := range merged {
		update := float64(x - base[i])
		kept += update * float64(round(x, dropped/2)-base[i])
		whole += update * update
	}
	if kept < leastKept*whole {
		for i, x := range merged {
			merged[i] = round(x, uint32(random.Hash(uint64(i), uint64(math.Float32bits(x)))))
		}
	}
}
