package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// SetAside renames path to the first of path.old, path.old2 and so on that is free, and returns that.
func SetAside(path string) (string, error) {
	aside := path + ".old"
	for n := 2; ; n++ {
		if _, err := os.Lstat(aside); errors.Is(err, fs.ErrNotExist) {
			return aside, os.Rename(path, aside)
		} else if err != nil {
			return "", err
		}
		aside = fmt.Sprintf("%s.old%d", path, n)
	}
}
