// Package atomicfile writes files and folders so that a crash leaves the old
// one or the new one, never a part: it writes beside the target, syncs, and renames.
//
// A crash can leave the unfinished copy behind. Its name starts with a dot.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// WriteFile creates or replaces the file at path. Its folder must exist.
func WriteFile(path string, data []byte) error {
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Write is WriteFile for contents that fill streams to a buffered writer.
// A file that is replaced keeps its permissions.
func Write(path string, fill func(io.Writer) error) error {
	tmp := beside(path)
	f, err := os.OpenFile(tmp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if old, statErr := os.Stat(path); statErr == nil {
		err = f.Chmod(old.Mode().Perm())
	}
	w := bufio.NewWriterSize(f, 1<<16)
	if err == nil {
		err = fill(w)
	}
	if err == nil {
		err = w.Flush()
	}
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(tmp, path)
	}
	if err != nil {
		_ = os.Remove(tmp)
		return fmt.Errorf("write %s: %w", path, err)
	}
	return syncDir(filepath.Dir(path))
}

// WriteDir creates the folder at path, and its parents, from what fill writes
// under tmp. A folder already there is replaced whole, once the new one is synced.
// Where the file system cannot swap two names, path is absent for a moment in between.
func WriteDir(path string, fill func(tmp string) error) error {
	path = filepath.Clean(path)
	tmp := beside(path)
	if err := os.MkdirAll(tmp, 0o777); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	// In the end tmp is the failed new folder, the replaced old one, or gone.
	defer func() { _ = os.RemoveAll(tmp) }()
	if err := fill(tmp); err != nil {
		return err
	}
	if err := syncTree(tmp); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := replaceDir(tmp, path); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return syncDir(filepath.Dir(path))
}

func replaceDir(tmp, path string) error {
	old, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return os.Rename(tmp, path)
	case err != nil:
		return err
	case !old.IsDir():
		return errors.New("it exists and is not a folder")
	case exchange(tmp, path) == nil:
		return nil
	}
	return replaceInTwoSteps(tmp, path)
}

func replaceInTwoSteps(tmp, path string) error {
	aside := beside(path)
	if err := os.Rename(path, aside); err != nil {
		return err
	}
	if err := os.Rename(tmp, path); err != nil {
		return errors.Join(err, os.Rename(aside, path))
	}
	return os.Rename(aside, tmp)
}

// beside returns an unused hidden name in path's folder.
func beside(path string) string {
	return filepath.Join(filepath.Dir(path), ".tmp-"+rand.Text())
}

func syncTree(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return syncDir(path)
		case entry.Type().IsRegular():
			return syncPath(path)
		}
		return nil
	})
}

// syncDir makes a folder's entries durable, where the file system can.
func syncDir(path string) error {
	err := syncPath(path)
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
