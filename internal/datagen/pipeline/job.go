// Package pipeline holds what every maker of a data set needs: duplicate filters,
// a seeded split, the funnel, the manifest, and a journal of paid calls.
package pipeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"hone/internal/disk"
	"hone/internal/usage"
)

// Options are the settings that every pipeline has.
type Options struct {
	Dir   string `json:"-"`
	Force bool   `json:"-"`
	Seed  int64  `json:"seed"`
	// EvalFraction is the share of rows to hold out.
	EvalFraction float64 `json:"eval_fraction"`
	// Similarity is the share of word pairs from which two texts are near duplicates.
	Similarity float64 `json:"similarity"`
	// Progress, unless nil, hears how far a stage is, one call at a time. An unknown total is 0.
	Progress func(stage string, done, total int) `json:"-"`
}

const (
	trainFile    = "train.jsonl"
	evalFile     = "eval.jsonl"
	manifestFile = "manifest.json"
)

// Job is one pipeline's work on an output folder, which it holds locked.
type Job struct {
	Options
	Manifest

	outputs []string // the names that it may replace, until spareOwnFiles has looked at them
	lock    *flock.Flock
	closers []func()
	rows    *Spool
	index   Index
	sides   []Side
	dropped []bool
	groups  Groups
}

// Start claims the output folder. It refuses to replace a result unless o.Force is set.
// A pipeline that does not write train.jsonl and eval.jsonl names its own outputs.
func Start(kind string, o Options, outputs ...string) (_ *Job, err error) {
	switch {
	case o.Dir == "":
		return nil, usage.Errorf("the output folder is missing; name it with -o DIR")
	case !(o.EvalFraction >= 0 && o.EvalFraction < 1):
		return nil, usage.Errorf("the eval fraction must be at least 0 and below 1, not %v", o.EvalFraction)
	case !(o.Similarity >= 0.5 && o.Similarity <= 1):
		return nil, usage.Errorf("the similarity must be from 0.5 to 1, not %v", o.Similarity)
	}
	if err := os.MkdirAll(o.Dir, 0o777); err != nil {
		return nil, usage.Wrap(err)
	}
	j := &Job{Options: o, lock: flock.New(o.Dir, flock.SetFlag(os.O_RDONLY))}
	j.Manifest = Manifest{Version: 1, Kind: kind, Counts: map[string]int{}, Funnel: Funnel{}, Warnings: []string{}}
	if locked, err := j.lock.TryLock(); err != nil && !disk.LacksLocks(err) {
		return nil, err
	} else if err == nil && !locked {
		return nil, usage.Errorf("another command is writing to %s; wait for it, or name another folder", o.Dir)
	}
	defer func() {
		if err != nil {
			j.Close()
		}
	}()
	if len(outputs) == 0 {
		outputs = []string{trainFile, evalFile}
	}
	j.outputs = append(outputs, manifestFile)
	for _, name := range j.outputs {
		if _, err := os.Lstat(j.Path(name)); !o.Force && !errors.Is(err, fs.ErrNotExist) {
			return nil, usage.Errorf("%s exists; name another folder, or replace it with --force", j.Path(name))
		}
	}
	j.rows, err = j.NewSpool()
	return j, err
}

// Close releases the folder and the job's files.
func (j *Job) Close() {
	for _, release := range j.closers {
		release()
	}
	_ = j.lock.Close() // the process's end releases it too
}

// Path returns the place of a file in the output folder.
func (j *Job) Path(name string) string { return filepath.Join(j.Dir, name) }

// Report tells the user how far a stage is.
func (j *Job) Report(stage string, done, total int) {
	if j.Progress != nil {
		j.Progress(stage, done, total)
	}
}

// Warnf adds a warning to the manifest.
func (j *Job) Warnf(format string, args ...any) {
	j.Warnings = append(j.Warnings, fmt.Sprintf(format, args...))
}

// Row is a row of the result.
type Row struct {
	// JSON is one line, without its end.
	JSON []byte
	// Prompt and Reply are its text. Rows with similar prompts land on one side.
	Prompt, Reply string
	// Groups name its conversations or documents. Rows that share one land on one side.
	Groups []string
	// Side, if set, overrides the split.
	Side Side
}

// Add takes a row. Only a sketch of it stays in memory.
func (j *Job) Add(r Row) error {
	j.index.Add(r.Prompt, r.Reply)
	j.groups.Add(Sum([]byte(r.Prompt+"\x00"+r.Reply)), r.Groups...) // so that a file's layout moves no row to the other side
	j.sides, j.dropped = append(j.sides, r.Side), append(j.dropped, false)
	return j.rows.Add(r.JSON)
}

// DropNearDuplicates leaves out each row whose prompt and reply are both like an earlier row's.
// prompt finds a row's prompt again.
func (j *Job) DropNearDuplicates(stage *Stage, prompt func(row []byte) (string, error)) error {
	j.Report("comparing", 0, 0)
	duplicates, err := j.index.SureDuplicates(j.Similarity, func(i int) (string, error) {
		row, err := j.rows.Get(i)
		if err != nil {
			return "", err
		}
		return prompt(row)
	})
	if err != nil {
		return err
	}
	for i, duplicate := range duplicates {
		if !duplicate {
			continue
		}
		j.dropped[i] = true
		var row []byte
		if stage.WantsExample() {
			if row, err = j.rows.Get(i); err != nil {
				return err
			}
		}
		stage.Drop(string(row))
	}
	return nil
}

// Finish splits the rows, and writes train.jsonl, eval.jsonl and the manifest.
func (j *Job) Finish() (*Manifest, error) {
	j.Report("splitting", 0, 0)
	j.index.Link(j.Similarity, &j.groups)
	drawn := j.groups.Split(j.Seed, j.EvalFraction, j.dropped)
	count := map[Side]int{}
	for i, side := range j.sides {
		if j.dropped[i] {
			side = Unset
		} else if side == Unset {
			side = drawn[i]
		}
		j.sides[i] = side
		count[side]++
	}
	kept := count[Train] + count[Eval]
	if kept == 0 {
		return nil, usage.Errorf("no rows are left, so nothing was written%s", j.Funnel.explain())
	}
	j.Counts["train"], j.Counts["eval"] = count[Train], count[Eval]
	if want := j.EvalFraction * float64(kept); want > 0 && (count[Eval] == 0 || float64(count[Eval]) < want/2 || float64(count[Eval]) > 2*want+1) {
		j.Warnf("eval has %d of %d rows, since related and similar rows stay on one side", count[Eval], kept)
	}
	if err := j.spareOwnFiles(); err != nil {
		return nil, err
	}
	// An earlier eval goes first: if writing fails, it must not stand beside a train that holds its rows.
	stale := []string{manifestFile, evalFile}
	if count[Train] == 0 {
		stale = append(stale, trainFile)
	}
	for _, name := range stale {
		if err := os.Remove(j.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	for _, side := range []Side{Train, Eval} {
		if count[side] == 0 { // an empty file would not load
			continue
		}
		name := map[Side]string{Train: trainFile, Eval: evalFile}[side]
		if err := j.WriteRows(name, j.rows, func(i int) bool { return j.sides[i] == side }); err != nil {
			return nil, err
		}
	}
	return j.WriteManifest()
}

// Marshal returns v as one line of JSON, with <, > and & left as they are.
// It is for values that always encode.
func Marshal(v any) []byte {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}
