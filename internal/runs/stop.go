package runs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"hone/internal/queue"
)

// A worker notices a stop between two passes, so it gets as long as its slowest step took, within these bounds.
const (
	leastGrace = time.Minute
	mostGrace  = 5 * time.Minute
)

// Stop asks the run's worker to save and end, and waits until it has. A pending run is marked
// stopped, and one that has ended is left as it is. A worker that hangs cannot save, and is killed.
func (r *Run) Stop(ctx context.Context) error {
	var s Summary
	slowest, _ := r.readRow(&s) // a store that this build cannot read must not keep a worker alive
	if r.readState(&s) == nil && s.Status == Stalled {
		return r.StopWithin(ctx, controlPatience)
	}
	return r.StopWithin(ctx, min(max(time.Duration(slowest*float64(time.Second)), leastGrace), mostGrace))
}

// StopWithin is Stop for a worker that counts as hung once it has neither ended nor saved anything for grace.
func (r *Run) StopWithin(ctx context.Context, grace time.Duration) error {
	if r.submitted() {
		return r.stopJob(ctx, grace)
	}
	if busy, err := r.askToStop(ctx); err != nil {
		return err
	} else if !busy {
		return r.markStopped(Pending, "")
	}
	if ended, err := r.awaitEnd(ctx, grace); ended || err != nil {
		return err
	}
	killErr := r.signalWorker(ctx, syscall.SIGKILL) // which fails if it has just ended
	if ended, err := r.awaitEnd(ctx, controlPatience); err != nil {
		return err
	} else if !ended && killErr != nil {
		return fmt.Errorf("cannot end the hung worker of run %s: %w; kill it on the machine where it runs", r.ID(), killErr)
	} else if !ended {
		return fmt.Errorf("the worker of run %s was killed and has not ended: a driver or a file system holds it; see dmesg", r.ID())
	}
	cause := fmt.Sprintf("the worker did not stop within %v and was killed; a resume takes the steps after its last checkpoint again", grace)
	return errors.Join(r.markStopped(Running, cause), r.markStopped(Pending, cause))
}

// askToStop reports false if the run has no worker. One that takes the request and does not answer has been asked.
func (r *Run) askToStop(ctx context.Context) (bool, error) {
	for start := time.Now(); ; time.Sleep(pollInterval) {
		if busy, err := r.busy(); !busy {
			return false, err
		}
		_ = r.signalWorker(ctx, syscall.SIGCONT) // after Ctrl-Z, it can still save
		err := r.requestStop(ctx)
		switch {
		case ctx.Err() != nil:
			return true, ctx.Err()
		case err == nil || os.IsTimeout(err):
			return true, nil
		case time.Since(start) > controlPatience: // the socket appears just after the lock is taken, and goes just before it is freed
			return true, fmt.Errorf("cannot reach the worker of run %s: %w; stop it on the machine where it runs, or send it SIGTERM", r.ID(), err)
		}
	}
}

// awaitEnd reports false once the worker has held the run or its devices for patience without writing to a checkpoint.
func (r *Run) awaitEnd(ctx context.Context, patience time.Duration) (bool, error) {
	for since, saved := time.Now(), r.savedBytes(); ; {
		// A worker frees its devices last, and the next command may count on them.
		if busy, err := r.busy(); err != nil || !busy && !queue.Holds(r.ID()) {
			return err == nil, err
		}
		if time.Since(since) > patience {
			now := r.savedBytes()
			if now == saved {
				return false, nil
			}
			since, saved = time.Now(), now
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// savedBytes counts what is being written too.
func (r *Run) savedBytes() (total int64) {
	for _, folder := range []string{adaptersDir, checkpointsDir} {
		_ = filepath.Walk(r.path(folder), func(_ string, info fs.FileInfo, err error) error {
			if err == nil { // the worker renames and deletes meanwhile
				total += info.Size()
			}
			return nil
		})
	}
	return total
}

// markStopped changes a run that has no worker, if its stored status is from.
func (r *Run) markStopped(from Status, cause string) error {
	const statement = "UPDATE run SET status = ?, error = ?, waiting = '' WHERE status = ?"
	if r.hasSnapshot() {
		return r.editSnapshot(exec(statement, Stopped, cause, from))
	}
	db, err := r.openStore()
	if err != nil {
		return err
	}
	_, err = db.Exec(statement, Stopped, cause, from)
	return errors.Join(err, db.Close())
}

// evictStalled kills the worker of a stalled run, and reports whether it did.
func (r *Run) evictStalled(ctx context.Context) (bool, error) {
	var s Summary
	if err := r.readState(&s); err != nil || s.Status != Stalled || r.submitted() {
		return false, err
	}
	if err := r.signalWorker(ctx, syscall.SIGKILL); err != nil {
		return false, fmt.Errorf("cannot end the silent worker of run %s: %w; kill it on the machine where it runs", r.ID(), err)
	}
	return true, nil
}

// signalWorker asks the system which process is behind the run's socket, so that no stored id can come to mean another.
func (r *Run) signalWorker(ctx context.Context, signal syscall.Signal) error {
	conn, err := r.DialWorker(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return err
	}
	var pid int
	if failed := raw.Control(func(fd uintptr) { pid, err = peerProcess(int(fd)) }); failed != nil || err != nil {
		return errors.Join(failed, err)
	}
	if pid <= 0 || pid == os.Getpid() { // 0 is a process in another container
		return errors.New("it is no process that this one may end")
	}
	return syscall.Kill(pid, signal)
}
