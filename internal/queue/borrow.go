package queue

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// A borrower uses a device's spare memory without a place in its queue. It shares a lock while it does, and leaves
// when a run is about to plan. That run waits for the lock, so it finds all the memory that it would have found alone.

// borrowerPatience is how long a run waits for a borrower that does not leave.
const borrowerPatience = time.Minute

// Wanted reports whether the device's holder has yet to plan its memory.
func Wanted(device string) bool {
	demands, _ := Demands() // no run could join a queue that cannot be read
	return demands[device].Holder.Granted && demands[device].Holder.Bytes == 0
}

func borrowersLock(device string) (*flock.Flock, error) {
	dir, err := queueDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	// Workers of an earlier release may still be running, and wait on this name.
	return flock.New(filepath.Join(dir, url.PathEscape(device)+".guests")), err
}

// Borrow calls use with a context that ends once the device is Wanted. By its return it must have freed all its memory.
func Borrow(ctx context.Context, device string, use func(context.Context) error) error {
	lock, err := borrowersLock(device)
	if err != nil {
		return err
	}
	if err := lock.RLock(); err != nil {
		return err
	}
	defer release(lock)
	if Wanted(device) {
		return context.Canceled
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for ctx.Err() == nil && !Wanted(device) {
			time.Sleep(pollInterval)
		}
	}()
	return use(ctx)
}

// awaitBorrowers is for the holder of the device. If it fails, the run plans in the memory that is left.
func awaitBorrowers(device string) {
	ctx, cancel := context.WithTimeout(context.Background(), borrowerPatience)
	defer cancel()
	if lock, err := borrowersLock(device); err == nil {
		defer release(lock)
		_, _ = lock.TryLockContext(ctx, pollInterval/10)
	}
}
