package reward

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"hone/model/chat"
)

// minImportTime is allowed for starting Python whatever the call timeout, since libraries such as torch load slowly.
const minImportTime = 2 * time.Minute

// pythonFunction is a user's function, served by one process that is replaced if it hangs or dies.
type pythonFunction struct {
	path, name string
	options    Options
	turn       chan struct{} // held during a call; guards the fields below
	worker     *worker
	closed     bool
}

// importFunction starts the process for a function such as "rewards.py:score".
func importFunction(function string, o Options) (*pythonFunction, error) {
	parts := functionName.FindStringSubmatch(function)
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return nil, err
	}
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	if o.Dir = dir; strings.ContainsRune(o.Python, filepath.Separator) {
		o.Python = resolve(o.Python)
	}
	f := &pythonFunction{path: resolve(parts[1]), name: parts[2], options: o, turn: make(chan struct{}, 1)}
	if _, err := os.Stat(f.path); err != nil {
		return nil, fmt.Errorf("cannot read the function's file: %w", err)
	}
	if err := f.start(context.Background()); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *pythonFunction) start(ctx context.Context) error {
	w, err := startWorker(f.options, f.path, f.name)
	if err != nil {
		return fmt.Errorf("cannot start Python: %w; install it, or name an interpreter in env.python", err)
	}
	reply, err := w.exchange(ctx, nil, max(f.options.Timeout, minImportTime))
	if err == nil && reply.Error != "" {
		err = errors.New(printable(reply.Error))
	}
	if err != nil {
		w.stop()
		return fmt.Errorf("cannot import %s from %s: %w", f.name, f.path, err)
	}
	f.worker = w
	return nil
}

func (f *pythonFunction) call(ctx context.Context, e Episode) (float64, error) {
	request, err := json.Marshal(struct {
		Messages []chat.Message  `json:"messages"`
		Example  json.RawMessage `json:"example"`
	}{e.Messages, e.Example.Row})
	if err != nil {
		return 0, fmt.Errorf("cannot encode the episode: %w", err)
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if f.closed {
		return 0, errors.New("the rewards are closed")
	}
	if f.worker.hasExited() {
		f.worker.stop()
		if err := f.start(ctx); err != nil {
			return 0, err
		}
	}
	reply, err := f.worker.exchange(ctx, append(request, '\n'), f.options.Timeout)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s: %w", f.name, err)
	case reply.Error != "":
		return 0, fmt.Errorf("%w: %s %s", ErrMalformed, f.name, printable(reply.Error))
	}
	return reply.Value, nil
}

func (f *pythonFunction) close() {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	f.closed = true
	f.worker.finish()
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
