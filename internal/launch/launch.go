// Package launch starts runs: new ones from a config, and stored ones from their bundle.
package launch

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"hone/internal/bundle"
	"hone/internal/config"
	"hone/internal/job"
	"hone/internal/python"
	"hone/internal/runs"
	"hone/internal/usage"
	"hone/internal/validate"
)

// New stores the bundle of a config, checks the stored copy, and makes it a pending run
// for the job to train. A launch that is refused leaves no run behind.
func New(ctx context.Context, c config.Config, o job.Options) (*job.Job, *runs.Run, error) {
	draft, err := runs.Stage(c)
	if err != nil {
		return nil, nil, err
	}
	defer draft.Discard()
	j, err := job.Prepare(ctx, draft.Config(), o)
	if err != nil {
		return nil, nil, draft.Explain(err)
	}
	run, err := commit(ctx, j, draft)
	if err != nil {
		j.Close()
		return nil, nil, draft.Explain(err)
	}
	return j, run, nil
}

func commit(ctx context.Context, j *job.Job, draft *runs.Draft) (*runs.Run, error) {
	if err := screen(ctx, j, draft.Original); err != nil {
		return nil, err
	}
	uses, err := dependencies(ctx, j)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	return draft.Commit(uses)
}

// Resume prepares a job that continues a run from its bundle, and amends the run by each KEY=VALUE of sets.
// It refuses a model that has changed since the launch. A resume that is refused changes nothing.
func Resume(ctx context.Context, run *runs.Run, sets []string, o job.Options) (*job.Job, error) {
	c, stored, err := resumedConfig(run, sets)
	if err != nil {
		return nil, err
	}
	edited, err := run.CheckBundle(ctx, stored)
	if err != nil {
		return nil, err
	}
	warning := "warning: files in the run's own bundle have changed since it began: " + strings.Join(edited, ", ")
	o.RunDir = run.Dir()
	j, err := job.Prepare(ctx, c, o)
	if err != nil && stored.Model.SHA256 != "" { // a model that no longer loads is one that has changed
		if now, hashErr := bundle.HashModel(ctx, c.Model); hashErr == nil && len(now.Files) > 0 {
			err = cmp.Or(refuseChanged(run, stored.Model, now), err)
		}
	}
	switch {
	case err != nil && edited != nil:
		return nil, fmt.Errorf("%w\n%s", err, warning)
	case err != nil:
		return nil, err
	case edited != nil:
		j.Notef("%s", warning)
	}
	j.Config.Model = run.Config().Model
	if stored.Model.SHA256 == "" {
		err = admit(ctx, j, run)
	} else {
		err = compare(ctx, j, run, stored)
	}
	if err == nil {
		err = run.Amend(sets)
	}
	if err != nil {
		j.Abandon(err)
		return nil, err
	}
	return j, nil
}

// Follow works on a run for its rank 0, which has given the same sets to Resume.
func Follow(ctx context.Context, run *runs.Run, sets []string, o job.Options) error {
	c, _, err := resumedConfig(run, sets)
	if err != nil {
		return err
	}
	o.RunDir = run.Dir()
	return job.Follow(ctx, c, o)
}

// screen logs the warnings of a launch's validation, and returns what blocks the launch.
func screen(ctx context.Context, j *job.Job, original func(message string) string) error {
	warnings, err := validate.Screen(ctx, j)
	if err != nil {
		return fmt.Errorf("validation failed, so no run was started: %w", err)
	}
	for _, warning := range warnings {
		j.Notef("warning: %s", original(warning))
	}
	return nil
}

func resumedConfig(run *runs.Run, sets []string) (c config.Config, stored bundle.Inventory, err error) {
	if c, err = run.Amended(sets); err == nil {
		stored, err = run.Inventory()
	}
	c.Model = stored.Model.Pin(c.Model)
	return c, stored, err
}

// admit makes a launch's checks on a run that was queued without them.
func admit(ctx context.Context, j *job.Job, run *runs.Run) error {
	if err := j.CheckStops(); err != nil {
		return err
	}
	if err := screen(ctx, j, func(message string) string { return message }); err != nil {
		return err
	}
	uses, err := dependencies(ctx, j)
	if err != nil {
		return err
	}
	return run.Identify(uses)
}

func dependencies(ctx context.Context, j *job.Job) (uses bundle.Dependencies, err error) {
	if uses.Model, err = bundle.HashModel(ctx, j.Model.Dir); err != nil {
		return uses, err
	}
	if err := j.CheckSettled(); err != nil {
		return uses, err
	}
	if j.Model.Dir != j.Config.Model {
		uses.Model.Revision = filepath.Base(j.Model.Dir)
	}
	if j.Config.RunsPython() {
		uses.Packages, err = python.Packages(ctx, j.Config.Env.Python)
	}
	return uses, err
}

// compare refuses a model that is not the stored one, and warns of any other change.
func compare(ctx context.Context, j *job.Job, run *runs.Run, stored bundle.Inventory) error {
	now, err := dependencies(ctx, j)
	if err != nil {
		return err
	}
	if err := refuseChanged(run, stored.Model, now.Model); err != nil {
		return err
	}
	var packages []string
	for _, name := range bundle.Changed(stored.Packages, now.Packages) {
		packages = append(packages, fmt.Sprintf("%s from %s to %s", name, cmp.Or(stored.Packages[name], "none"), cmp.Or(now.Packages[name], "none")))
	}
	if stored.Packages != nil && packages != nil {
		j.Notef("warning: Python packages have changed since the run began, and its rewards may too: %s", strings.Join(packages, ", "))
	}
	return ctx.Err()
}

func refuseChanged(run *runs.Run, stored, now bundle.ModelHash) error {
	if files := bundle.Changed(stored.Files, now.Files); len(files) > 0 {
		return usage.Errorf("the model %s has changed since the run began (%s); put the original files back, "+
			"or start a new run with --set adapter=%s", run.Config().Model, strings.Join(files, ", "), run.ID())
	}
	return nil
}
