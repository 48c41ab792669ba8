package rl

import (
	"cmp"
	"context"
	"io"

	"hone/internal/job"
	"hone/internal/launch"
	"hone/internal/runs"
	"hone/internal/secret"
)

// Options says how Train changes a config, and where it reports.
type Options struct {
	// Set lays each KEY=VALUE over the config, as --set does.
	Set []string
	// Log hears what `hone train` writes to standard error, but for the progress. It may be nil.
	Log io.Writer
	// Progress, unless nil, is called as each phase begins, and as each step and evaluation ends.
	Progress func(Progress)
}

// Result is a run that has ended.
type Result struct {
	Run     string // its id, by which every command knows it
	Step    int    // the last that it took
	Adapter string // the folder of its last adapter, if it saved one
}

// Train is `hone train`: it makes a run of the config at path, waits for its devices, and trains it.
// After a cancelled context or `hone stop`, the run has saved, and the error is context.Canceled.
// Secrets are hidden in the log and in the error.
func Train(ctx context.Context, path string, o Options) (_ Result, err error) {
	log := &secret.Writer{To: cmp.Or(o.Log, io.Discard)}
	defer func() {
		log.Flush()
		err = secret.HideError(err)
	}()
	c, err := runs.LoadConfig(path, o.Set)
	if err != nil {
		return Result{}, err
	}
	started := launch.Start(ctx, launch.Request{Config: c}, job.Options{Log: log})
	defer started.Close()
	if err = started.Err; started.Run == nil {
		return Result{}, err
	} else if started.Job != nil {
		_, err = Run(ctx, started.Job, started.Run, o.Progress)
	}
	s, readErr := started.Run.Summary()
	if err == nil && s.Status == runs.Stopped {
		err = context.Canceled
	}
	return Result{Run: started.Run.ID(), Step: s.Step, Adapter: s.Adapter}, cmp.Or(err, readErr)
}
