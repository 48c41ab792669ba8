package runs

import (
	"context"
	"errors"
	"os"

	"github.com/gofrs/flock"

	"hone/internal/bundle"
	"hone/internal/usage"
)

// reservationFile is locked from when a resume begins to load the model until it holds the run.
const reservationFile = "resume.lock"

// Reserve keeps any other resume out until the caller opens the run or calls undo.
// It reads the config again, since the last to hold the run may have amended it.
func (r *Run) Reserve() (undo func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	lock := flock.New(r.path(reservationFile))
	if _, err := lock.TryLockContext(ctx, pollInterval); errors.Is(err, context.DeadlineExceeded) {
		return nil, usage.Errorf("run %s is already running: another process is resuming it", r.ID())
	} // where there are no locks to be had, the worker's own hold on the run decides
	now, err := load(r.dir)
	if err != nil {
		release(lock)
		return nil, err
	}
	r.manifest, r.reservation = now.manifest, lock
	return func() { release(lock) }, nil
}

// Hold makes the caller the run's only worker, and marks the run as pending for what it waits for.
// Open then hands over the same Writer.
func (r *Run) Hold(waiting string) (w *Writer, err error) {
	r.held, err = r.open(Pending, waiting)
	return r.held, err
}

// Identify records what a run that was created without checks depends on.
func (r *Run) Identify(uses bundle.Dependencies) error {
	inventory, err := r.Inventory()
	if err != nil {
		return err
	}
	inventory.Dependencies = uses
	return writeJSON(r.path(inventoryFile), inventory)
}

// Delete removes a run that has no worker, with its adapters. It refuses RUN@best and RUN@STEP, which ask for less.
func (r *Run) Delete() error {
	if r.pinned != nil {
		return usage.Errorf("a saved step cannot be deleted alone; to delete all of run %s, name it without @", r.ID())
	}
	lock, err := r.lock()
	if err != nil {
		return err
	}
	defer release(lock)
	// Without its manifest the folder is no run, so nobody finds half of one.
	if err := os.Remove(r.path(manifestFile)); err != nil {
		return err
	}
	return os.RemoveAll(r.dir)
}
