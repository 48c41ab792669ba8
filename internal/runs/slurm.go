package runs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"hone/internal/atomicfile"
	"hone/internal/config"
	"hone/internal/slurm"
	"hone/internal/usage"
)

// A lock on one host may mean nothing on another, and may outlive a host that has died. So for a run that has been
// submitted, Slurm takes the place of the lock: the run belongs to the oldest job of its name that has not ended.

const (
	scriptFile = "slurm.sh"

	awaitingJob = "for its Slurm job to start"

	jobPoll = 500 * time.Millisecond
	// exitPatience outlasts the end of a job whose worker has finished.
	exitPatience = time.Minute
)

// submitted reports whether the run's latest worker is a job of Slurm.
func (r *Run) submitted() bool {
	_, err := os.Stat(r.path(scriptFile))
	return err == nil
}

func (r *Run) job(ctx context.Context) (*slurm.Job, error) {
	return slurm.Find(ctx, slurm.JobName(r.ID()))
}

// Submit amends the run by each KEY=VALUE of sets, and has Slurm train it. If Slurm refuses, nothing has changed.
func (r *Run) Submit(ctx context.Context, sets []string) error {
	c, err := r.Amended(sets)
	if err != nil {
		return err
	}
	script, err := slurm.Batch(c, r.dir)
	if err != nil {
		return err
	}
	lock, err := r.lock()
	if err != nil {
		return err
	}
	defer release(lock)
	// Leaving halfway would leave a job that is held for ever.
	ctx = context.WithoutCancel(ctx)
	id, err := slurm.SubmitHeld(ctx, script)
	if err != nil {
		return usage.Wrap(err)
	}
	if err = r.handTo(ctx, id, script, sets); err == nil {
		err = slurm.Release(ctx, id)
	}
	if err != nil {
		return errors.Join(err, slurm.Cancel(ctx, id))
	}
	return nil
}

// handTo makes the run a pending one of a job that is held.
func (r *Run) handTo(ctx context.Context, id int, script slurm.Script, sets []string) error {
	w, err := r.holdFor(ctx, id, awaitingJob)
	if err != nil {
		return err
	}
	w.Logf("submitted as Slurm job %d", id)
	err = errors.Join(r.Amend(sets), atomicfile.WriteFile(r.path(scriptFile), []byte(script.String())))
	return errors.Join(err, w.close())
}

func (r *Run) holdFor(ctx context.Context, id int, waiting string) (*Writer, error) {
	switch owner, err := r.job(ctx); {
	case err != nil:
		return nil, err
	case owner == nil || owner.Ended():
		return nil, fmt.Errorf("squeue does not show job %d under the name %s, by which hone finds it", id, slurm.JobName(r.ID()))
	case owner.ID != id:
		return nil, r.takenBy(owner)
	}
	w, err := r.begin(flock.New(r.path(lockFile)), true, Pending, waiting) // the lock is not taken
	r.held = w
	return w, err
}

// HoldInJob is Hold for rank 0 of a Slurm job. Finish passes its arguments through ending, and
// if that gives Pending, leaves the run to wait for the job to start again.
func (r *Run) HoldInJob(ctx context.Context, job int, waiting string, ending func(Status, error) (Status, error)) (*Writer, error) {
	if !r.submitted() {
		return nil, usage.Errorf("run %s is not with Slurm; `hone resume %[1]s --slurm` submits it", r.ID())
	}
	w, err := r.holdFor(ctx, job, waiting)
	if err == nil {
		w.ending = ending
	}
	return w, err
}

func (r *Run) takenBy(job *slurm.Job) error {
	return usage.Errorf("run %s is already with Slurm, as job %d; `hone stop %[1]s` stops it", r.ID(), job.ID)
}

// checkNoJob returns an error if the run has a job or may have one, or has a worker on another machine.
func (r *Run) checkNoJob() error {
	if !r.submitted() {
		return r.checkNotElsewhere()
	}
	for start := time.Now(); ; time.Sleep(jobPoll) {
		var s Summary
		finished := r.readState(&s) == nil && s.Status.Ended()
		job, err := r.job(context.Background())
		switch {
		case errors.Is(err, slurm.ErrAbsent) && finished:
			return nil
		case err != nil:
			return fmt.Errorf("cannot tell whether run %s has a job: %w", r.ID(), err)
		case job == nil: // it may be another cluster's
			return r.checkNotElsewhere()
		case job.Ended():
			return nil
		case !finished || !job.Started() || time.Since(start) > exitPatience:
			return r.takenBy(job)
		}
	}
}

// stopJob is StopWithin for a run that has been submitted. It returns once the job has ended.
func (r *Run) stopJob(ctx context.Context, grace time.Duration) error {
	interrupted, cause := -1, "" // which start of the job has been told, and why it did not save
	since, saved := time.Now(), r.savedBytes()
	for involved := false; ; involved = true {
		job, err := r.job(ctx)
		s := Summary{Created: r.manifest.Created}
		_, readErr := r.readRow(&s)
		if readErr == nil && s.Status.Ended() && errors.Is(err, slurm.ErrAbsent) {
			return nil
		} else if err != nil {
			return err
		}
		switch {
		case job == nil || job.Ended():
			if readErr != nil || !involved || s.Status.Ended() {
				return readErr
			}
			return r.writeFate(s, Stopped, cause)
		case job.State == "COMPLETING", job.Started() && s.Status.Ended():
		case !job.Started() || s.Status != Running: // it has nothing to save
			err = slurm.Cancel(ctx, job.ID)
		case interrupted != job.Restarts:
			interrupted, since, err = job.Restarts, time.Now(), slurm.Interrupt(ctx, job.ID)
		case time.Since(since) > grace && r.savedBytes() != saved:
			since, saved = time.Now(), r.savedBytes()
		case time.Since(since) > grace:
			cause = fmt.Sprintf("the job did not stop within %v and was cancelled; a resume takes the steps after its last checkpoint again", grace)
			err = slurm.Cancel(ctx, job.ID)
		}
		if err != nil {
			if now, _ := r.job(ctx); now == nil || now.State == job.State { // otherwise the order came too late
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(jobPoll):
		}
	}
}

// BatchScript returns the script that Submit would give Slurm for the run with this config and id.
func BatchScript(c config.Config, id string) (string, error) {
	root, err := runsDir()
	if err != nil {
		return "", err
	}
	script, err := slurm.Batch(c, filepath.Join(root, id))
	return script.String(), err
}
