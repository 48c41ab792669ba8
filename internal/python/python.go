// Package python runs users' Python in processes that are replaced when they hang or die.
// It needs only an interpreter, 3.9 or newer: its own Python is embedded.
package python

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
	"unicode"
)

// Options say how to run Python.
type Options struct {
	// Dir is the base of relative paths, and Python's working folder.
	Dir string
	// Python is the interpreter. The default is python3.
	Python string
	// Timeout bounds each call, from when a process takes it. The default is a minute.
	Timeout time.Duration
	// Log receives what Python prints. Nil discards it.
	Log io.Writer
	// Processes is the most calls that run at once, each in a process of its own. The default is 8.
	Processes int
}

// Fault is a bug in the user's code: it raised, or returned what JSON cannot hold.
type Fault struct{ Text string }

func (f *Fault) Error() string { return f.Text }

// ErrArguments marks arguments that do not fit the signature. The function was not called.
var ErrArguments = errors.New("bad arguments")

func (o Options) withDefaults() (_ Options, err error) {
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return o, err
	}
	o.Python, o.Timeout, o.Processes = cmp.Or(o.Python, "python3"), cmp.Or(o.Timeout, time.Minute), cmp.Or(o.Processes, 8)
	if strings.ContainsRune(o.Python, filepath.Separator) {
		o.Python = o.resolve(o.Python)
	}
	if o.Log == nil {
		o.Log = io.Discard
	}
	return o, nil
}

func (o Options) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(o.Dir, path)
}

func cannotStart(err error) error {
	return fmt.Errorf("cannot start Python: %w; install it, or name an interpreter in env.python", err)
}

// Packages returns the version of each package that an interpreter can import, and its own as "python".
func Packages(ctx context.Context, interpreter string) (map[string]string, error) {
	const script = dropWorkingFolder + `import importlib.metadata as m, json, platform
found = {d.metadata["Name"]: d.version for d in reversed(list(m.distributions())) if d.metadata["Name"]}
print("\n" + json.dumps(found | {"python": platform.python_version()}), end="")`
	out, err := exec.CommandContext(ctx, cmp.Or(interpreter, "python3"), "-B", "-c", script).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("cannot list Python's packages: %w: %s", err, printable(string(exit.Stderr)))
	} else if err != nil {
		return nil, cannotStart(err)
	}
	var versions map[string]string
	last := string(out)[strings.LastIndex(string(out), "\n")+1:] // a site hook may have printed first
	if err := json.Unmarshal([]byte(last), &versions); err != nil {
		return nil, fmt.Errorf("cannot list Python's packages: %w", err)
	}
	return versions, nil
}

// printable disarms control characters, since a traceback may quote the model's text.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, strings.TrimSpace(text))
}
