package rollout_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/failure"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
	"hone/rollout/tool"
)

func TestAReplayRunsNoCallOfAFinishedEpisode(t *testing.T) {
	var mu sync.Mutex
	var calls []string
	down := true
	tools, err := tool.Open(t.Context(), nil, tool.Options{Go: []tool.Func{{
		Name: "pay",
		Call: func(_ context.Context, _ data.Example, arguments json.RawMessage) (string, error) {
			mu.Lock()
			defer mu.Unlock()
			if down && string(arguments) == `{"to":2}` {
				return "", failure.New("tool_error", errors.New("connection refused"))
			}
			calls = append(calls, string(arguments))
			return "paid", nil
		},
	}}})
	require.NoError(t, err)
	rewards, err := reward.New(nil, reward.Options{Funcs: map[string]reward.Func{"judge": func(_ context.Context, e reward.Episode) (float64, error) {
		if down && string(e.Messages[1].ToolCalls[0].Function.Arguments) == `{"to":1}` {
			return 0, failure.New("judge_error", errors.New("HTTP 503"))
		}
		return float64(e.Tokens), nil
	}}})
	require.NoError(t, err)
	model := rollout.Scripted(func(_ context.Context, s rollout.Sampling, c chat.Conversation) (rollout.Reply, error) {
		reply := rollout.Reply{Tokens: 3}
		if len(c.Messages) == 1 {
			arguments, _ := json.Marshal(map[string]uint64{"to": s.Seed})
			reply.Message.ToolCalls = []chat.ToolCall{{Function: chat.Function{Name: "pay", Arguments: arguments}}}
		}
		return reply, nil
	})
	play := func(task rollout.Task) []rollout.Rollout {
		groups, err := rollout.Collect(t.Context(), &rollout.Loop{Tools: tools, Rewards: rewards}, model, nil, rollout.Sampling{MaxNewTokens: 9}, []rollout.Task{task})
		require.NoError(t, err)
		return groups[0]
	}
	task := rollout.Task{Example: data.Example{Messages: []chat.Message{{Role: "user", Content: "Pay."}}}, Seeds: []uint64{0, 1, 2}}
	first := play(task)
	require.Equal(t, []string{"finished", "judge_error", "tool_error"}, []string{first[0].Reason, first[1].Reason, first[2].Reason})
	down = false
	second := play(task.Again(first))
	require.ElementsMatch(t, []string{`{"to":0}`, `{"to":1}`, `{"to":2}`}, calls)
	require.Equal(t, play(task), second, "it is what the group would have been with no outage")
}
