package harbor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"hone/internal/sandbox"
)

// A trial is a task in a box of its own, set up as Harbor would.
type trial struct {
	*task
	box     box
	workdir string
	// imageHasTests says that /tests was there before the agent, so that the task's tests join what it holds.
	imageHasTests bool
}

// root is the user that prepares a box.
const root = 0

// start returns a trial that is ready for its agent.
func (d *Driver) start(ctx context.Context, t *task) (_ *trial, err error) {
	tr := &trial{task: t}
	if t.needsContainer != "" {
		tr.box, err = d.runtime.open(ctx, t)
	} else {
		tr.box, err = openSandbox(ctx, t)
	}
	if err != nil {
		return nil, broken(err)
	}
	if err := tr.setUp(ctx); err != nil {
		return nil, broken(errors.Join(err, tr.box.close()))
	}
	return tr, nil
}

const setUp = `set -e; mkdir -p -m 777 /logs/agent /logs/verifier /logs/artifacts; mkdir -p -- %s; cd -- %[1]s; pwd; [ ! -e /tests ] || echo tests`

func (t *trial) setUp(ctx context.Context) error {
	output, err := t.manage(ctx, fmt.Sprintf(setUp, quote(cmp.Or(t.Environment.Workdir, "."))))
	if err != nil {
		return err
	}
	t.workdir, output, _ = strings.Cut(output, "\n")
	t.imageHasTests = output != ""
	if t.uploads() {
		files, err := readTree(filepath.Join(t.dir, "environment"), t.workdir)
		if err != nil {
			return err
		}
		if err := t.box.write(ctx, files[1:]); err != nil { // The first is the working folder, which keeps its owner.
			return err
		}
	}
	return t.awaitHealth(ctx)
}

// awaitHealth repeats the task's healthcheck until it passes. Failures in its start period do not count.
func (t *trial) awaitHealth(ctx context.Context) error {
	h := t.Environment.Healthcheck
	if h == nil {
		return nil
	}
	started := time.Now().Add(seconds(h.StartPeriodSec, 0))
	for failures := 0; ; {
		pause := h.StartIntervalSec
		if !time.Now().Before(started) {
			failures, pause = failures+1, h.IntervalSec
		}
		result, err := t.run(ctx, h.Command, nil, seconds(h.TimeoutSec, 30*time.Second))
		if err != nil || result.ExitCode == 0 {
			return err
		} else if failures > 0 && failures >= cmp.Or(h.Retries, 3) {
			return t.failed("sandbox_error", fmt.Sprintf("its healthcheck failed %d times", failures), result.Text())
		}
		select {
		case <-time.After(seconds(pause, 5*time.Second)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// run runs a script with the task's variables, in its working folder unless the agent has removed that.
func (t *trial) run(ctx context.Context, script string, user any, timeout time.Duration) (sandbox.Result, error) {
	return t.box.run(ctx, "cd -- "+quote(t.workdir)+" 2>/dev/null || cd /; "+exports(t.Environment.Env)+script, user, timeout)
}

// manage runs a script of hone's own, which must succeed.
func (t *trial) manage(ctx context.Context, script string) (output string, _ error) {
	result, err := t.box.run(ctx, script, root, patience)
	if err == nil && result.ExitCode != 0 {
		err = t.failed("sandbox_error", "its folders cannot be prepared", result.Text())
	}
	return result.Stdout, err
}

// install copies one of the task's folders of scripts to the top of the box.
func (t *trial) install(ctx context.Context, folder string) error {
	files, err := readTree(filepath.Join(t.dir, folder), "/"+folder)
	if err != nil {
		return err
	}
	return t.box.write(ctx, runnable(files))
}
