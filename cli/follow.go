package cli

import (
	"context"
	"strings"
	"time"

	"hone/internal/runs"
	"hone/rl"
)

// watch shows a run's progress as `hone train` does, and returns the run once it has ended.
func (a *app) watch(ctx context.Context, run view, past bool) (s runs.Summary, err error) {
	if s, err = run.Summary(); err != nil {
		return s, err
	}
	defer a.console.show("")
	meter, waiting := meter{console: a.console}, ""
	err = run.follow(ctx, past, watcher{
		event: func(e runs.Event) error {
			if e.Log != nil && !strings.HasPrefix(e.Log.Message, "waiting for") { // the status says that
				a.console.notef("%s", e.Log.Message)
			}
			if len(e.Scalars) == 0 {
				return nil
			}
			if s.TotalSteps == 0 { // the status that tells it follows these events
				if now, err := run.Summary(); err == nil {
					s.TotalSteps = now.TotalSteps
				}
			}
			p := rl.Progress{Phase: "training", Step: e.Step, Total: s.TotalSteps, Done: true, Scalars: map[string]float64{}}
			for name, value := range e.Scalars {
				p.Scalars[name] = point(e.Step, value).Value
			}
			if e.Mode == "eval" {
				p.Phase = "evaluating"
			}
			p.Remaining = time.Duration(p.Scalars["perf/step_seconds"] * float64(p.Total-p.Step) * float64(time.Second))
			meter.update(p)
			return nil
		},
		status: func(now runs.Summary) error {
			if s = now; s.Waiting != waiting && s.Waiting != "" {
				a.console.notef("waiting %s", s.Waiting)
			}
			waiting = s.Waiting
			return nil
		},
	})
	return s, err
}

func ignore[T any](T) error { return nil }

// followLogs prints each line by itself, so with --json it gives one object a line.
func (a *app) followLogs(ctx context.Context, run view) error {
	return run.follow(ctx, true, watcher{status: ignore[runs.Summary], event: func(e runs.Event) error {
		if e.Log == nil {
			return nil
		}
		return a.print(e.Log, func(t *text) { describeLog(t, *e.Log) })
	}})
}

// followScalars prints each step's event with --json. For people it redraws the charts on a terminal, and elsewhere draws them at the end.
func (a *app) followScalars(ctx context.Context, run view, mode string, describe func(*text, map[string][]runs.Point)) error {
	series, stale := map[string][]runs.Point{}, true
	return run.follow(ctx, true, watcher{
		event: func(e runs.Event) error {
			if e.Kind != "rewind" && e.Mode != mode {
				return nil
			}
			if a.json {
				return a.print(e, nil)
			}
			for name, points := range series {
				for len(points) > 0 && (points[len(points)-1].Step > e.Step || points[len(points)-1].Step == e.Step && e.Kind != "rewind") {
					points = points[:len(points)-1]
				}
				if series[name] = points; len(points) == 0 {
					delete(series, name)
				}
			}
			for name, value := range e.Scalars {
				series[name] = append(series[name], point(e.Step, value))
			}
			stale = true
			return nil
		},
		status: func(s runs.Summary) error {
			screen := isTerminal(a.stdout)
			if a.json || !s.Status.Ended() && (!screen || !stale) {
				return nil
			}
			stale = false
			return a.print(nil, func(t *text) {
				if screen {
					t.done.WriteString(clearScreen)
				}
				t.linef("run %s is %s at step %d of %d\n", s.ID, s.Status, s.Step, s.TotalSteps)
				describe(t, series)
			})
		},
	})
}
