package locate

import (
	"cmp"
	"errors"
	"path/filepath"
	"runtime"

	"github.com/ebitengine/purego"
)

// absentError means that the library itself could not be opened.
type absentError struct{ error }

// Open loads a library by name or path. It stays loaded until the process ends.
func Open(name string) (uintptr, error) {
	// The loader keeps the cause of a failure in the thread that called it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, absentError{err}
	}
	return handle, nil
}

// First tries names with start, which must call Open, and returns the first library that works.
// Otherwise it returns the error of the first that is installed, which is nil if none is.
func First[T any](names []string, start func(name string) (*T, error)) (*T, error) {
	var first error
	for _, name := range names {
		library, err := start(name)
		if err == nil {
			return library, nil
		}
		if _, absent := errors.AsType[absentError](err); !absent || filepath.IsAbs(name) {
			first = cmp.Or(first, err)
		}
	}
	return nil, first
}
