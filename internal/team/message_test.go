package team

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/failure"
	"hone/internal/usage"
	"hone/lora"
	"hone/model/chat"
	"hone/model/token"
	"hone/rollout"
	"hone/rollout/reward"
)

func TestAMessageCarriesTheEpisodesThatAReplayKeeps(t *testing.T) {
	played := rollout.Rollout{
		Outcome: rollout.Outcome{
			Messages: []chat.Message{{Role: "assistant", Weight: new(0)}},
			Played:   &rollout.Ending{Reason: rollout.Finished, Given: map[string]float64{}},
		},
		Trace: rollout.Trace{Sequence: token.Sequence{IDs: []int32{0, 7}, Trained: []bool{false, true}}, LogProbs: []float32{-1}, Tokens: 1},
	}
	sent := message{Order: playOrder{Tasks: []rollout.Task{rollout.Task{Seeds: []uint64{0, 1}}.Again([]rollout.Rollout{{}, played})}}}
	encoded, err := sent.encode()
	require.NoError(t, err)
	got, err := decode(encoded)
	require.NoError(t, err)
	require.Equal(t, sent, got)
}

func TestAMessageKeepsWeightsOfZeroAndTheMarksOfErrors(t *testing.T) {
	carried := func(l message) message {
		encoded, err := l.encode()
		require.NoError(t, err)
		l, err = decode(encoded)
		require.NoError(t, err)
		return l
	}
	messages := []chat.Message{{Role: "assistant", Content: "\xff", Weight: new(0)}, {Role: "user"}}
	play := message{Order: playOrder{Tasks: []rollout.Task{{Example: data.Example{Messages: messages}, Seeds: []uint64{0}}}}}
	require.Equal(t, play, carried(play))
	require.Zero(t, *messages[0].Weight)

	groups := carried(message{Report: report{Groups: [][]rollout.Rollout{{
		{Outcome: rollout.Outcome{Messages: messages, Score: &reward.Score{}}},
		{Outcome: rollout.Outcome{Err: fmt.Errorf("judge: %w", failure.Rejected("judge_error", errors.New("401")))}},
	}}}}).Report.Groups
	require.Equal(t, rollout.Outcome{Messages: messages, Score: &reward.Score{}}, groups[0][0].Outcome, "a reward of 0 is no failure")
	require.EqualError(t, groups[0][1].Err, "judge: 401")
	require.True(t, failure.IsRejected(groups[0][1].Err))
	require.ErrorIs(t, carried(message{Err: portable(context.Canceled)}).Err, context.Canceled)
	require.True(t, usage.Is(carried(message{Err: portable(usage.Errorf("bad"))}).Err))
}

// gob drops an unexported field, takes a pointer to zero for nil, and refuses an unregistered value, each only in a run of several processes.
func TestAllThatAMessageHoldsCanTravel(t *testing.T) {
	converted := map[string]bool{"Weight": true, "Err": true}
	seen := map[reflect.Type]bool{}
	var walk func(path string, v reflect.Type)
	walk = func(path string, v reflect.Type) {
		switch v.Kind() {
		case reflect.Slice, reflect.Array, reflect.Map:
			walk(path, v.Elem())
		case reflect.Pointer:
			require.Equal(t, reflect.Struct, v.Elem().Kind(), path)
			walk(path, v.Elem())
		case reflect.Struct:
			if seen[v] {
				return
			}
			seen[v] = true
			for field := range v.Fields() {
				require.True(t, field.IsExported(), "%s.%s", path, field.Name)
				if !converted[field.Name] {
					walk(path+"."+field.Name, field.Type)
				}
			}
		case reflect.Interface, reflect.Func, reflect.Chan:
			require.Fail(t, "gob cannot carry it", path)
		}
	}
	seen[reflect.TypeFor[lora.Adapter]()] = true // each rank reads its own
	walk("report", reflect.TypeFor[report]())
	walk("error", reflect.TypeFor[portableError]())
	for _, value := range orders {
		walk(fmt.Sprintf("%T", value), reflect.TypeOf(value))
	}
}
