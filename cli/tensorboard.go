package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hone/internal/runs"
	"hone/internal/tracking/tfevents"
	"hone/internal/usage"
)

const boardPrefix, boardSuffix = "events.out.tfevents.", ".hone"

var unfitForFolder = regexp.MustCompile(`[^\pL\pN_-]+`)

func (a *app) tensorboardCommand() *cobra.Command {
	var (
		dir    string
		follow bool
	)
	cmd := a.runCommand("tensorboard RUN", "Write a run's scalars as a TensorBoard file", func(ctx context.Context, run view, _ []string) error {
		if dir == "" {
			return usage.Errorf("-o DIR is missing; name the folder that TensorBoard's --logdir will read")
		}
		s, err := run.Summary()
		if err != nil {
			return err
		}
		name := unfitForFolder.ReplaceAllString(strings.TrimPrefix(fmt.Sprintf("%.48s-%s", s.Name, s.ID), "-"), "_")
		b := &board{dir: filepath.Join(dir, name), clock: s.Created, last: map[string]int{}}
		if err := os.MkdirAll(b.dir, 0o755); err != nil {
			return usage.Errorf("-o: %w", err)
		}
		if follow && !s.Status.Ended() {
			a.console.notef("writing to %s until the run ends", b.dir)
		}
		caughtUp := errors.New("the past has been written")
		err = run.follow(ctx, true, watcher{event: b.add, status: func(runs.Summary) error {
			if err := b.flush(); err != nil || follow {
				return err
			}
			return caughtUp
		}})
		if err != nil && !errors.Is(err, caughtUp) {
			return err
		}
		return a.printPath(b.dir, func(t *text) { t.linef("wrote %s; `tensorboard --logdir %s` shows it", b.dir, dir) })
	})
	cmd.Flags().StringVarP(&dir, "output", "o", "", "the `DIR` in which the run gets a folder of its own")
	cmd.Flags().BoolVar(&follow, "follow", false, "keep it up to date until the run ends")
	return cmd
}

// A board keeps one event file equal to a run's scalars. Such a file can only grow, so when steps are dropped a new one replaces it.
type board struct {
	dir     string
	records []boardRecord
	last    map[string]int // the highest step that each mode has had
	clock   time.Time      // the run's creation, plus the time of its steps
	file    string         // empty while a new one is due
	written int            // the records in it
}

type boardRecord struct {
	mode  string
	step  int
	bytes []byte
}

func (b *board) add(e runs.Event) error {
	if e.Kind == "rewind" {
		b.drop(func(r boardRecord) bool { return r.step > e.Step })
	}
	if len(e.Scalars) == 0 {
		return nil
	}
	if last, seen := b.last[e.Mode]; seen && e.Step <= last {
		b.drop(func(r boardRecord) bool { return r.mode == e.Mode && r.step >= e.Step })
	}
	b.last[e.Mode] = e.Step
	values := map[string]float64{}
	for name, value := range e.Scalars {
		values[name] = point(e.Step, value).Value
	}
	if seconds := values["perf/step_seconds"]; seconds > 0 {
		b.clock = b.clock.Add(time.Duration(seconds * float64(time.Second)))
	}
	b.records = append(b.records, boardRecord{e.Mode, e.Step, tfevents.Scalars(b.clock, e.Step, values)})
	return nil
}

func (b *board) drop(doomed func(boardRecord) bool) {
	if slices.ContainsFunc(b.records, doomed) {
		b.records, b.file = slices.DeleteFunc(b.records, doomed), ""
	}
}

func (b *board) flush() error {
	var content []byte
	if b.file == "" {
		if err := b.clear(); err != nil {
			return err
		}
		now := time.Now() // TensorBoard reads files in the order of their names
		b.file = filepath.Join(b.dir, fmt.Sprintf("%s%d.%09d%s", boardPrefix, now.Unix(), now.Nanosecond(), boardSuffix))
		b.written, content = 0, tfevents.Start(b.clock)
		if err := os.WriteFile(b.file, nil, 0o644); err != nil {
			return err
		}
	}
	for _, r := range b.records[b.written:] {
		content = append(content, r.bytes...)
	}
	b.written = len(b.records)
	file, err := os.OpenFile(b.file, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// clear empties the files of earlier exports. A later one removes them: TensorBoard's Python loader stalls if the file that it is reading vanishes.
func (b *board) clear() error {
	entries, err := os.ReadDir(b.dir)
	for _, entry := range entries {
		info, statErr := entry.Info()
		switch path := filepath.Join(b.dir, entry.Name()); {
		case statErr != nil || !info.Mode().IsRegular() || !strings.HasPrefix(entry.Name(), boardPrefix) || !strings.HasSuffix(entry.Name(), boardSuffix):
		case info.Size() > 0:
			err = errors.Join(err, os.Truncate(path, 0))
		case time.Since(info.ModTime()) > time.Hour:
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
