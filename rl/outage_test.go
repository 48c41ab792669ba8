package rl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hone/internal/failure"
	"hone/internal/runs"
	"hone/internal/testkit/fixture"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
)

// mockJudge scores by the request's length, unless status gives it a fault.
func mockJudge(t *testing.T, status func(request string) int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(status(string(body)))
		_, _ = fmt.Fprintf(w, `{"choices": [{"message": {"content": "{\"reasoning\": \"It will do.\", \"score\": 0.%d}"}}]}`, len(body)%10)
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("kind = 'judge'\nrubric = 'Be kind.'\nmodel = 'mock'\nbase_url = '%s'", server.URL)
}

// atStep calls f as the step begins to sample.
func atStep(step int, f func()) func(*Job) {
	return func(j *Job) {
		j.progress = func(p Progress) {
			if p.Phase == "sampling" && p.Step == step-1 {
				f()
			}
		}
	}
}

// The client does not retry this status by itself, which keeps the tests quick.
const down = http.StatusNotFound

func TestAnOutageIsWaitedOutAndChangesNothing(t *testing.T) {
	var status, calls atomic.Int32
	status.Store(200)
	judge := mockJudge(t, func(string) int {
		if calls.Add(-1) == 0 {
			status.Store(down)
		}
		return int(status.Load())
	})
	run, err := runs.Create(grpoProject(t, judge, ""))
	require.NoError(t, err)
	var waiting runs.Summary
	r := resume(t, run, func(j *Job) {
		j.progress = func(p Progress) {
			if p.Phase == "sampling" && p.Step == 1 {
				calls.Store(2) // it fails in mid-step, with the canary in its cache
			} else if p.Phase == "waiting" {
				waiting, _ = run.Summary()
				status.Store(200)
			}
		}
	})
	require.NoError(t, r.err)
	require.Equal(t, runs.Running, waiting.Status)
	require.Contains(t, waiting.Waiting, "404")
	require.Empty(t, r.summary.Waiting)
	require.Equal(t, []float64{0, 0}, r.scalars["train/failed"])

	calm := train(t, grpoProject(t, judge, ""))
	require.Positive(t, calm.scalars["train/grad_norm"][1])
	require.True(t, slices.Equal(calm.adapter, r.adapter))
	stored, err := calm.Rollout("train-1-0")
	require.NoError(t, err)
	require.Equal(t, map[string]string{"judge": "It will do."}, stored.Notes)
}

func TestALongOutageOrARejectedKeySavesAndStops(t *testing.T) {
	var status atomic.Int32
	judge := mockJudge(t, func(string) int { return int(status.Load()) })
	status.Store(200)
	calm := train(t, grpoProject(t, judge, ""))
	for fault, patience := range map[int32]string{down: "0.1", http.StatusUnauthorized: "1e6"} {
		r := train(t, grpoProject(t, judge, "", "env.outage_seconds="+patience), atStep(2, func() { status.Store(fault) }))
		require.ErrorContains(t, r.err, fmt.Sprint(fault))
		require.Equal(t, runs.Stopped, r.summary.Status)
		require.Contains(t, r.summary.Error, fmt.Sprint(fault))
		require.Equal(t, 1, r.summary.Step)
		require.Equal(t, []int{1}, r.summary.SavedSteps)
		require.Len(t, r.scalars["train/reward"], 1)
		failed, err := r.Rollout("train-2-0")
		require.NoError(t, err)
		require.Equal(t, "judge_error", failed.TerminationReason)
		require.Nil(t, failed.Reward)

		status.Store(200)
		require.True(t, slices.Equal(calm.adapter, resume(t, r.Run).adapter))
	}
}

func TestAnExampleThatAlwaysFailsIsNoOutage(t *testing.T) {
	judge := mockJudge(t, func(request string) int {
		if strings.Contains(request, "colour") {
			return down
		}
		return 200
	})
	r := train(t, grpoProject(t, judge, "", "env.outage_seconds=0"))
	require.NoError(t, r.err)
	require.Equal(t, []float64{0.5, 0.5}, r.scalars["train/failed"])

	// Alone in the first step, it has no earlier group to be compared with.
	r = train(t, grpoProject(t, judge, "", "env.outage_seconds=0", "train.global_batch_size=1", "train.shuffle=false", "train.max_steps=3"))
	require.NoError(t, r.err)
	require.Equal(t, []float64{1, 0, 1}, r.scalars["train/failed"])
}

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

func TestAJudgeThatIsDownBehindAGateStopsTheRun(t *testing.T) {
	fixture.Slow(t)
	var status atomic.Int32
	judge := mockJudge(t, func(string) int { return int(status.Load()) })
	gated := "name = 'right'\nkind = 'regex'\npattern = '^[h-r]'\n[[reward]]\ngate = 'right'\n" + judge
	sets := []string{"env.outage_seconds=0", "train.group_size=8"}
	status.Store(200)
	calm := train(t, grpoProject(t, gated, "", sets...))
	for _, share := range calm.scalars["train/reward/right"] {
		require.True(t, 0 < share && share < 0.4, "a minority must pass the gate, not %v", share)
	}
	for _, step := range []int{1, 2} {
		r := train(t, grpoProject(t, gated, "", sets...), atStep(step, func() { status.Store(down) }))
		require.ErrorContains(t, r.err, "HTTP 404")
		require.Equal(t, runs.Stopped, r.summary.Status)
		require.Equal(t, step-1, r.summary.Step)
		status.Store(200)
		require.True(t, slices.Equal(calm.adapter, resume(t, r.Run).adapter))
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
	ranks, waits := team{members: make([]member, 2)}, 0
	a := attempts{
		tasks: slices.Repeat([]rollout.Task{{Seeds: []uint64{1}}}, 4), otherRanks: 1, patience: time.Hour,
		wait: func(_ context.Context, _ time.Duration, cause error) error {
			require.EqualError(t, cause, "only on rank 1: no route")
			waits++
			return nil
		},
		play: func(_ context.Context, tasks []rollout.Task) (groups [][]rollout.Rollout, _ error) {
			for _, rank := range ranks.dealTasks(tasks) {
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
