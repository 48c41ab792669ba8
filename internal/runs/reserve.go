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
	// stepReserve holds the records of the step that found the disk full, and lastReserve the run's last status.
	stepReserve = 1 << 20
	lastReserve = 256 << 10

	storeRemedy = "restore it from a backup; the folders in adapters/ do not need it, and a new run can start from one"
)

// reserve is the space that a worker has set aside.
type reserve struct {
	mu   sync.Mutex
	file *os.File
	full error
}

// SetAside takes room for a checkpoint of that size, where the file system can. It fails if there is not that much.
func (w *Writer) SetAside(checkpointBytes int64) error {
	bytes := checkpointBytes + stepReserve + lastReserve
	file, err := disk.Reserve(w.run.dir, bytes)
	if disk.IsFull(err) {
		return fmt.Errorf("there is no room for one checkpoint (%s): %w", humanize.IBytes(uint64(bytes)), disk.Full(w.run.dir))
	}
	w.reserve.mu.Lock()
	defer w.reserve.mu.Unlock()
	w.reserve.file = file
	return nil
}

// DiskFull returns an error once a write has needed the room that was set aside. The worker should then save and end.
func (w *Writer) DiskFull() error {
	w.reserve.mu.Lock()
	defer w.reserve.mu.Unlock()
	return w.reserve.full
}

// withReserve repeats a write that found the disk full, in the room that was set aside.
func (w *Writer) withReserve(write func() error) error {
	if err := write(); !lacksSpace(err, w.run.dir) {
		return err
	}
	w.reserve.mu.Lock()
	w.reserve.full = disk.Full(w.run.dir)
	_ = w.reserve.file.Truncate(lastReserve) // there may be none
	w.reserve.mu.Unlock()
	if err := write(); !lacksSpace(err, w.run.dir) {
		return err
	}
	return w.DiskFull()
}

func (r *reserve) release() {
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

// lacksSpace reports whether a full disk caused err. SQLite calls most such failures I/O errors.
func lacksSpace(err error, dir string) bool {
	if code := storeCode(err); code == sqlite3.SQLITE_FULL {
		return true
	} else if code == sqlite3.SQLITE_IOERR || code == sqlite3.SQLITE_CANTOPEN {
		var probe *os.File
		probe, err = disk.Reserve(dir, lastReserve)
		_ = probe.Close()
	}
	return disk.IsFull(err)
}

// explainStore adds the remedy to an error of the store at path.
func explainStore(err error, path string) error {
	if code := storeCode(err); code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB {
		return fmt.Errorf("%w; %s", err, storeRemedy)
	} else if lacksSpace(err, filepath.Dir(path)) {
		return fmt.Errorf("%w: %w", err, disk.Full(filepath.Dir(path)))
	}
	return err
}
