package runs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/dustin/go-humanize"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"hone/internal/disk"
)

// A worker sets aside room for one more checkpoint. When the disk fills, it gives that
// up, so that it can still save its last step and record why it ended.

const (
	// stepRoom holds the records of the step that found the disk full, and lastRoom the run's last status.
	stepRoom = 1 << 20
	lastRoom = 256 << 10

	storeRemedy = "restore it from a backup; the folders in adapters/ do not need it, and a new run can start from one"
)

// room is what a worker has set aside.
type room struct {
	mu   sync.Mutex
	file *os.File
	full error
}

func diskFull(dir string) error {
	return fmt.Errorf("the disk that holds %s is full, or its quota is spent; free some room, as with `hone runs delete`, and try again", dir)
}

// SetAside takes room for a checkpoint of that size, where the file system can. It fails if there is not that much.
func (w *Writer) SetAside(checkpointBytes int64) error {
	bytes := checkpointBytes + stepRoom + lastRoom
	file, err := disk.Reserve(w.run.dir, bytes)
	if disk.IsFull(err) {
		return fmt.Errorf("there is no room for one checkpoint (%s): %w", humanize.IBytes(uint64(bytes)), diskFull(w.run.dir))
	}
	w.room.mu.Lock()
	defer w.room.mu.Unlock()
	w.room.file = file
	return nil
}

// DiskFull returns an error once a write has needed the room that was set aside. The worker should then save and end.
func (w *Writer) DiskFull() error {
	w.room.mu.Lock()
	defer w.room.mu.Unlock()
	return w.room.full
}

// withRoom repeats a write that found the disk full, in the room that was set aside.
func (w *Writer) withRoom(write func() error) error {
	if err := write(); !lacksRoom(err, w.run.dir) {
		return err
	}
	w.room.mu.Lock()
	w.room.full = diskFull(w.run.dir)
	_ = w.room.file.Truncate(lastRoom) // there may be none
	w.room.mu.Unlock()
	if err := write(); !lacksRoom(err, w.run.dir) {
		return err
	}
	return w.DiskFull()
}

func (r *room) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, r.file = r.file.Close(), nil
}

// storeCode returns SQLite's primary code for err, or 0.
func storeCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

// lacksRoom reports whether a full disk caused err. SQLite calls most such failures I/O errors.
func lacksRoom(err error, dir string) bool {
	if code := storeCode(err); code == sqlite3.SQLITE_FULL {
		return true
	} else if code == sqlite3.SQLITE_IOERR || code == sqlite3.SQLITE_CANTOPEN {
		var probe *os.File
		probe, err = disk.Reserve(dir, lastRoom)
		_ = probe.Close()
	}
	return disk.IsFull(err)
}

// explainStore adds the remedy to an error of the store at path.
func explainStore(err error, path string) error {
	if code := storeCode(err); code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB {
		return fmt.Errorf("%w; %s", err, storeRemedy)
	} else if lacksRoom(err, filepath.Dir(path)) {
		return fmt.Errorf("%w: %w", err, diskFull(filepath.Dir(path)))
	}
	return err
}
