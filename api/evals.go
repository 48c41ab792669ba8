package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"hone/internal/config"
	"hone/internal/eval/results"
	"hone/internal/runs"
	"hone/internal/usage"
)

func (s *server) evalRoutes() {
	route(s, operation(http.MethodPost, "/v1/evals", "evaluate", "Evaluate a run or a config as 'hone eval' does, and return the report"), s.evaluate)
	read(s, "/v1/evals", "list-evals", "List the evals", s.listEvals)
	read(s, "/v1/evals/{id}", "get-eval", "Read an eval's report", getEval)
}

func (s *server) listEvals(*struct{}) (*reply[any], error) {
	all, err := results.List()
	if all == nil {
		return nil, err
	} else if err != nil {
		_, _ = fmt.Fprintf(s.options.Log, "left out of the list: %v\n", err)
	}
	return respond[any](all, nil)
}

type evalRequest struct {
	Body struct {
		PostedConfig
		Run string   `json:"run,omitempty" doc:"The run to evaluate. With a config too, that gives the task."`
		Set []string `json:"set,omitempty" doc:"KEY=VALUE, for the keys of [eval] but its models, and device"`
	}
}

// evalKeys name no file, and so need no confining. A posted config can give the others.
var evalKeys = []string{"device", "eval.samples", "eval.k", "eval.temperature", "eval.max_rows", "eval.max_new_tokens", "eval.pass_reward", "eval.pass_threshold"}

func (s *server) evaluate(ctx context.Context, r *evalRequest) (*reply[any], error) {
	args := []string{"eval"}
	for _, set := range r.Body.Set {
		if key, _, _ := strings.Cut(set, "="); !slices.Contains(evalKeys, key) {
			return nil, usage.Errorf("set can change only %s; send a config for %q", strings.Join(evalKeys, ", "), key)
		}
		args = append(args, "--set="+set)
	}
	var in input
	if r.Body.Run != "" {
		run, err := runs.Find(r.Body.Run)
		if err != nil {
			return nil, err
		}
		_, at, _ := strings.Cut(r.Body.Run, "@")
		args = append(args, strings.TrimSuffix(run.ID()+"@"+at, "@"))
	}
	if r.Body.Run == "" || r.Body.Config != nil {
		if r.Body.Config != nil {
			config.CompleteForEval(r.Body.Config)
		}
		var err error
		if in, err = s.forCommand(&r.Body.PostedConfig); err != nil {
			return nil, err
		}
		args = append(args, "-")
	}
	var report any
	err := s.command(ctx, in, &report, args...)
	return respond(report, err)
}

type evalQuery struct {
	ID          string   `path:"id"`
	By          []string `query:"by,explode" doc:"Columns to split the results by"`
	Transcripts bool     `query:"transcripts"`
}

func getEval(q *evalQuery) (*reply[any], error) {
	e, err := results.Find(q.ID)
	if errors.Is(err, results.ErrNotFound) {
		return nil, huma.Error404NotFound(err.Error())
	} else if err != nil {
		return nil, err
	}
	report, err := e.Report(results.ReportOptions{By: q.By, Transcripts: q.Transcripts})
	return respond[any](report, err)
}
