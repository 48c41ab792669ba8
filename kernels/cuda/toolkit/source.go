package toolkit

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Names lists the files in dir that have that extension, without it.
func Names(dir, extension string) []string {
	files, _ := os.ReadDir(dir) // a missing folder has none
	var names []string
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), extension); ok {
			names = append(names, name)
		}
	}
	return names
}

// Source is a .cu file, followed by the headers that it includes.
type Source struct {
	names, texts []string
}

var includePattern = regexp.MustCompile(`(?m)^#include "([^"]+)"`)

// ReadSource reads dir/name.cu and its headers.
func ReadSource(dir, name string) (Source, error) {
	s := Source{names: []string{name + ".cu"}}
	for i := 0; i < len(s.names); i++ {
		data, err := os.ReadFile(filepath.Join(dir, s.names[i]))
		if err != nil {
			return s, err
		}
		s.texts = append(s.texts, strings.ReplaceAll(string(data), "\r\n", "\n"))
		for _, match := range includePattern.FindAllStringSubmatch(s.texts[i], -1) {
			if !slices.Contains(s.names, match[1]) {
				s.names = append(s.names, match[1])
			}
		}
	}
	return s, nil
}

// Stamp returns the first line of the source's PTX, without its end. It changes
// with the source, its headers and the compiler's options, so that stale PTX
// shows on a machine with no compiler. The emulator reads the file's name from it.
func (s Source) Stamp() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", options, s.names, s.texts))
	return fmt.Sprintf("// Code generated from %s (%x). DO NOT EDIT.", s.names[0], sum[:16])
}
