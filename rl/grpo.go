package rl

import (
	"context"
	"slices"

	"hone/engine"
	"hone/internal/config"
	"hone/internal/data"
	"hone/internal/random"
	"hone/model/chat"
	"hone/rollout"
)

// grpo plays a group of episodes of each example, and moves towards the better ones.
type grpo struct {
	config    config.Config
	env       *Environment
	eval      []data.Example
	positions int // the model's
	canaries  []canary
}

func newGRPO(ctx context.Context, b *base, format *chat.Format, c config.Config) (method, error) {
	env, err := OpenEnvironment(ctx, c, EnvironmentOptions{Log: &b.prints, Format: format, CacheDir: c.CacheDir, rank: b.rank, checkIDs: b.checkIDs})
	if err != nil {
		return nil, err
	}
	g := &grpo{config: c, env: env, eval: evalRows(env.Eval, c.Eval.MaxRows), positions: b.checkpoint.Config.Positions}
	return g, nil
}

func (g *grpo) rows() (train, eval int) { return len(g.env.Train), len(g.eval) }

func (g *grpo) close() { _ = g.env.Close() }

func (g *grpo) needs() engine.Options {
	c := g.config.Train
	o := g.env.Needs(max(c.GlobalBatchSize*c.GroupSize, len(g.eval)*g.evalSamples()), g.positions)
	o.BatchTokens = c.GlobalBatchSize * c.GroupSize * o.Context
	return o
}

// evalSamples returns the rollouts of each eval prompt. Greedy ones would all be the same.
func (g *grpo) evalSamples() int {
	if g.config.Eval.Temperature == 0 {
		return 1
	}
	return g.config.Eval.Samples
}

// groupSeeds returns one for each sample of the group at a place in a step.
func groupSeeds(c config.Config, samples int, stream uint64, step, place int) []uint64 {
	seeds := make([]uint64, samples)
	for i := range seeds {
		seeds[i] = random.Hash(uint64(c.Train.Seed), stream, uint64(step), uint64(place), uint64(i))
	}
	return seeds
}

func (g *grpo) step(ctx context.Context, t *trainer, batch []int) (outcome, error) {
	c := g.config.Train
	tasks := make([]rollout.Task, len(batch))
	for i, row := range batch {
		tasks[i] = rollout.Task{Example: g.env.Train[row], Split: "train", Seeds: groupSeeds(g.config, c.GroupSize, streamTrain, t.step+1, i)}
	}
	t.report("sampling", false)
	groups, err := g.collect(ctx, t, tasks, c.Temperature)
	if groups == nil {
		return outcome{}, err
	}
	out := g.summarise(tasks, groups)
	if err != nil {
		return out, err
	}
	l := g.newLesson(groups)
	split := t.team.split(l.batch, l.sizes)
	out.tokens = make([]int, len(t.team.members))
	for i, device := range t.team.dealTasks(tasks) {
		if l.sizes[i] > 0 { // a group that is not trained counts where it was sampled
			device = split.owners[i]
		}
		out.tokens[device] += groupTokens(groups[i])
	}
	if !slices.ContainsFunc(groups, anyScored) {
		t.skip(out.failure)
		out.failure = nil
		return out, nil
	}
	t.report("training", false)
	return out, g.learn(ctx, t, l, split, out.scalars)
}

func groupTokens(group []rollout.Rollout) int {
	tokens := group[0].PromptTokens // siblings share it
	for _, r := range group {
		tokens += len(r.Sequence.IDs) - r.PromptTokens
	}
	return tokens
}

// evaluate draws the same random numbers at every step, so that differences come from the adapter.
func (g *grpo) evaluate(ctx context.Context, t *trainer) (outcome, error) {
	tasks := make([]rollout.Task, len(g.eval))
	for i, example := range g.eval {
		tasks[i] = rollout.Task{Example: example, Split: "eval", Seeds: groupSeeds(g.config, g.evalSamples(), streamEval, 0, i)}
	}
	groups, err := g.collect(ctx, t, tasks, g.config.Eval.Temperature)
	if groups == nil {
		return outcome{}, err
	}
	return g.summarise(tasks, groups), err
}
