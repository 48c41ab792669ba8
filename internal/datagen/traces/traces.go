// Package traces turns an application's logged model calls into training rows.
package traces

import (
	"context"
	"math"
	"regexp"
	"slices"
	"time"

	"hone/internal/datagen"
	"hone/internal/datagen/pipeline"
	"hone/internal/usage"
)

// Options say what to read, what to keep and what to write.
type Options struct {
	datagen.Options
	// From is "braintrust", "langfuse" or "langsmith".
	From string `json:"from"`
	// As is "sft", "grpo" or "dpo".
	As string `json:"as"`
	// URL is the server, where it is not the one in the provider's own environment variable, or its cloud.
	URL string `json:"url,omitempty"`
	// Calls count from Since, and before Until.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`

	// Score names the recorded score to use. By default all are averaged.
	Score string `json:"score,omitempty"`
	// MinScore, unless nil, is the least recorded score of a turn to learn from.
	MinScore *float64 `json:"min_score,omitempty"`
	// Margin is what a chosen reply's score must exceed the rejected one's by.
	Margin float64 `json:"margin"`
	// MinChars is the least length of a turn without a tool call.
	MinChars int `json:"min_chars"`
	// Relay is the greatest share of a turn's words that may come from one tool result.
	Relay float64 `json:"relay"`
	// Keep names filters to leave out: "near", "trivial" or "personal".
	Keep []string `json:"keep,omitempty"`
	// Redact holds further regular expressions to replace. They may spell out
	// what is to be hidden, so the manifest omits them.
	Redact []string `json:"-"`

	// Judge is a rubric, or "pivot". With "" there is no judge.
	Judge          string               `json:"judge,omitempty"`
	JudgeThreshold float64              `json:"judge_threshold"`
	JudgeModel     datagen.ModelOptions `json:"judge_model,omitzero"`
}

func (o Options) needsScores() bool { return o.As == "dpo" || o.MinScore != nil }

func (o Options) keeps(filter string) bool { return slices.Contains(o.Keep, filter) }

func (o Options) check() error {
	for _, filter := range o.Keep {
		if !slices.Contains([]string{"near", "trivial", "personal"}, filter) {
			return usage.Errorf("--keep takes near, trivial or personal, not %q", filter)
		}
	}
	switch {
	case providers[o.From].spans == nil:
		return usage.Errorf("--from must be braintrust, langfuse or langsmith, not %q", o.From)
	case !slices.Contains([]string{"sft", "grpo", "dpo"}, o.As):
		return usage.Errorf("--as must be sft, grpo or dpo, not %q", o.As)
	case !(o.Relay >= 0 && o.Relay <= 1 && o.JudgeThreshold >= 0 && o.JudgeThreshold <= 1):
		return usage.Errorf("--relay and --judge-threshold must be from 0 to 1")
	case !(o.Margin >= 0 && o.Margin <= math.MaxFloat64), o.MinScore != nil && !(math.Abs(*o.MinScore) <= math.MaxFloat64):
		return usage.Errorf("--min-score must be a finite number, and --margin one of at least 0")
	case !o.Until.IsZero() && !o.Since.Before(o.Until):
		return usage.Errorf("--since must be before --until")
	case o.Score != "" && !o.needsScores():
		return usage.Errorf("--score does nothing without --min-score or --as dpo")
	case o.Judge == "" && o.JudgeModel.Model+o.JudgeModel.BaseURL != "":
		return usage.Errorf("the model is for a judge; give its rubric with --judge, or use --url for the tracing server")
	case o.Judge != "":
		return o.JudgeModel.Check()
	}
	return nil
}

// run is one pass from a source to a data set. Messages stay on disk throughout.
type run struct {
	options  Options
	job      *pipeline.Job
	patterns []*regexp.Regexp
	pages    *pipeline.Journal // nil for files

	calls    *pipeline.Spool
	ends     []*record                     // the last call of each conversation
	recorded map[pipeline.Digest][]*record // the calls that gave each reply
	scores   map[subject][]float64
	sessions map[string]string // by trace

	conversations *pipeline.Spool // redacted
	turns         []turn
	callsTools    bool // some turn does
}

// Run reads source, which is an export file, a folder of them or a project, and writes a data set.
func Run(ctx context.Context, source string, o Options) (*datagen.Manifest, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	r := &run{options: o, recorded: map[pipeline.Digest][]*record{}, scores: map[subject][]float64{}, sessions: map[string]string{}}
	for _, text := range o.Redact {
		pattern, err := regexp.Compile(text)
		if err != nil {
			return nil, usage.Errorf("--redact: %w", err)
		}
		r.patterns = append(r.patterns, pattern)
	}
	var err error
	if r.job, err = pipeline.Start("traces", o.Options); err != nil {
		return nil, err
	}
	defer r.job.Close()
	if o.Judge == "" {
		o.JudgeModel = datagen.ModelOptions{}
	}
	r.job.Settings = o
	if r.calls, err = r.job.NewSpool(); err != nil {
		return nil, err
	}
	if r.conversations, err = r.job.NewSpool(); err != nil {
		return nil, err
	}
	manifest, err := r.make(ctx, source)
	// The pages hold what redaction removes, so they stay only for a job that can continue.
	if r.pages != nil && (err == nil || usage.Is(err)) {
		_ = r.pages.Remove() // it may be gone already
	}
	return manifest, err
}

func (r *run) make(ctx context.Context, source string) (*datagen.Manifest, error) {
	if err := r.readCalls(ctx, source); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{r.selectTurns, r.filterTurns, r.judgeTurns, r.addRows} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return r.job.Finish()
}
