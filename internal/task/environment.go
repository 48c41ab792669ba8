package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"hone/engine"
	"hone/internal/config"
	"hone/internal/data"
	"hone/internal/usage"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
)

// Environment is the task that a GRPO config describes. Training, validation and evaluation all play it.
type Environment struct {
	Driver  rollout.Driver
	Rewards *reward.Set
	// Train and Eval are whole: eval.max_rows has not been applied.
	Train, Eval []data.Example

	config        config.Config
	format        *chat.Format
	source        rollout.Source // nil where the examples come from [data]
	longestPrompt int
	closers       []io.Closer
}

// EnvironmentOptions are what an environment needs beside its config.
type EnvironmentOptions struct {
	Log io.Writer // receives what Python prints
	// Format is the local model's. With it, every prompt is rendered and must fit. It is nil for a remote model.
	Format *chat.Format
	// CacheDir keeps the judges' verdicts and their count of calls. Without it they last as long as the Environment.
	CacheDir string

	rank      Rank
	checkIDs  func([]int32) error
	rewardDir string // the folder of the rewards' files, if not the config's
}

// OpenEnvironment starts a config's tools and rewards, and reads and checks its examples.
func OpenEnvironment(ctx context.Context, c config.Config, o EnvironmentOptions) (*Environment, error) {
	c.Train.MaxContextTokens = cmp.Or(c.Train.MaxContextTokens, defaultContext)
	if o.Log == nil {
		o.Log = io.Discard
	}
	e := &Environment{config: c, format: o.Format}
	err := e.openDriver(ctx, o)
	if err == nil {
		err = e.loadExamples(ctx, o)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.Rewards.KnowAnswers(slices.Concat(e.Train, e.Eval))
	return e, nil
}

// Close ends the environment's processes and connections.
func (e *Environment) Close() (err error) {
	for _, c := range slices.Backward(e.closers) {
		err = errors.Join(err, c.Close())
	}
	e.closers = nil
	return err
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (e *Environment) loadExamples(ctx context.Context, o EnvironmentOptions) (err error) {
	c := e.config
	check := func(example data.Example) (data.Example, error) { return example, e.check(example, o.checkIDs) }
	if e.source == nil {
		if c.Data.Train == "" {
			return usage.Errorf(`data.train is missing, and the environment has no examples of its own; add train = "FILE" under [data]`)
		}
		e.Train, e.Eval, err = preflight(ctx, c.Data, check, func(path string, accept func(data.Example) error) ([]data.Example, error) {
			return data.ReadExamples(path, c.PromptOptions(accept))
		})
		return err
	}
	load := func(split string) ([]data.Example, error) {
		examples, err := e.source.Examples(ctx, split)
		if err != nil {
			return nil, err
		}
		place := 0
		return convertAll(ctx, "the environment's "+split+" examples", examples, func(example data.Example) (int, data.Example, error) {
			place++
			return place, example, e.check(example, o.checkIDs)
		})
	}
	if e.Train, err = load("train"); err != nil {
		return err
	} else if len(e.Train) == 0 {
		return usage.Errorf("the environment has no train examples")
	}
	e.Eval, err = load("eval")
	return err
}

// check refuses an example that the driver cannot play, or whose prompt does not fit.
func (e *Environment) check(example data.Example, checkIDs func([]int32) error) error {
	opening, err := e.Driver.Preview(example)
	if err != nil || e.format == nil || len(opening.Messages) == 0 {
		return err
	}
	format := e.format
	if e.config.Data.Legacy {
		format = format.Lenient()
	}
	prompt, err := format.CheckedPrompt(opening, e.config.Thinking)
	if err != nil {
		return err
	}
	if limit := e.config.Train.MaxContextTokens; len(prompt) >= limit {
		return fmt.Errorf("the prompt has %d tokens, which leaves no room for a reply within %d; shorten it, or raise train.max_context_tokens", len(prompt), limit)
	}
	e.longestPrompt = max(e.longestPrompt, len(prompt))
	if checkIDs != nil {
		return checkIDs(prompt)
	}
	return nil
}

// Sampling returns the config's settings at a temperature. Each task supplies the seeds.
func (e *Environment) Sampling(temperature float64) rollout.Sampling {
	c := e.config
	return rollout.Sampling{
		Temperature: temperature, Thinking: c.Thinking,
		MaxNewTokens: c.Train.MaxNewTokens, MaxContext: c.Train.MaxContextTokens, MaxTime: seconds(c.Env.EpisodeSeconds),
	}
}

// judgeMargin is the room that a local judge gets beyond what it judges: for its instructions and the row's answer.
const judgeMargin = 1024

// Needs says what an engine must be planned for, to play that many rollouts at once. positions is the model's own limit.
func (e *Environment) Needs(rollouts, positions int) engine.Options {
	c := e.config.Train
	o := engine.Options{Context: min(c.MaxContextTokens, positions), NewTokens: c.MaxNewTokens, Lanes: rollouts}
	if loop, ok := e.Driver.(*rollout.Loop); ok && (loop.Tools == nil || loop.Limits.MaxTurns == 1) {
		o.Context = min(o.Context, e.longestPrompt+c.MaxNewTokens)
	} else {
		// Tool output has no bound but the context. Most episodes use a part of it, and a full cache only makes some wait.
		o.NewTokens = max(o.NewTokens, o.Context/4)
	}
	o.Context = max(o.Context, min(judgeContext(e.config, e.format, o.Context), positions))
	return o
}

// judgeContext returns the tokens that the local judges need for episodes of that length, or 0 if there are none.
func judgeContext(c config.Config, format *chat.Format, episode int) (tokens int) {
	for _, spec := range c.Rewards {
		verdict, shown := reward.LocalTokens([]reward.Spec{spec}), episode
		if verdict == 0 {
			continue
		}
		if spec.Kind == "ranking" {
			shown = min(c.Train.GroupSize*episode, c.Train.MaxContextTokens)
		}
		// A verdict that cannot be read is asked for again, twice, in the same conversation.
		tokens = max(tokens, shown+len(format.Tokenizer().Encode(spec.Rubric))+3*verdict+judgeMargin)
	}
	return tokens
}

// Collect plays the tasks on a local engine that was planned by Needs. The base model answers any judge that has no base_url.
func (e *Environment) Collect(ctx context.Context, local *engine.Engine, adapter *engine.Adapter, temperature float64, tasks []rollout.Task) (groups [][]rollout.Rollout, err error) {
	err = e.serve(ctx, local, adapter, func(ctx context.Context, model rollout.Model) (err error) {
		groups, err = rollout.Collect(ctx, e.Driver, model, e.Sampling(temperature), tasks)
		return err
	})
	return groups, err
}

func (e *Environment) serve(ctx context.Context, local *engine.Engine, adapter *engine.Adapter, work func(context.Context, rollout.Model) error) error {
	return local.Serve(ctx, func(ctx context.Context, s *engine.Sampler) error {
		ctx = rollout.WithJudge(ctx, &rollout.Local{Sampler: s, Format: e.format.Base()}, local.Context())
		return work(ctx, &rollout.Local{Sampler: s, Format: e.format, Adapter: adapter})
	})
}
