package loss

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// twoRollouts has ratios on both sides of each clip, and an importance weight above the cap.
func twoRollouts() ([]Trajectory, [][]float32) {
	logProbs := [][]float32{{-1, -2}, {-0.5, -1.5, -3}}
	ratios, weights := [][]float64{{1.5, 1}, {0.7, 1.1, 1.4}}, [][]float64{{1, 3}, {1, 0.9, 1}}
	trajectories := []Trajectory{{Advantage: 0.5}, {Advantage: -0.5}}
	for i := range trajectories {
		for j, logProb := range logProbs[i] {
			old := float64(logProb) - math.Log(ratios[i][j])
			trajectories[i].Old = append(trajectories[i].Old, float32(old))
			trajectories[i].Sampled = append(trajectories[i].Sampled, float32(old-math.Log(weights[i][j])))
		}
	}
	return trajectories, logProbs
}

func TestEachLossMatchesItsWorkedExample(t *testing.T) {
	for _, c := range []struct {
		kind            string
		low, high, loss float64
		slopes          []float32
	}{
		{"dapo", 0.2, 0.28, -0.009, []float32{0, -0.2, 0, 0.099, 0.14}},
		{"grpo", 0.2, 0.28, -0.144167, []float32{0, -0.25, 0, 0.0825, 0.116667}},
		{"dr_grpo", 0.2, 0.28, -0.005625, []float32{0, -0.125, 0, 0.061875, 0.0875}},
		{"gspo", 3e-4, 4e-4, -0.127357, []float32{0, 0, 0.082598, 0.082598, 0.082598}},
		{"cispo", 0.2, 0.28, -0.0395, []float32{-0.128, -0.2, 0.07, 0.099, 0.128}},
	} {
		o := Policy{Kind: c.kind, ClipLow: c.low, ClipHigh: c.high, ImportanceCap: 2, Rollouts: 2, Tokens: 5, MaxNewTokens: 4}
		trajectories, logProbs := twoRollouts()
		first, firstSlopes := o.Evaluate(trajectories[0], logProbs[0])
		second, secondSlopes := o.Evaluate(trajectories[1], logProbs[1])
		require.InDelta(t, c.loss, first+second, 1e-6, c.kind)
		require.InDeltaSlice(t, c.slopes, slices.Concat(firstSlopes, secondSlopes), 1e-6, c.kind)
	}
}

func TestSlopesWithKLMatchFiniteDifferences(t *testing.T) {
	for _, kind := range []string{"dapo", "grpo", "dr_grpo", "gspo"} {
		o := Policy{Kind: kind, ClipLow: 0.2, ClipHigh: 0.28, ImportanceCap: 2, KLCoef: 0.3, Rollouts: 2, Tokens: 5, MaxNewTokens: 4}
		trajectories, logProbs := twoRollouts()
		trajectory, at := trajectories[1], logProbs[1]
		trajectory.Reference = []float32{-1, -1, -1}
		_, slopes := o.Evaluate(trajectory, at)
		for i := range at {
			const h = 1.0 / 256
			up, down := slices.Clone(at), slices.Clone(at)
			up[i], down[i] = at[i]+h, at[i]-h
			above, _ := o.Evaluate(trajectory, up)
			below, _ := o.Evaluate(trajectory, down)
			require.InDelta(t, (above-below)/(2*h), slopes[i], 1e-5, kind)
		}
	}
	value, slope := KL(-1, -1.5)
	require.InDeltaSlice(t, []float64{0.106531, 0.393469}, []float64{value, slope}, 1e-6)
}

func TestAdvantages(t *testing.T) {
	rewards := []float64{1, 0, 0, 0.5}
	require.InDeltaSlice(t, []float64{0.625, -0.375, -0.375, 0.125}, Advantages(rewards, false), 1e-12)
	require.InDeltaSlice(t, []float64{1.305310, -0.783186, -0.783186, 0.261062}, Advantages(rewards, true), 1e-6)
	for _, equal := range []float64{0.1, 0.2, 0.35} {
		for n := range 9 {
			require.Equal(t, make([]float64, n), Advantages(slices.Repeat([]float64{equal}, n), true))
		}
	}
}

func TestALoneWinnersAdvantageIsBounded(t *testing.T) {
	for _, gain := range []float64{1e-12, 1e-3, 1, 1e12} {
		rewards := append(slices.Repeat([]float64{0.2}, 7), 0.2+gain)
		for _, a := range Advantages(rewards, true) {
			require.InDelta(t, 0, a, 2.475) // 7/√8
		}
	}
}

func TestPreferenceByHand(t *testing.T) {
	scalars, slopes := Preference(0.1, []Pair{{-10, -12}}, []Pair{{-11, -11.5}})
	require.InDelta(t, 0.620957, scalars["loss"], 1e-6)
	require.InDelta(t, -0.046257, slopes[0], 1e-6)

	scalars, slopes = Preference(1, []Pair{{-2000, 0}}, []Pair{{0, 0}})
	require.InDelta(t, 2000, scalars["loss"], 1e-9)
	require.InDelta(t, -1, slopes[0], 1e-9)
}
