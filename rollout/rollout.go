// Package rollout turns examples into scored episodes.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"hone/data"
	"hone/engine"
	"hone/model/chat"
	"hone/rollout/reward"
)

// Why a rollout ended. All but a reward_error are scored and trained.
const (
	completed       = "finished"
	OutputExceeded  = "output_exceeded"
	ContextExceeded = "context_exceeded"
	rewardError     = "reward_error"
)

// Task asks for a group of rollouts of one example.
type Task struct {
	Example data.Example
	Prompt  []int32
	Seeds   []uint64 // one for each rollout
}

// Rollout is one episode. Its ids are those that were sampled, never re-encoded text.
type Rollout struct {
	IDs      []int32
	LogProbs []float32 // the sampler's
	Messages []chat.Message
	Reason   string
	// Score is nil if the rollout could not be scored, which is not a zero. Err says why.
	Score *reward.Score
	Err   error
}

// Environment holds the rules that episodes follow.
type Environment struct {
	Format       *chat.Format
	Rewards      *reward.Set
	MaxNewTokens int
	MaxContext   int
}

// Collect samples and scores the tasks' rollouts. They come back by task and
// seed, whatever order they finished in. Rewards run while sampling goes on.
func (env Environment) Collect(ctx context.Context, e *engine.Engine, tasks []Task, temperature float32) ([][]Rollout, error) {
	groups, requests := make([][]Rollout, len(tasks)), make([]engine.Request, len(tasks))
	total := 0
	for i, t := range tasks {
		groups[i] = make([]Rollout, len(t.Seeds))
		requests[i] = engine.Request{
			Prompt: t.Prompt, Seeds: t.Seeds, MaxTokens: min(env.MaxNewTokens, env.MaxContext-len(t.Prompt)),
			Stop: env.Format.StopIDs(), Temperature: temperature,
		}
		total += len(t.Seeds)
	}

	finished := make(chan engine.Sample, total)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer close(finished)
		return e.Generate(ctx, engine.Live, requests, func(s engine.Sample) error {
			finished <- s
			return nil
		})
	})
	both.Go(func() (err error) {
		for s := range finished {
			if groups[s.Request][s.Index], err = env.score(ctx, tasks[s.Request], s); err != nil {
				return err
			}
		}
		return nil
	})
	return groups, both.Wait()
}

// score fails only where the run must end. A scorer's outage leaves the rollout without a score.
func (env Environment) score(ctx context.Context, t Task, s engine.Sample) (Rollout, error) {
	r := Rollout{IDs: s.IDs, LogProbs: s.LogProbs, Reason: completed}
	switch {
	case s.Stopped:
	case len(s.IDs) == env.MaxNewTokens:
		r.Reason = OutputExceeded
	default:
		r.Reason = ContextExceeded
	}
	reply := env.Format.Tokenizer().Decode(s.Content())
	if env.Format.OpensThinking(t.Prompt) {
		reply = "<think>\n" + reply
	}
	r.Messages = append(slices.Clone(t.Example.Messages), chat.Message{Role: "assistant", Content: reply})

	score, err := env.Rewards.Score(ctx, reward.Episode{Example: t.Example, Messages: r.Messages, Tokens: len(s.IDs), MaxTokens: env.MaxNewTokens})
	switch {
	case ctx.Err() != nil:
		return r, ctx.Err()
	case errors.Is(err, reward.ErrMalformed):
		return r, fmt.Errorf("scoring the example on line %d: %w", t.Example.Line, err)
	case err != nil:
		r.Reason, r.Err = rewardError, err
	default:
		r.Score = &score
	}
	return r, nil
}
