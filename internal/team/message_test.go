package rl

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/model/chat"
	"hone/model/token"
	"hone/rollout"
)

func TestALetterCarriesTheEpisodesThatAReplayKeeps(t *testing.T) {
	played := rollout.Rollout{
		Outcome: rollout.Outcome{
			Messages: []chat.Message{{Role: "assistant", Weight: new(0)}},
			Played:   &rollout.Ending{Reason: rollout.Finished, Given: map[string]float64{}},
		},
		Trace: rollout.Trace{Sequence: token.Sequence{IDs: []int32{0, 7}, Trained: []bool{false, true}}, LogProbs: []float32{-1}, Tokens: 1},
	}
	sent := letter{Order: playOrder{Tasks: []rollout.Task{rollout.Task{Seeds: []uint64{0, 1}}.Again([]rollout.Rollout{{}, played})}}}
	message, err := sent.encode()
	require.NoError(t, err)
	got, err := decodeLetter(message)
	require.NoError(t, err)
	require.Equal(t, sent, got)
}
