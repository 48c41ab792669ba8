package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// nobody runs the commands of a hone that is root, whom the kernel exempts from the limit on processes.
const nobody = 65534

func isRoot() bool { return os.Geteuid() == 0 }

// Workspace holds the files that a series of commands share. It runs one command at a time.
type Workspace struct {
	dir   string
	root  *os.Root // Links that a command makes cannot lead through it to the host's files.
	held  *os.File // nil where folders cannot be locked
	whole bool     // all of root is writable, and not only the scratch folders
}

const sharedMemory = "/dev/shm"

var (
	scratch = []string{Home, "/tmp", sharedMemory}
	// reserved are the top folders that come from the system.
	reserved  = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/dev", "/sys"}
	sweepOnce sync.Once
)

// CanWrite reports whether NewRoot's workspace can hold an absolute path, which it cannot among the system's own folders.
func CanWrite(name string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(name), "/"), "/")
	return path.IsAbs(name) && !slices.Contains(reserved, "/"+top)
}

// NewWorkspace returns a workspace in which Home and /tmp are empty and writable.
func NewWorkspace() (*Workspace, error) { return newWorkspace(false) }

// NewRoot returns a workspace that stands in for a container: all but the system's own folders is writable.
func NewRoot() (*Workspace, error) { return newWorkspace(true) }

func newWorkspace(whole bool) (*Workspace, error) {
	sweepOnce.Do(sweep)
	dir, err := os.MkdirTemp("", workspacePrefix)
	if err != nil {
		return nil, broken(err)
	}
	// The files lie a level down, so that a command cannot open the folder to the host's other users.
	w, files := &Workspace{dir: dir, whole: whole}, filepath.Join(dir, "files")
	if err = os.Mkdir(files, 0o755); err == nil {
		w.root, err = os.OpenRoot(files)
	}
	if err != nil {
		return nil, broken(errors.Join(err, os.RemoveAll(dir)))
	}
	w.held, _ = hold(dir)
	if isRoot() {
		err = os.Chown(dir, nobody, nobody)
	}
	for _, folder := range scratch {
		err = errors.Join(err, w.Mkdir(folder))
	}
	if err != nil {
		return nil, broken(errors.Join(err, w.Close()))
	}
	return w, nil
}

// local turns a path of the sandbox into one under the workspace's root.
func local(name string) string {
	if !path.IsAbs(name) {
		name = path.Join(Home, name)
	}
	return path.Join(".", path.Clean(name))
}

// give hands a file and the folders above it to the user that runs commands.
func (w *Workspace) give(name string) error {
	if !isRoot() {
		return nil
	}
	if err := w.root.Lchown(name, nobody, nobody); err != nil || name == "." {
		return err
	}
	return w.give(path.Dir(name))
}

// Mkdir makes a folder and its parents.
func (w *Workspace) Mkdir(name string) error {
	if err := w.root.MkdirAll(local(name), 0o755); err != nil {
		return err
	}
	return w.give(local(name))
}

// WriteFile replaces a file, and makes the folders above it.
func (w *Workspace) WriteFile(name string, content []byte, mode fs.FileMode) error {
	if err := w.Mkdir(path.Dir(name)); err != nil {
		return err
	}
	if err := w.root.RemoveAll(local(name)); err != nil {
		return err
	}
	if err := w.root.WriteFile(local(name), content, mode); err != nil {
		return err
	}
	return w.give(local(name))
}

// mend restores the folders that bubblewrap will mount on or from. It would follow a link there to the host's files.
func (w *Workspace) mend() error {
	err := os.Chmod(w.root.Name(), 0o755)
	for _, name := range append(slices.Clone(reserved), sharedMemory) {
		if info, statErr := w.root.Lstat(local(name)); statErr == nil && !info.IsDir() {
			err = errors.Join(err, w.root.Remove(local(name)))
		}
		err = errors.Join(err, w.Mkdir(name), w.root.Chmod(local(name), 0o755))
	}
	return err
}

// Close removes the files.
func (w *Workspace) Close() error {
	defer func() { _ = w.held.Close() }()
	return broken(errors.Join(w.root.Close(), remove(w.dir)))
}

// remove deletes a tree, even where a command has locked its folders.
func remove(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
