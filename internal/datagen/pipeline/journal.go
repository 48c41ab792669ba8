package pipeline

import (
	"bufio"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
)

const journalVersion = 1

// Journal keeps the answers of calls that cost time or money, so that a job that is
// run again repeats none. It is safe for concurrent use.
type Journal struct {
	mu     sync.Mutex
	file   *os.File
	end    int64
	places map[string][2]int64 // of each key's line: start and length
}

type entry struct {
	Version int    `json:"version"`
	Key     string `json:"key"`
	Answer  string `json:"answer"`
}

// OpenJournal opens or starts the journal with this name in the output folder.
func (j *Job) OpenJournal(name string) (*Journal, error) {
	f, err := os.OpenFile(j.Path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	j.closers = append(j.closers, func() { _ = f.Close() })
	journal := &Journal{file: f, places: map[string][2]int64{}}
	for r := bufio.NewReader(f); ; {
		line, err := r.ReadBytes('\n')
		if err == io.EOF {
			return journal, f.Truncate(journal.end) // a crash may have cut the last line short
		} else if err != nil {
			return nil, err
		}
		var e entry
		if err := json.Unmarshal(line, &e); e.Version > journalVersion {
			return nil, fmt.Errorf("%s, of version %d, was written by a newer hone; upgrade to read it", f.Name(), e.Version)
		} else if err == nil && e.Version == journalVersion {
			journal.places[e.Key] = [2]int64{journal.end, int64(len(line))}
		}
		journal.end += int64(len(line))
	}
}

// Do returns the answer that is kept for a request, or else keeps and returns that of call.
// The request is stored only as a digest.
func (j *Journal) Do(request any, call func() (string, error)) (string, error) {
	digest := Sum(Marshal(request))
	e := entry{Version: journalVersion, Key: hex.EncodeToString(digest[:])}
	j.mu.Lock()
	place, ok := j.places[e.Key]
	j.mu.Unlock()
	if ok {
		err := json.NewDecoder(io.NewSectionReader(j.file, place[0], place[1])).Decode(&e)
		return e.Answer, err
	}
	var err error
	if e.Answer, err = call(); err != nil {
		return "", err
	}
	line := append(Marshal(e), '\n')
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, err := j.file.WriteAt(line, j.end); err != nil {
		return "", err
	}
	j.places[e.Key] = [2]int64{j.end, int64(len(line))}
	j.end += int64(len(line))
	return e.Answer, nil
}

// Remove deletes the journal.
func (j *Journal) Remove() error { return os.Remove(j.file.Name()) }
