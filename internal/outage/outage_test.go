package outage

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hone/internal/failure"
	"hone/internal/team"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
)

func TestAnOutageIsSeenThoughSomeRolloutsNeverNeededTheService(t *testing.T) {
	for isDown, wantWaits := range map[bool]int{true: 2, false: 0} {
		// The first sibling never needs it. Without an outage, the others of the step's own example still fail.
		waits := 0
		a := attempts{
			tasks: []rollout.Task{{Split: "step"}}, canaries: []canary{{whole: true}}, patience: time.Hour,
			wait: func(context.Context, time.Duration, error) error { waits++; return nil },
			play: func(_ context.Context, tasks []rollout.Task) ([][]rollout.Rollout, error) {
				good := rollout.Rollout{Outcome: rollout.Outcome{Score: &reward.Score{}}}
				other := good
				if isDown && waits < 2 || !isDown && tasks[0].Split == "step" {
					other.Outcome = rollout.Outcome{Err: errors.New("down")}
				}
				return [][]rollout.Rollout{{good, other, other}}, nil
			},
		}
		require.NoError(t, a.run(t.Context()))
		require.Equal(t, wantWaits, waits)
		require.Equal(t, isDown, allScored(a.groups[0]))
	}
}

func TestEachServiceHasItsOwnOutage(t *testing.T) {
	specs := services{{Name: "judge", Gate: "right"}, {Name: "other"}, {Name: "ranking", Kind: "ranking"}}
	earning := func(right float64, messages ...chat.Message) rollout.Rollout {
		score := reward.Score{Total: right, Components: map[string]float64{"right": right}}
		return rollout.Rollout{Outcome: rollout.Outcome{Score: &score, Messages: messages}}
	}
	failing := func(service, reason string, messages ...chat.Message) rollout.Rollout {
		return rollout.Rollout{Outcome: rollout.Outcome{Reason: reason, Err: failure.In(service, failure.New(reason, errors.New("down"))), Messages: messages}}
	}
	call := func(tool string) chat.Message {
		return chat.Message{Role: "assistant", ToolCalls: []chat.ToolCall{{Function: chat.Function{Name: tool}}}}
	}
	result, ranked := chat.Message{Role: "tool"}, earning(1)
	ranked.Score.Notes = map[string]string{"ranking": "This is reply 1."}
	judged := earning(0)
	judged.Played = &rollout.Ending{Services: []string{"model judge"}}
	bystander := earning(0, call("calculator"), result, call("search"), chat.Message{Role: "tool", Content: "Error: no query"})
	for name, service := range map[string]struct{ served, failed rollout.Rollout }{
		"a gated judge":           {earning(1), failing("reward judge", "judge_error")},
		"a ranking":               {ranked, failing("reward ranking", "judge_error")},
		"an environment's judge":  {earning(1), failing("", "judge_error")},
		"an environment's grader": {earning(1), failing("", "reward_error")},
		"a judge that it names":   {judged, failing("model judge", "judge_error")},
		"one of two tools":        {earning(0, call("search"), result), failing("", "tool_error", call("calculator"), result, call("search"))},
	} {
		for _, c := range []struct {
			story                string
			down, canariesNeedIt bool
			waits                int
		}{{"down", true, true, 2}, {"down, and seldom needed", true, false, 2}, {"up, but for one example", false, true, 0}} {
			waits := 0
			a := attempts{
				tasks: []rollout.Task{{Split: "first"}, {Split: "second"}}, services: specs, patience: time.Hour,
				stranger: func(int) rollout.Task { return rollout.Task{} },
				wait:     func(context.Context, time.Duration, error) error { waits++; return nil },
				play: func(_ context.Context, tasks []rollout.Task) (groups [][]rollout.Rollout, _ error) {
					for _, task := range tasks {
						last := service.served
						if task.Split == "" && !c.canariesNeedIt {
							last = bystander
						} else if c.down && waits < 2 || !c.down && task.Split == "first" {
							last = service.failed
						}
						groups = append(groups, []rollout.Rollout{bystander, bystander, bystander, last})
					}
					return groups, nil
				},
			}
			require.NoError(t, a.run(t.Context()))
			require.Equal(t, c.waits, waits, "%s is %s", name, c.story)
			require.Equal(t, c.down, allScored(a.groups[0]), "%s is %s", name, c.story)
		}
	}
}

func TestAnOutageOfOneRankIsWaitedOut(t *testing.T) {
	ranks, err := team.Open(t.Context(), team.Options{Devices: []string{"cpu", "cpu"}})
	require.NoError(t, err)
	defer ranks.Close(nil)
	waits := 0
	a := attempts{
		tasks: slices.Repeat([]rollout.Task{{Seeds: []uint64{1}}}, 4), otherRanks: 1, patience: time.Hour,
		wait: func(_ context.Context, _ time.Duration, cause error) error {
			require.EqualError(t, cause, "only on rank 1: no route")
			waits++
			return nil
		},
		play: func(_ context.Context, tasks []rollout.Task) (groups [][]rollout.Rollout, _ error) {
			for _, rank := range ranks.DealTasks(tasks) {
				outcome := rollout.Outcome{Score: &reward.Score{}}
				if rank == 1 && waits < 2 {
					outcome = rollout.Outcome{Err: errors.New("no route")}
				}
				groups = append(groups, []rollout.Rollout{{Outcome: outcome}})
			}
			return groups, nil
		},
	}
	require.NoError(t, a.run(t.Context()))
	require.Equal(t, 2, waits)
	require.False(t, slices.ContainsFunc(a.groups, noneScored))
}
