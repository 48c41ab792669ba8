package rl

import (
	"fmt"
	"math"
	"slices"

	"hone/internal/runs"
	"hone/rl/evals"
	"hone/rollout"
)

// scored leaves out the rollouts that have no reward. They count in no statistic but "failed".
func scored(group []rollout.Rollout) []rollout.Rollout {
	return slices.DeleteFunc(slices.Clone(group), func(r rollout.Rollout) bool { return r.Score == nil })
}

func anyScored(group []rollout.Rollout) bool { return len(scored(group)) > 0 }

func allScored(group []rollout.Rollout) bool { return len(scored(group)) == len(group) }

func totals(group []rollout.Rollout) []float64 {
	rewards := make([]float64, len(group))
	for i, r := range group {
		rewards[i] = r.Score.Total
	}
	return rewards
}

// summarise gives the scalars and stored rollouts of a step or an evaluation.
func (g *grpo) summarise(tasks []rollout.Task, groups [][]rollout.Rollout) outcome {
	var out outcome
	var failures []error
	series, c := map[string][]float64{}, g.config.Eval
	note := func(name string, value float64) { series[name] = append(series[name], value) }
	for i, group := range groups {
		var passes []float64
		for sample, r := range group {
			out.rollouts = append(out.rollouts, stored(tasks[i], sample, r))
			note("response_length", float64(r.Tokens))
			note("turns", float64(r.Turns))
			note("tool_calls", float64(r.ToolCalls))
			note("failed", indicator(r.Score == nil))
			note("truncated", indicator(rollout.Truncated(r.Reason)))
			if r.Score == nil {
				failures = append(failures, r.Err)
				continue
			}
			note("reward", r.Score.Total)
			for name, value := range r.Score.Components {
				note("reward/"+name, value)
			}
			merit := r.Score.Total // where the environment supplies every component, none is the first
			if c.PassReward != "" {
				merit = r.Score.Components[c.PassReward]
			}
			passes = append(passes, indicator(merit >= c.PassThreshold))
		}
		if len(passes) > 0 {
			note("pass_at_k", evals.MaxAtK(passes, c.K))
			note("max_at_k", evals.MaxAtK(totals(scored(group)), c.K))
			series["solve_rate"] = append(series["solve_rate"], passes...)
		}
	}
	if len(failures) > 0 {
		out.failure = fmt.Errorf("%d of %d rollouts got no reward, the first because: %w", len(failures), len(out.rollouts), failures[0])
	}
	out.scalars = make(map[string]float64, len(series))
	for name, values := range series {
		out.scalars[name] = mean(values)
	}
	if rewards := series["reward"]; len(rewards) > 0 {
		out.scalars["reward_max"], out.scalars["reward_std"] = slices.Max(rewards), deviation(rewards)
	}
	return out
}

// deviation is the standard deviation of the values themselves, so that one value has 0.
func deviation(values []float64) float64 {
	centre, squares := mean(values), 0.0
	for _, v := range values {
		squares += (v - centre) * (v - centre)
	}
	return math.Sqrt(squares / float64(len(values)))
}

func stored(t rollout.Task, sample int, r rollout.Rollout) runs.Rollout {
	record := runs.Rollout{
		ExampleID: t.Example.ID, Sample: sample, TerminationReason: r.Reason, Tokens: r.Tokens,
		Messages: r.Messages, Tools: r.Conversation.Tools, Row: t.Example.Row,
	}
	if r.Score == nil {
		record.Error = r.Err.Error()
	} else {
		record.Reward, record.Rewards, record.Notes = &r.Score.Total, r.Score.Components, r.Score.Notes
	}
	return record
}

func indicator(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
