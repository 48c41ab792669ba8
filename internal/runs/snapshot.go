package runs

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"hone/internal/atomicfile"
	"hone/internal/slurm"
)

// SQLite is not safe with a writer and readers on several hosts: its write-ahead log needs their shared memory, and its
// rollback journal their shared locks. So a run that has gone to Slurm keeps its store as a snapshot, which never changes,
// and is only ever replaced whole. The worker writes to a copy on its own machine, and publishes that from time to time.

const (
	snapshotFile = "snapshot.db"
	// previousFile keeps the replaced snapshot for queries under way: NFS deletes a file that another host has open.
	previousFile = "snapshot.old"

	// The pause after publishing is publishPause, or publishShare times what it took if that is longer.
	publishPause = time.Second
	publishShare = 20
)

// hasSnapshot reports whether the store is a snapshot. Once it is, it stays one.
func (r *Run) hasSnapshot() bool {
	// Opening the folder makes an NFS client check the names that it has cached.
	folder, err := os.OpenRoot(r.dir)
	if err != nil {
		return false
	}
	defer func() { _ = folder.Close() }()
	_, err = folder.Stat(snapshotFile)
	return !errors.Is(err, fs.ErrNotExist)
}

// openSnapshot needs neither locks nor shared memory, and cannot write.
func (r *Run) openSnapshot() (*sql.DB, error) {
	path := r.path(snapshotFile)
	db, err := connect(path, "ro&immutable=1")
	if err != nil {
		return nil, err
	}
	if _, err := versionOf(db, path); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// editSnapshot upgrades the snapshot of a run that has no worker, and applies the statements.
func (r *Run) editSnapshot(statements ...statement) error {
	if r.submitted() {
		if job, err := r.job(context.Background()); err != nil && !errors.Is(err, slurm.ErrAbsent) {
			return err
		} else if job != nil && !job.Ended() {
			return r.takenBy(job)
		}
	}
	lock, err := r.lockHere()
	if err != nil {
		return err
	}
	defer release(lock)
	editor := &Run{dir: r.dir} // others may be reading through r
	db, err := editor.checkOut()
	if err != nil {
		return err
	}
	for _, s := range statements {
		if err == nil {
			_, err = db.Exec(s.text, s.args...)
		}
	}
	return errors.Join(err, editor.working.Load().close())
}

// A workingCopy is the store of a worker that publishes snapshots.
type workingCopy struct {
	run     *Run
	path    string
	db      *sql.DB
	changed chan struct{}
	closing chan struct{}
	loop    sync.WaitGroup
	turn    sync.Mutex // of publishing
}

// checkOut copies the store to this machine. The caller must be the run's only worker.
func (r *Run) checkOut() (*sql.DB, error) {
	pattern := "hone-" + r.ID() + "-*"
	removeMatches(os.TempDir(), pattern) // both are what killed workers have left
	removeMatches(r.dir, ".tmp-*")
	dir, err := os.MkdirTemp("", pattern)
	if err != nil {
		return nil, fmt.Errorf("cannot make a working copy of the store: %w; set TMPDIR to a folder on this machine's own disk", err)
	}
	c := &workingCopy{run: r, path: filepath.Join(dir, storeFile), changed: make(chan struct{}, 1), closing: make(chan struct{})}
	if r.hasSnapshot() {
		err = copyWhole(r.path(snapshotFile), c.path)
	} else if err = copyWhole(r.path(storeFile+"-wal"), c.path+"-wal"); err == nil || errors.Is(err, fs.ErrNotExist) {
		err = copyWhole(r.path(storeFile), c.path) // second, since a reader may move the log into it
	}
	if err == nil {
		c.db, err = connect(c.path, "rw&_pragma=wal_autocheckpoint(0)")
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := migrate(c.db, r.path(snapshotFile)); err != nil {
		return nil, errors.Join(err, c.db.Close(), os.RemoveAll(dir))
	}
	r.working.Store(c)
	c.loop.Go(c.keepPublishing)
	return c.db, nil
}

func removeMatches(dir, pattern string) {
	names, _ := fs.Glob(os.DirFS(dir), pattern)
	for _, name := range names {
		_ = os.RemoveAll(filepath.Join(dir, name)) // it only takes up space
	}
}

func copyWhole(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	return atomicfile.Write(to, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}

// touch asks for the copy to be published soon. Like publish, it does nothing on nil.
func (c *workingCopy) touch() {
	if c != nil {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
}

func (c *workingCopy) keepPublishing() {
	for {
		select {
		case <-c.closing:
			return
		case <-c.changed:
		}
		started := time.Now()
		if c.publish() != nil { // if it lasts, the next checkpoint reports it
			c.touch()
		}
		select {
		case <-c.closing:
			return
		case <-time.After(max(publishPause, publishShare*time.Since(started))):
		}
	}
}

// publish replaces the snapshot by all that has been committed. Nothing else moves the log
// into the database's file, so that stays as it is while it is copied, and commits go on.
func (c *workingCopy) publish() error {
	if c == nil {
		return nil
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	var blocked, pages int
	err := c.db.QueryRow("PRAGMA wal_checkpoint(TRUNCATE)").Scan(&blocked, &pages, &pages)
	if err == nil && blocked != 0 {
		err = errors.New("a query is still reading it")
	}
	r := c.run
	if err == nil {
		_, _ = os.Remove(r.path(previousFile)), os.Link(r.path(snapshotFile), r.path(previousFile)) // without it a query may fail
		err = copyWhole(c.path, r.path(snapshotFile))
	}
	if err != nil {
		return fmt.Errorf("cannot publish the store of run %s: %w", r.ID(), err)
	}
	return nil
}

// close publishes for the last time, and deletes the copy.
func (c *workingCopy) close() error {
	close(c.closing)
	c.loop.Wait()
	err := c.publish()
	if err == nil {
		removeMatches(c.run.dir, previousFile)
		removeMatches(c.run.dir, storeFile+"*")
	}
	c.run.working.Store(nil)
	return errors.Join(err, c.db.Close(), os.RemoveAll(filepath.Dir(c.path)))
}
