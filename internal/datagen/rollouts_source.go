package datagen

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"hone/internal/data"
	"hone/internal/eval/results"
	"hone/internal/runs"
	"hone/internal/usage"
	"hone/model/chat"
)

// candidate is a rollout whose transcript may not have been read yet.
type candidate struct {
	runs.Rollout
	turns int // that the model wrote, in an eval
}

// rolloutSource is the rollouts of one split of a run or an eval.
type rolloutSource struct {
	name, split string
	rollouts    []candidate
	deleted     map[int]int // the rollouts that are gone, by step
	// load returns a transcript, and how many of its assistant turns came with the prompt.
	load func(candidate) (c chat.Conversation, given int, err error)
}

func openRollouts(ref, split string, models []string) (s *rolloutSource, err error) {
	e, err := results.Find(ref)
	switch {
	case err == nil:
		s, err = evalRollouts(e, split, models)
	case !errors.Is(err, results.ErrNotFound):
	case len(models) > 0:
		err = fmt.Errorf("--model picks among the models of an eval, and %w", err)
	default:
		s, err = runRollouts(ref, cmp.Or(split, "train"))
	}
	if err == nil && len(s.rollouts) == 0 {
		err = usage.Errorf("%s has no %s rollouts; GRPO runs and evals with rewards store them", s.name, s.split)
	}
	return s, err
}

// runRollouts takes those up to the step that RUN@STEP names.
func runRollouts(ref, split string) (*rolloutSource, error) {
	run, err := runs.Find(ref)
	if err != nil {
		return nil, err
	}
	summary, err := run.Summary()
	if err != nil {
		return nil, err
	}
	listed, err := run.Rollouts(runs.RolloutFilter{Mode: split})
	if err != nil {
		return nil, err
	}
	s, columns := &rolloutSource{name: "run " + run.ID(), split: split}, run.Config().Data
	s.deleted, err = run.DeletedRollouts(split)
	maps.DeleteFunc(s.deleted, func(step, _ int) bool { return step > summary.Step })
	for _, r := range listed {
		if r.Step <= summary.Step {
			s.rollouts = append(s.rollouts, candidate{Rollout: r})
		}
	}
	if err == nil && len(s.rollouts) == 0 && len(s.deleted) > 0 {
		return nil, usage.Errorf("train.keep_transcripts has deleted the %s rollouts of %s up to step %d; name a later step", split, s.name, summary.Step)
	} else if err == nil && len(s.rollouts) == 0 && len(listed) > 0 {
		return nil, usage.Errorf("%s is step %d, which has no %s rollouts before it; name a later step, or the run alone", ref, summary.Step, split)
	}
	s.load = func(c candidate) (chat.Conversation, int, error) {
		r, err := run.Rollout(c.ID)
		// A row that only a template or a class can read gives no messages, and so no turns.
		example, _ := data.Row{JSON: r.Row}.AsExample(columns.Prompt, columns.Answer)
		return chat.Conversation{Messages: r.Messages, Tools: r.Tools}, assistantTurns(example.Messages), err
	}
	return s, err
}

func evalRollouts(e *results.Eval, split string, models []string) (*rolloutSource, error) {
	var names []string
	for _, m := range e.Models {
		names = append(names, m.Name)
	}
	for _, name := range models {
		if !slices.Contains(names, name) {
			return nil, usage.Errorf("eval %s has no model %q; its models are %s", e.ID, name, strings.Join(names, ", "))
		}
	}
	all, err := e.Rollouts()
	all = slices.DeleteFunc(all, func(r results.Rollout) bool { return len(models) > 0 && !slices.Contains(models, r.Model) })
	if split == "" && slices.ContainsFunc(all, func(r results.Rollout) bool { return r.Split == "train" }) {
		split = "train"
	}
	s := &rolloutSource{name: "eval " + e.ID, split: cmp.Or(split, "eval")}
	for _, r := range all {
		if r.Split == s.split {
			r.ID, r.ExampleID = fmt.Sprintf("%s/%s/%d/%d", r.Model, r.Split, r.Prompt, r.Sample), strconv.Itoa(r.Prompt)
			s.rollouts = append(s.rollouts, candidate{r.Rollout, r.Turns})
		}
	}
	s.load = func(c candidate) (chat.Conversation, int, error) {
		return chat.Conversation{Messages: c.Messages, Tools: c.Tools}, assistantTurns(c.Messages) - c.turns, nil
	}
	return s, err
}

func assistantTurns(messages []chat.Message) (n int) {
	for _, m := range messages {
		if m.Role == "assistant" {
			n++
		}
	}
	return n
}
