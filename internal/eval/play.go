package eval

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"hone/internal/eval/results"
	"hone/internal/failure"
	"hone/internal/runs"
	"hone/internal/secret"
	"hone/internal/task"
	"hone/rollout"
	"hone/rollout/reward"
)

// play gives a model its rollouts of a part. It plays only the prompts that no earlier attempt finished.
func (v *evaluator) play(ctx context.Context, m *entrant, p part, advance func(prompts int)) error {
	c := v.config
	sampling := v.env.Sampling(m.temperature(c))
	if !m.local() {
		sampling.MaxContext += m.remote.allowance(sampling.MaxNewTokens)
	}
	groups, keys, tasks := make([][]results.Rollout, len(p.examples)), make([]string, len(p.examples)), map[int]rollout.Task{}
	for i, example := range p.examples {
		// These are the seeds of a run's own evaluations, so that the figures agree.
		t := rollout.Task{Example: example, Split: p.split, Seeds: task.Seeds(c.Train, c.Eval.Samples, task.StreamEval, 0, i)}
		if keys[i] = hashOf(v.key, m.identity(), sampling, t); v.store.Get(keys[i], &groups[i]) {
			advance(1)
		} else {
			tasks[i] = t
		}
	}
	if len(tasks) > 0 {
		err := v.serve(ctx, m, func(ctx context.Context, model rollout.Model, judge reward.LocalJudge, lanes int) error {
			all, ctx := errgroup.WithContext(ctx)
			all.SetLimit(lanes/c.Eval.Samples + 1) // more would only queue, and be lost to an interruption
			for _, i := range slices.Sorted(maps.Keys(tasks)) {
				all.Go(func() (err error) {
					if groups[i], err = v.playGroup(ctx, m, model, judge, sampling, tasks[i]); err != nil {
						return err
					}
					defer advance(1)
					groups[i], err = v.keep(keys[i], groups[i])
					return err
				})
			}
			return all.Wait()
		})
		if err != nil {
			return err
		}
	}
	for i, group := range groups {
		for _, r := range group {
			r.Place, r.ID = results.Place{Model: m.Name, Split: p.split, Prompt: i}, fmt.Sprintf("%s-%s-%d-%d", m.Name, p.split, i, r.Sample)
			v.rollouts = append(v.rollouts, r)
		}
	}
	return nil
}

// keep stores a group. One with failures is kept apart, so that the next attempt plays it
// again, and is returned in place of that attempt's if more fail then.
func (v *evaluator) keep(key string, group []results.Rollout) ([]results.Rollout, error) {
	if unscored(group) == 0 {
		return group, v.store.Put(key, group)
	}
	key += " with failures"
	var earlier []results.Rollout
	if v.store.Get(key, &earlier) && unscored(earlier) < unscored(group) {
		return earlier, nil
	}
	return group, v.store.Put(key, group)
}

func unscored(group []results.Rollout) (n int) {
	for _, r := range group {
		if r.Reward == nil {
			n++
		}
	}
	return n
}

// serve gives work the model, the local judge, and how many replies the model makes at once.
func (v *evaluator) serve(ctx context.Context, m *entrant, work func(ctx context.Context, model rollout.Model, judge reward.LocalJudge, lanes int) error) error {
	if !m.local() && reward.LocalTokens(v.config.Rewards) == 0 {
		return work(ctx, m.remote.model, nil, cap(m.remote.slots))
	}
	adapter, err := v.load(ctx, m)
	if err != nil {
		return err
	}
	return v.env.Serve(ctx, v.base.Engine, adapter, func(ctx context.Context, local rollout.Model, judge reward.LocalJudge) error {
		if !m.local() {
			return work(ctx, m.remote.model, judge, cap(m.remote.slots))
		}
		return work(ctx, local, judge, v.base.Engine.Plan().Lanes)
	})
}

// timedReply is a reply, and the wait for it.
type timedReply struct {
	rollout.Reply
	Seconds float64
}

type replier = func(context.Context) (rollout.Reply, error)

func timed(ctx context.Context, reply replier) (timedReply, error) {
	started := time.Now()
	r, err := reply(ctx)
	return timedReply{r, time.Since(started).Seconds()}, err
}

func (v *evaluator) playGroup(ctx context.Context, m *entrant, model rollout.Model, judge reward.LocalJudge, sampling rollout.Sampling, t rollout.Task) ([]results.Rollout, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	records := make([]results.Rollout, len(t.Seeds))
	var mu sync.Mutex
	metered := rollout.Intercepted{Model: model, Around: func(ctx context.Context, request rollout.Request, reply replier) (_ rollout.Reply, err error) {
		var r timedReply
		request.Sampling.MaxTime = 0 // raising it must not make the replies cost again
		if m.local() {
			r, err = timed(ctx, reply)
		} else if key := hashOf(m.identity(), request); !v.store.Get(key, &r) {
			if r, err = m.remote.call(ctx, reply); err == nil {
				err = v.store.Put(key, r)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		record := &records[slices.Index(t.Seeds, request.Sampling.Seed)]
		record.InputTokens, record.Seconds = record.InputTokens+r.PromptTokens, record.Seconds+r.Seconds
		return r.Reply, err
	}}
	groups, err := rollout.Collect(ctx, v.env.Driver, metered, judge, sampling, []rollout.Task{t})
	if err != nil {
		return nil, err
	}
	mu.Lock()
	defer mu.Unlock()
	for i, r := range groups[0] {
		// A judge that refuses its key would fail every reply that is still to be paid for.
		if failure.IsRejected(r.Err) && r.Reason != modelError {
			return nil, fmt.Errorf("the environment is unavailable: %w", r.Err)
		}
		records[i].Rollout, records[i].Turns, records[i].ToolCalls = runs.RolloutOf(t, i, r), r.Turns, r.ToolCalls
		records[i].Error = secret.Hide(records[i].Error)
	}
	return records, nil
}
