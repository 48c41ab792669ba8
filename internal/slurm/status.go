package slurm

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"hone/internal/secret"
)

const (
	// askPatience bounds how long a reader waits for Slurm. Its answer is reused for answerLife, and its silence for silenceLife.
	askPatience = 15 * time.Second
	answerLife  = 5 * time.Second
	silenceLife = time.Minute
)

// answers holds an *answer for each run, since followers ask several times a second, and a controller serves a whole site.
var answers sync.Map

type answer struct {
	sync.Mutex
	job     *Job
	err     error
	status  string // the run's stored one, when Slurm was asked
	expires time.Time
}

// FindRecent is Find for a run with a stored status, from a few seconds ago at most. That a job has ended is never reused: the run may have a new one.
func FindRecent(run, stored string) (*Job, error) {
	entry, _ := answers.LoadOrStore(run, &answer{})
	a := entry.(*answer)
	a.Lock()
	defer a.Unlock()
	if a.status == stored && time.Now().Before(a.expires) {
		return a.job, a.err
	}
	ctx, cancel := context.WithTimeout(context.Background(), askPatience)
	defer cancel()
	a.job, a.err = Find(ctx, JobName(run))
	switch a.status, a.expires = stored, time.Now(); {
	case a.err != nil:
		a.expires = a.expires.Add(silenceLife)
	case a.job != nil && !a.job.Ended():
		a.expires = a.expires.Add(answerLife)
	}
	return a.job, a.err
}

// Describe returns the state in words, with its reason.
func (j *Job) Describe() string {
	text := strings.ToLower(strings.ReplaceAll(j.State, "_", " "))
	if j.Reason != "" {
		text += " (" + j.Reason + ")"
	}
	return text
}

// LastOutput quotes the last lines that the job of the run in dir has printed, as the end of a sentence. It is empty if there are none.
func LastOutput(dir string) string {
	const mostBytes, mostLines, mostOfSlurm = 16384, 7, 3
	file, err := os.Open(filepath.Join(dir, logFile))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	_, tooShort := file.Seek(-mostBytes, io.SeekEnd)
	text, _ := io.ReadAll(file)
	lines := strings.Split(secret.Hide(string(text)), "\n")
	if tooShort == nil {
		lines = lines[1:] // it may be the end of a secret
	}
	if lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" }); len(lines) == 0 {
		return ""
	}
	// After the cause, Slurm reports each node whose tasks it has ended because of it.
	own := len(lines)
	for own > 0 && (strings.HasPrefix(lines[own-1], "srun: ") || strings.HasPrefix(lines[own-1], "slurmstepd")) {
		own--
	}
	if len(lines) > own+mostOfSlurm {
		lines = append(lines[:own+mostOfSlurm], "...")
	}
	return fmt.Sprintf("; %s ends:\n  %s", file.Name(), strings.Join(lines[max(len(lines)-mostLines, 0):], "\n  "))
}
