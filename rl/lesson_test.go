package rl

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/model/token"
	"hone/rollout"
	"hone/rollout/reward"
)

func TestAGroupWithNoRewardVarianceCostsNoBackwardPass(t *testing.T) {
	var groups [][]rollout.Rollout
	for i, rewards := range [][]float64{{0.1, 0.1, 0.1}, {1, 0, 0}, {0, 0, 0}} {
		var group []rollout.Rollout
		for _, total := range rewards {
			group = append(group, rollout.Rollout{
				Outcome: rollout.Outcome{Score: &reward.Score{Total: total}},
				Trace:   rollout.Trace{Sequence: token.Sequence{IDs: []int32{int32(i), 7, 8}}, LogProbs: []float32{-1, -1}},
			})
		}
		groups = append(groups, group)
	}
	prompts := func(l *lesson) (first []int32) {
		for _, s := range l.batch.Sequences {
			first = append(first, s.IDs[0])
		}
		return first
	}

	var g grpo
	l := g.newLesson(groups)
	require.Equal(t, []int32{1, 1, 1}, prompts(l))
	// The others still count in the loss's means, so leaving them out changes no gradient.
	require.Equal(t, 9, l.loss.Rollouts)
	require.Equal(t, 18, l.loss.Tokens)

	// A KL penalty has a gradient in every group.
	g.config.Train.KLCoef = 0.1
	require.Len(t, prompts(g.newLesson(groups)), 9)
}
