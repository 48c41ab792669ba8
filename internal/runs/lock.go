package runs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gofrs/flock"

	"hone/internal/disk"
	"hone/internal/usage"
)

// A worker holds its run's lock alone, and the system frees it however the worker ends.
// Readers share it for a moment to learn that there is no worker.

const pollInterval = 20 * time.Millisecond

// lockPatience outlasts a reader's probe and the exit of a worker that was just killed.
var lockPatience = 3 * time.Second

// lock refuses a run that has a worker or a job. Where the file system has no locks, what it returns is not Locked.
func (r *Run) lock() (*flock.Flock, error) {
	if err := r.checkNoJob(); err != nil {
		return nil, err
	}
	return r.lockHere()
}

func (r *Run) lockHere() (*flock.Flock, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	lock := flock.New(r.path(lockFile))
	_, err := lock.TryLockContext(ctx, pollInterval)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, usage.Errorf("run %s is already running; `hone stop %[1]s` stops it", r.ID())
	} else if err != nil && !disk.LacksLocks(err) {
		return nil, fmt.Errorf("cannot lock run %s: %w", r.ID(), err)
	}
	return lock, nil
}

// busy reports whether the run has a worker.
func (r *Run) busy() (bool, error) {
	probe := flock.New(r.path(lockFile))
	defer release(probe)
	free, err := probe.TryRLock()
	if disk.LacksLocks(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot tell whether run %s has a worker: %w", r.ID(), err)
	}
	return !free, nil
}

// release drops the error: the lock's file has no content to lose.
func release(lock *flock.Flock) { _ = lock.Close() }

// CheckResumable returns an error if the run has a worker, or if Find picked a step other than
// the last, so that a resume fails before it loads a model. It kills a stalled worker.
func (r *Run) CheckResumable() error {
	if _, err := r.evictStalled(context.Background()); err != nil {
		return err
	}
	lock, err := r.lock()
	if err != nil {
		return err
	}
	release(lock)
	if r.pinned == nil {
		return nil
	}
	last, err := r.savedStep("last")
	if err == nil && last != *r.pinned {
		return usage.Errorf("resuming run %s at step %d would delete its later steps; start a new run with --set adapter=%[1]s@%[2]d", r.ID(), *r.pinned)
	}
	r.pinned = nil
	return err
}
