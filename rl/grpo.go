package rl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"hone/data"
	"hone/engine"
	"hone/internal/random"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
	"hone/runs"
)

// grpo samples a group of replies to each prompt, and moves towards the better ones.
type grpo struct {
	config      runs.Config
	env         rollout.Environment
	train, eval []rollout.Task // without seeds
	reference   engine.Policy
}

func newGRPO(ctx context.Context, b *base, format *chat.Format, c runs.Config) (method, error) {
	rewards, err := reward.New(c.Rewards, reward.Options{
		Dir: c.Dir, Python: c.Env.Python, Timeout: time.Duration(c.Env.TimeoutSeconds * float64(time.Second)), Log: b.log,
	})
	if err != nil {
		return nil, err
	}
	g := &grpo{
		config: c, reference: engine.Base,
		env: rollout.Environment{Format: format, Rewards: rewards, MaxNewTokens: c.Train.MaxNewTokens, MaxContext: c.Train.MaxContextTokens},
	}
	if c.Adapter != "" {
		g.reference = engine.Frozen
	}
	render := func(e data.Example) (rollout.Task, error) {
		prompt, err := g.render(e)
		if err == nil {
			err = b.checkIDs(prompt)
		}
		if err == nil {
			err = rewards.CheckExample(e)
		}
		return rollout.Task{Example: e, Prompt: prompt}, err
	}
	g.train, g.eval, err = preflight(ctx, c.Data, render, func(path string, accept func(data.Example) error) ([]data.Example, error) {
		return data.ReadExamples(path, data.PromptOptions{
			Prompt: c.Data.Prompt, Answer: c.Data.Answer, System: c.Env.System, Template: c.Env.Template, Accept: accept,
		})
	})
	if err != nil {
		g.close()
		return nil, err
	}
	g.eval = evalRows(g.eval, c.Eval.MaxRows)
	return g, nil
}

func (g *grpo) render(e data.Example) ([]int32, error) {
	prompt, err := g.env.Format.Prompt(chat.Conversation{Messages: e.Messages, Tools: e.Tools}, g.config.Thinking)
	if err != nil {
		return nil, err
	}
	if len(prompt) >= g.env.MaxContext {
		return nil, fmt.Errorf("the prompt has %d tokens, which leaves no room for a reply within %d; shorten it, or raise train.max_context_tokens",
			len(prompt), g.env.MaxContext)
	}
	if len(e.Tools) > 0 {
		if bare, _ := g.env.Format.Prompt(chat.Conversation{Messages: e.Messages}, g.config.Thinking); slices.Equal(bare, prompt) {
			return nil, errors.New("the model's chat template ignores the row's tools; use a model that supports tools, or rename the column")
		}
	}
	return prompt, nil
}

func (g *grpo) rows() (train, eval int) { return len(g.train), len(g.eval) }

func (g *grpo) close() { _ = g.env.Rewards.Close() }

func (g *grpo) needs() engine.Options {
	c, prompt := g.config.Train, 0
	for _, t := range slices.Concat(g.train, g.eval) {
		prompt = max(prompt, len(t.Prompt))
	}
	longest := min(prompt+c.MaxNewTokens, g.env.MaxContext)
	return engine.Options{
		Context: longest, NewTokens: c.MaxNewTokens, BatchTokens: c.GlobalBatchSize * c.GroupSize * longest,
		Lanes:  max(c.GlobalBatchSize*c.GroupSize, len(g.eval)*g.evalSamples()),
		Freeze: c.KLCoef > 0 && g.reference == engine.Frozen,
	}
}

// evalSamples returns the rollouts of each eval prompt. Greedy ones would all be the same.
func (g *grpo) evalSamples() int {
	if g.config.Eval.Temperature == 0 {
		return 1
	}
	return g.config.Eval.Samples
}

// seeded returns the task with a seed for each of its samples.
func (g *grpo) seeded(t rollout.Task, samples int, stream uint64, step, place int) rollout.Task {
	t.Seeds = make([]uint64, samples)
	for i := range t.Seeds {
		t.Seeds[i] = random.Hash(uint64(g.config.Train.Seed), stream, uint64(step), uint64(place), uint64(i))
	}
	return t
}

func (g *grpo) step(ctx context.Context, t *trainer, batch []int) (outcome, error) {
	c := g.config.Train
	tasks := make([]rollout.Task, len(batch))
	for i, row := range batch {
		tasks[i] = g.seeded(g.train[row], c.GroupSize, streamTrain, t.step+1, i)
	}
	t.report("sampling", false)
	groups, err := g.env.Collect(ctx, t.engine, tasks, float32(c.Temperature))
	if err != nil {
		return outcome{}, err
	}
	out := g.summarise(tasks, groups)
	if !slices.ContainsFunc(groups, func(group []rollout.Rollout) bool { return len(scored(group)) > 0 }) {
		t.skip(out.failure)
		out.failure = nil
		return out, nil
	}
	t.report("training", false)
	return out, g.learn(ctx, t, g.newLesson(tasks, groups), out.scalars)
}

// evaluate draws the same random numbers at every step, so that differences come from the adapter.
func (g *grpo) evaluate(ctx context.Context, e *engine.Engine) (outcome, error) {
	tasks := make([]rollout.Task, len(g.eval))
	for i, task := range g.eval {
		tasks[i] = g.seeded(task, g.evalSamples(), streamEval, 0, i)
	}
	groups, err := g.env.Collect(ctx, e, tasks, float32(g.config.Eval.Temperature))
	if err != nil {
		return outcome{}, err
	}
	return g.summarise(tasks, groups), nil
}
