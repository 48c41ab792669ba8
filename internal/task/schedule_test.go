package task

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
)

func TestLearningRateSchedules(t *testing.T) {
	for style, want := range map[string][]float64{
		"constant": {0.5, 1, 1, 1, 1, 1},
		"linear":   {0.5, 1, 1, 0.8, 0.6, 0.4},
		"cosine":   {0.5, 1, 1, 0.882843, 0.6, 0.317157},
	} {
		c := config.Train{LearningRate: 1, MinLR: 0.2, WarmupRatio: 0.3, LRDecayStyle: style}
		for i, rate := range want {
			require.InDelta(t, rate, LearningRate(c, i+1, len(want)), 1e-6, style)
		}
	}
}

func TestEachEpochDealsEachRowOnce(t *testing.T) {
	c := config.Train{GlobalBatchSize: 4, NumEpochs: 3}
	plain := Order{Config: c, Rows: 3}
	require.Equal(t, []int{0, 1, 2, 0, 1, 2, 0, 1}, slices.Concat(plain.Batch(1), plain.Batch(2)))

	c.Shuffle = true
	require.Equal(t, 8, TotalSteps(c, 10))
	order, dealt := Order{Config: c, Rows: 10}, []int{}
	for step := 1; step <= 5; step++ {
		dealt = append(dealt, order.Batch(step)...)
	}
	require.NotEqual(t, dealt[:10], dealt[10:])
	for epoch := range slices.Chunk(dealt, 10) {
		require.Equal(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, slices.Sorted(slices.Values(epoch)))
	}
	resumed := Order{Config: c, Rows: 10}
	require.Equal(t, dealt[8:12], resumed.Batch(3))
}
