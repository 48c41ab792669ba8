package rl

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"hone/internal/config"
	"hone/internal/python"
	"hone/internal/runs"
	"hone/internal/usage"
)

// Launch stores the bundle of a config, checks the stored copy, and makes it a pending run
// for the job to train. A launch that is refused leaves no run behind.
func Launch(ctx context.Context, c config.Config, o Options) (*Job, *runs.Run, error) {
	draft, err := runs.Stage(c)
	if err != nil {
		return nil, nil, err
	}
	defer draft.Discard()
	job, err := Prepare(ctx, draft.Config(), o)
	if err != nil {
		return nil, nil, draftError{err, draft}
	}
	run, err := job.commit(ctx, draft)
	if err != nil {
		job.Close()
		return nil, nil, draftError{err, draft}
	}
	return job, run, nil
}

func (j *Job) commit(ctx context.Context, draft *runs.Draft) (*runs.Run, error) {
	if err := j.screen(ctx, draft.Original); err != nil {
		return nil, err
	}
	uses, err := j.dependencies(ctx)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	return draft.Commit(uses)
}

// draftError names the user's files in place of their copies, which are about to be removed.
type draftError struct {
	error
	draft *runs.Draft
}

func (e draftError) Unwrap() error { return e.error }

func (e draftError) Error() string {
	message := e.draft.Original(e.error.Error())
	if strings.Contains(message, "ModuleNotFoundError") || strings.Contains(message, "FileNotFoundError") {
		message += "\na run works on copies of the project's files; if this is one of them, list it in env.include"
	}
	return message
}

// Resume prepares a job that continues a run from its bundle, and amends the run by each KEY=VALUE of sets.
// It refuses a model that has changed since the launch. A resume that is refused changes nothing.
func Resume(ctx context.Context, run *runs.Run, sets []string, o Options) (*Job, error) {
	c, stored, err := resumedConfig(run, sets)
	if err != nil {
		return nil, err
	}
	edited, err := run.CheckBundle(ctx, stored)
	if err != nil {
		return nil, err
	}
	warning := "warning: files in the run's own bundle have changed since it began: " + strings.Join(edited, ", ")
	o.runDir = run.Dir()
	job, err := Prepare(ctx, c, o)
	if err != nil && stored.Model.SHA256 != "" { // a model that no longer loads is one that has changed
		if now, hashErr := runs.HashModel(ctx, c.Model); hashErr == nil && len(now.Files) > 0 {
			err = cmp.Or(refuseChanged(run, stored.Model, now), err)
		}
	}
	switch {
	case err != nil && edited != nil:
		return nil, fmt.Errorf("%w\n%s", err, warning)
	case err != nil:
		return nil, err
	case edited != nil:
		job.notef("%s", warning)
	}
	job.config.Model = run.Config().Model
	if stored.Model.SHA256 == "" {
		err = job.admit(ctx, run)
	} else {
		err = job.compare(ctx, run, stored)
	}
	if err == nil {
		err = run.Amend(sets)
	}
	if err != nil {
		job.abandon(err)
		return nil, err
	}
	return job, nil
}

func resumedConfig(run *runs.Run, sets []string) (c config.Config, stored runs.Inventory, err error) {
	if c, err = run.Amended(sets); err == nil {
		stored, err = run.Inventory()
	}
	c.Model = stored.Model.Pin(c.Model)
	return c, stored, err
}

// admit makes a launch's checks on a run that was queued without them.
func (j *Job) admit(ctx context.Context, run *runs.Run) error {
	if err := j.checkStops(j.format, j.config.Method); err != nil {
		return err
	}
	if err := j.screen(ctx, func(message string) string { return message }); err != nil {
		return err
	}
	uses, err := j.dependencies(ctx)
	if err != nil {
		return err
	}
	return run.Identify(uses)
}

// PlannedBytes returns the memory that the job has planned on its first GPU, or in all on the CPU.
func (j *Job) PlannedBytes() int {
	bytes := j.engine.Plan().Bytes()
	for _, w := range j.team.workers[1:] {
		if w.device.Info().Host {
			bytes += w.engine.Plan().Bytes()
		}
	}
	return bytes
}

func (j *Job) dependencies(ctx context.Context) (uses runs.Dependencies, err error) {
	if uses.Model, err = runs.HashModel(ctx, j.dir); err != nil {
		return uses, err
	}
	if err := j.checkSettled(); err != nil {
		return uses, err
	}
	if j.dir != j.config.Model {
		uses.Model.Revision = filepath.Base(j.dir)
	}
	if j.config.RunsPython() {
		uses.Packages, err = python.Packages(ctx, j.config.Env.Python)
	}
	return uses, err
}

// compare refuses a model that is not the stored one, and warns of any other change.
func (j *Job) compare(ctx context.Context, run *runs.Run, stored runs.Inventory) error {
	now, err := j.dependencies(ctx)
	if err != nil {
		return err
	}
	if err := refuseChanged(run, stored.Model, now.Model); err != nil {
		return err
	}
	var packages []string
	for _, name := range changed(stored.Packages, now.Packages) {
		packages = append(packages, fmt.Sprintf("%s from %s to %s", name, cmp.Or(stored.Packages[name], "none"), cmp.Or(now.Packages[name], "none")))
	}
	if stored.Packages != nil && packages != nil {
		j.notef("warning: Python packages have changed since the run began, and its rewards may too: %s", strings.Join(packages, ", "))
	}
	return ctx.Err()
}

func refuseChanged(run *runs.Run, stored, now runs.ModelHash) error {
	if files := changed(stored.Files, now.Files); len(files) > 0 {
		return usage.Errorf("the model %s has changed since the run began (%s); put the original files back, "+
			"or start a new run with --set adapter=%s", run.Config().Model, strings.Join(files, ", "), run.ID())
	}
	return nil
}

// changed returns the keys whose values differ, sorted.
func changed(before, after map[string]string) []string {
	keys := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return before[key] == after[key] })
}
