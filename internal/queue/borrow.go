package runs

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// A guest uses a device's spare memory without a place in its queue. It shares a lock while it does, and leaves
// when a run is about to plan. That run waits for the lock, so it finds all the memory that it would have found alone.

// guestPatience is how long a run waits for a guest that does not leave.
const guestPatience = time.Minute

// Wanted reports whether the device's holder has yet to plan its memory.
func Wanted(device string) bool {
	queues, _ := Queues() // no run could join a queue that cannot be read
	return queues[device].Holder.Granted && queues[device].Holder.Bytes == 0
}

func guestsLock(device string) (*flock.Flock, error) {
	dir, err := queueDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	return flock.New(filepath.Join(dir, url.PathEscape(device)+".guests")), err
}

// AsGuest calls visit with a context that ends once the device is Wanted. By its return it must have freed all its memory.
func AsGuest(ctx context.Context, device string, visit func(context.Context) error) error {
	lock, err := guestsLock(device)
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
			time.Sleep(queuePoll)
		}
	}()
	return visit(ctx)
}

// awaitGuests is for the holder of the device. If it fails, the run plans in the memory that is left.
func awaitGuests(device string) {
	ctx, cancel := context.WithTimeout(context.Background(), guestPatience)
	defer cancel()
	if lock, err := guestsLock(device); err == nil {
		defer release(lock)
		_, _ = lock.TryLockContext(ctx, pollInterval)
	}
}
