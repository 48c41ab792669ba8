package harbor

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"hone/internal/textfile"
)

// file is a file or folder on its way into an environment.
type file struct {
	name    string
	content []byte
	mode    fs.FileMode
}

// maxTaskBytes bounds the files that are held in memory together.
const maxTaskBytes = 1 << 30

// readTree reads a file or folder as if it were at target.
func readTree(source, target string) (files []file, _ error) {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil, err
	}
	var size int64
	err = filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		f := file{name: path.Join(target, strings.TrimPrefix(name, source)), mode: info.Mode() | 0o644}
		switch {
		case info.IsDir():
			f.mode |= 0o755
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s is a link or a special file; put a plain file there", name)
		default:
			if size += info.Size(); size > maxTaskBytes {
				return fmt.Errorf("%s holds more than the limit of %d MiB; have its Dockerfile fetch the large files", source, maxTaskBytes>>20)
			}
			if f.content, err = os.ReadFile(name); err != nil {
				return err
			}
		}
		files = append(files, f)
		return nil
	})
	return files, err
}

// runnable makes each shell script one that runs, however it was saved. It is not for the agent's files, where that may be the task.
func runnable(files []file) []file {
	files = slices.Clone(files)
	for i, f := range files {
		if strings.HasSuffix(f.name, ".sh") {
			files[i].mode |= 0o755
			if text, notText := textfile.Decode(f.content); notText == nil {
				files[i].content = text
			}
		}
	}
	return files
}
