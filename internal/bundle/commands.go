package bundle

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hone/internal/paths"
)

// copyCommand copies the scripts and files of the project that a command names, and returns the command that runs the copies.
func (b *bundler) copyCommand(command []string) ([]string, error) {
	var errs []error
	words := slices.Clone(command)
	for i, word := range command {
		flag, name := "", word
		if before, after, ok := strings.Cut(word, "="); ok && strings.HasPrefix(word, "-") {
			flag, name = before+"=", after
		}
		path := b.absolute(name)
		_, err := os.Stat(path)
		switch {
		case i > 0 && command[i-1] == "-m":
			module, _, _ := strings.Cut(word, ".")
			errs = append(errs, b.copyModule(b.project, module, b.project, b.project))
		case err != nil || path == b.project || i == 0 && !strings.Contains(name, "/"):
		case !b.mayTake(path, b.project) || b.installed(path):
			if strings.Contains(name, "/") || !paths.IsDir(path) { // a bare word may be a subcommand
				words[i] = flag + path
			}
		default:
			if filepath.IsAbs(name) {
				words[i] = flag + "./" + b.place(path)
			}
			errs = append(errs, b.copyTree(path), b.follow(path, b.project, filepath.Dir(path)))
		}
	}
	return words, errors.Join(errs...)
}

// installed reports whether a path in the project belongs to a package manager, and works only where it is.
func (b *bundler) installed(path string) bool {
	for dir := path; len(dir) > len(b.project); dir = filepath.Dir(dir) {
		if len(paths.Glob(dir, "pyvenv.cfg", "bin/python", "bin/python3", "conda-meta")) > 0 || filepath.Base(dir) == "node_modules" {
			return true
		}
	}
	return false
}

// copyTasks copies Harbor tasks whole, since any file may be a part of the puzzle, but for the hidden files at the
// top. A link stays a link: to follow it could carry a file of this machine into a stranger's task.
func (b *bundler) copyTasks(root string) error {
	return fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(root, name)
		place := filepath.Join(b.place(root), name)
		copied := filepath.Join(b.to, place)
		switch left := path == b.runs || name != "." && strings.HasPrefix(name, "."); {
		case err != nil:
			return err
		case left && entry.IsDir():
			return fs.SkipDir
		case left:
		case entry.IsDir():
			return os.MkdirAll(copied, 0o755)
		case entry.Type().IsRegular():
			return b.copyAs(path, place)
		case entry.Type() == fs.ModeSymlink && b.files[place] == "":
			target, err := os.Readlink(path)
			if err != nil {
				return err
			}
			return os.Symlink(target, copied)
		}
		return nil
	})
}
