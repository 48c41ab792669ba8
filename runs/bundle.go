package runs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// pythonDir, inside the bundle, stands in for the config's folder: Python rewards run there.
const pythonDir = "python"

// bundle copies the inputs of c into dir and returns c with paths relative to the copies.
func bundle(c Config, dir string) (Config, error) {
	// The copies keep their names, which decide the format and appear in errors.
	for folder, path := range map[string]*string{"train": &c.Data.Train, "eval": &c.Data.Eval} {
		if *path == "" {
			continue
		}
		copied := filepath.Join(folder, filepath.Base(*path))
		if err := copyFile(*path, filepath.Join(dir, copied)); err != nil {
			return c, err
		}
		*path = copied
	}
	working := mirror{c.Dir, filepath.Join(dir, pythonDir)}
	if err := os.MkdirAll(working.to, 0o700); err != nil {
		return c, err
	}
	c.Rewards = slices.Clone(c.Rewards)
	var outside []string // the folders of rewards that do not lie under the config's
	for i, spec := range c.Rewards {
		file, name, ok := splitFunction(spec.Function)
		if !ok {
			continue
		}
		if !filepath.IsAbs(file) {
			file = filepath.Join(c.Dir, file)
		}
		source, base := filepath.Dir(file), filepath.Base(file)
		folder, err := filepath.Rel(c.Dir, source)
		if err != nil || !filepath.IsLocal(folder) {
			outside = append(outside, source)
			folder = "outside-" + strconv.Itoa(slices.Index(outside, source))
		}
		if err := (mirror{source, filepath.Join(working.to, folder)}).copyModule(base, working, map[string]bool{}); err != nil {
			return c, err
		}
		c.Rewards[i].Function = filepath.Join(folder, base) + ":" + name
	}
	return c, nil
}

// A mirror copies from one folder to the same place under another.
type mirror struct{ from, to string }

var (
	importLine = regexp.MustCompile(`\bfrom[ \t]+([\w.]+)[ \t]+import\b|\bimport[ \t]+([\w., \t]+)`)
	quotedPath = regexp.MustCompile(`["']([^"'\n]+\.\w+)["']`)
)

// copyModule copies a Python file or package, the neighbours that it imports, and the
// files that it names in quotes, whether they lie beside it or in the working folder.
func (m mirror) copyModule(name string, working mirror, seen map[string]bool) error {
	if seen[name] {
		return nil
	}
	seen[name] = true
	code, err := m.copyCode(name)
	if err != nil {
		return err
	}
	for _, match := range quotedPath.FindAllStringSubmatch(code, -1) {
		if err := errors.Join(m.copyIfFile(match[1]), working.copyIfFile(match[1])); err != nil {
			return err
		}
	}
	for _, module := range imports(code) {
		for _, neighbour := range []string{module + ".py", module} {
			if _, err := os.Stat(filepath.Join(m.from, neighbour)); err != nil {
				continue
			}
			if err := m.copyModule(neighbour, working, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

// imports returns the top-level modules that code imports, and may return other words too.
func imports(code string) (modules []string) {
	for _, match := range importLine.FindAllStringSubmatch(code, -1) {
		for item := range strings.SplitSeq(match[1]+match[2], ",") {
			if words := strings.Fields(strings.ReplaceAll(item, ".", " ")); len(words) > 0 {
				modules = append(modules, words[0])
			}
		}
	}
	return modules
}

// copyCode copies the Python files at or under name and returns their text.
func (m mirror) copyCode(name string) (string, error) {
	var code strings.Builder
	err := fs.WalkDir(os.DirFS(m.from), name, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) != ".py" {
			return err
		}
		text, err := os.ReadFile(filepath.Join(m.from, path))
		if err != nil {
			return err
		}
		code.WriteString(string(text) + "\n")
		if folder := filepath.Dir(path); folder != "." { // a package's own data
			for _, match := range quotedPath.FindAllSubmatch(text, -1) {
				if err := m.copyIfFile(filepath.Join(folder, string(match[1]))); err != nil {
					return err
				}
			}
		}
		return copyFile(filepath.Join(m.from, path), filepath.Join(m.to, path))
	})
	return code.String(), err
}

// copyIfFile leaves out hidden files, such as .env: they may hold secrets, which a run never stores.
func (m mirror) copyIfFile(path string) error {
	path = filepath.Clean(path)
	if !filepath.IsLocal(path) || strings.Contains("/"+filepath.ToSlash(path), "/.") {
		return nil
	}
	if info, err := os.Stat(filepath.Join(m.from, path)); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	return copyFile(filepath.Join(m.from, path), filepath.Join(m.to, path))
}

// copyFile does nothing where the copy exists.
func copyFile(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Sync(), target.Close())
}
