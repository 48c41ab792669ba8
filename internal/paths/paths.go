// Package paths answers small questions about files' names.
package paths

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Within returns the name of a path inside a folder, and whether it lies there.
func Within(folder, path string) (name string, ok bool) {
	name, err := filepath.Rel(folder, path)
	return name, err == nil && filepath.IsLocal(name)
}

// Glob returns the names in dir that match a pattern. A hidden one matches only if it is spelled out.
func Glob(dir string, patterns ...string) (names []string) {
	for _, pattern := range patterns {
		pattern = filepath.Clean(pattern)
		matches, _ := fs.Glob(os.DirFS(dir), pattern) // a bad pattern matches nothing
		names = append(names, slices.DeleteFunc(matches, func(name string) bool { return name != pattern && Hidden(name) })...)
	}
	return names
}

// Hidden reports whether a name, or a folder above it, starts with a dot.
func Hidden(name string) bool { return strings.Contains("/"+filepath.ToSlash(name), "/.") }

// IsDir follows links.
func IsDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
