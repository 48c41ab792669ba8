// Package disk measures and sets aside room on a file system.
package disk

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Free returns the bytes that a user can still write in dir. It knows nothing of quotas.
func Free(dir string) (int64, error) {
	var s syscall.Statfs_t
	if err := syscall.Statfs(dir, &s); err != nil {
		return 0, err
	}
	if s.Blocks == 0 {
		return 0, errors.New("the file system does not tell its size")
	}
	return int64(s.Bavail) * int64(s.Bsize), nil
}

// IsFull reports whether err comes from a full disk or a spent quota.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// LacksLocks reports whether err comes from a file system without locks, as Lustre and NFS may be mounted.
func LacksLocks(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENOLCK)
}

// Reserve takes up room in dir with a file that has no name, so that the end of the process frees it as closing it does.
func Reserve(dir string, bytes int64) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".tmp-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		err = allocate(file, bytes)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Full explains that the disk of a folder is full.
func Full(dir string) error {
	return fmt.Errorf("the disk that holds %s is full, or its quota is spent; free some room, as with `hone runs delete`, and try again", dir)
}
