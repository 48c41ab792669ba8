package disk

import (
	"os"
	"syscall"
)

func allocate(file *os.File, bytes int64) error {
	for {
		if err := syscall.Fallocate(int(file.Fd()), 0, 0, bytes); err != syscall.EINTR {
			return err
		}
	}
}
