package runs

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"hone/internal/secret"
	"hone/internal/slurm"
)

const (
	fateFile    = "slurm.json"
	fateVersion = 1

	// askPatience bounds how long a reader waits for Slurm. Its answer is reused for answerLife, and its silence for silenceLife.
	askPatience = 15 * time.Second
	answerLife  = 5 * time.Second
	silenceLife = time.Minute
)

// A fate is how a job ended whose worker could not say. Slurm soon forgets it, so the first reader to learn it writes
// it down. It holds only for the store that was last written at Updated.
type fate struct {
	Version int       `json:"version"`
	Updated time.Time `json:"updated"`
	Status  Status    `json:"status"`
	Error   string    `json:"error,omitempty"`
}

func (r *Run) writeFate(s Summary, status Status, cause string) error {
	return writeJSON(r.path(fateFile), fate{fateVersion, s.Updated, status, cause})
}

// readJob corrects a pending or running state by what Slurm knows.
func (r *Run) readJob(s *Summary, slowest float64) error {
	var f fate
	if readJSON(r.path(fateFile), fateVersion, &f) == nil && f.Updated.Equal(s.Updated) {
		s.Status, s.Waiting, s.Error = f.Status, "", f.Error
		return nil
	}
	job, err := r.recentJob(s.Status)
	if err == nil && (job == nil || job.Ended()) {
		return r.readEnd(s, job)
	}
	if err == nil { // otherwise the store's word must do
		if s.SlurmJob = job.ID; !job.Started() {
			s.Status, s.Waiting = Pending, fmt.Sprintf("for Slurm job %d, which is %s", job.ID, jobState(job))
		}
	}
	if s.silent(slowest) {
		s.Status = Stalled
	}
	return nil
}

func jobState(job *slurm.Job) string {
	text := strings.ToLower(strings.ReplaceAll(job.State, "_", " "))
	if job.Reason != "" {
		text += " (" + job.Reason + ")"
	}
	return text
}

// readEnd gives the state of a run whose job has ended, or been forgotten.
func (r *Run) readEnd(s *Summary, job *slurm.Job) error {
	before := *s
	if _, err := r.readRow(s); err != nil || !s.Updated.Equal(before.Updated) || s.Status != before.Status {
		return err // the worker has had the last word after all
	}
	switch s.Waiting = ""; {
	case job == nil:
		s.Status, s.Error = Failed, "the job ended without saving its state, and Slurm has forgotten how"+r.JobOutput()
	case job.State == "CANCELLED" && s.Status == Pending:
		s.Status = Stopped
	default:
		s.Status, s.Error = Failed, fmt.Sprintf("Slurm job %d ended without saving its state, as %s%s", job.ID, jobState(job), r.JobOutput())
	}
	_ = r.writeFate(*s, s.Status, s.Error) // a reader may have no right to
	return nil
}

// JobOutput quotes the last lines that the run's Slurm job has printed, as the end of a sentence. It is empty if there are none.
func (r *Run) JobOutput() string {
	const mostBytes, mostLines, mostOfSlurm = 16384, 7, 3
	file, err := os.Open(r.path(jobLogFile))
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

// answers holds an *answer for each run, since followers ask several times a second, and a controller serves a whole site.
var answers sync.Map

type answer struct {
	sync.Mutex
	job     *slurm.Job
	err     error
	status  Status // the stored one, when Slurm was asked
	expires time.Time
}

// recentJob is job, from a few seconds ago at most. That a job has ended is never reused: the run may have a new one.
func (r *Run) recentJob(stored Status) (*slurm.Job, error) {
	entry, _ := answers.LoadOrStore(r.dir, &answer{})
	a := entry.(*answer)
	a.Lock()
	defer a.Unlock()
	if a.status == stored && time.Now().Before(a.expires) {
		return a.job, a.err
	}
	ctx, cancel := context.WithTimeout(context.Background(), askPatience)
	defer cancel()
	a.job, a.err = r.job(ctx)
	switch a.status, a.expires = stored, time.Now(); {
	case a.err != nil:
		a.expires = a.expires.Add(silenceLife)
	case a.job != nil && !a.job.Ended():
		a.expires = a.expires.Add(answerLife)
	}
	return a.job, a.err
}
