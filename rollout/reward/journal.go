package reward

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

const journalVersion = 1

// journal remembers a judge's rulings and counts its calls. Its file has a line for each call.
type journal struct {
	path string // empty where nothing is stored

	mu      sync.Mutex
	rulings map[string]ruling
	left    int // the calls that this process may still make
	claims  map[string]chan struct{}
}

// An entry has no ruling where the judge's answer was not used.
type entry struct {
	Version int     `json:"version"`
	Key     string  `json:"key,omitempty"`
	Ruling  *ruling `json:"ruling,omitempty"`
}

// openJournal reads what every rank of the run has ever written, and takes this one's share of the calls
// that are left within limit, where 0 is none. All the ranks must open theirs before any makes a call.
func openJournal(o Options, name string, limit int) (*journal, error) {
	j := &journal{rulings: map[string]ruling{}, claims: map[string]chan struct{}{}, left: math.MaxInt}
	var paths []string
	if file := "judge-" + name + ".jsonl"; o.CacheDir != "" {
		folders, _ := fs.Glob(os.DirFS(o.CacheDir), "rank-*") // the pattern is sound
		for _, folder := range slices.Insert(folders, 0, "") {
			paths = append(paths, filepath.Join(o.CacheDir, folder, file))
		}
		if j.path = paths[0]; o.Rank > 0 {
			j.path = filepath.Join(o.CacheDir, fmt.Sprint("rank-", o.Rank), file)
		}
	}
	used := 0
	for _, path := range paths {
		calls, err := j.read(path)
		if err != nil {
			return nil, err
		}
		used += calls
	}
	if ranks, left := max(o.Ranks, 1), max(limit-used, 0); limit > 0 {
		if j.left = left / ranks; o.Rank < left%ranks {
			j.left++
		}
	}
	return j, nil
}

// read takes in the rulings of a file, if there is one, and counts its calls.
func (j *journal) read(path string) (calls int, _ error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("cannot read the judge's cache: %w", err)
	}
	for line := range bytes.Lines(text) {
		var e entry
		if json.Unmarshal(line, &e) != nil {
			continue // cut short by a crash; the judge is asked again
		} else if e.Version > journalVersion {
			return 0, fmt.Errorf("%s, of version %d, was written by a newer hone; upgrade to read it", path, e.Version)
		}
		if calls++; e.Ruling != nil && len(e.Ruling.Scores) > 0 {
			j.rulings[e.Key] = *e.Ruling
		}
	}
	if path == j.path && len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		return calls, j.write([]byte("\n"))
	}
	return calls, nil
}

// claim waits until no one else is asking the question with this key.
func (j *journal) claim(ctx context.Context, key string) (release func(), err error) {
	for {
		j.mu.Lock()
		done, taken := j.claims[key]
		if !taken {
			done = make(chan struct{})
			j.claims[key] = done
		}
		j.mu.Unlock()
		if !taken {
			return func() {
				j.mu.Lock()
				defer j.mu.Unlock()
				delete(j.claims, key)
				close(done)
			}, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (j *journal) find(key string) (ruling, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	r, ok := j.rulings[key]
	return r, ok
}

// reserve counts a call, unless none is left.
func (j *journal) reserve() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.left == 0 {
		return false
	}
	j.left--
	return true
}

func (j *journal) refund() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.left++
}

// record stores the outcome of a reserved call.
func (j *journal) record(e entry) error {
	e.Version = journalVersion
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if e.Ruling != nil {
		j.rulings[e.Key] = *e.Ruling
	}
	return j.write(append(line, '\n'))
}

func (j *journal) write(text []byte) error {
	if j.path == "" {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(j.path), 0o700)
	if err == nil {
		var file *os.File
		if file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
			_, err = file.Write(text)
			err = errors.Join(err, file.Close())
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write the judge's cache: %w", err)
	}
	return nil
}
