package runs

import (
	"fmt"
	"time"

	"hone/internal/slurm"
)

const (
	fateFile    = "slurm.json"
	fateVersion = 1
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
	job, err := slurm.FindRecent(r.ID(), string(s.Status))
	if err == nil && (job == nil || job.Ended()) {
		return r.readEnd(s, job)
	}
	if err == nil { // otherwise the store's word must do
		if s.SlurmJob = job.ID; !job.Started() {
			s.Status, s.Waiting = Pending, fmt.Sprintf("for Slurm job %d, which is %s", job.ID, job.Describe())
		}
	}
	if s.silent(slowest) {
		s.Status = Stalled
	}
	return nil
}

// readEnd gives the state of a run whose job has ended, or been forgotten.
func (r *Run) readEnd(s *Summary, job *slurm.Job) error {
	before := *s
	if _, err := r.readRow(s); err != nil || !s.Updated.Equal(before.Updated) || s.Status != before.Status {
		return err // the worker has had the last word after all
	}
	switch s.Waiting = ""; {
	case job == nil:
		s.Status, s.Error = Failed, "the job ended without saving its state, and Slurm has forgotten how"+slurm.LastOutput(r.dir)
	case job.State == "CANCELLED" && s.Status == Pending:
		s.Status = Stopped
	default:
		s.Status, s.Error = Failed, fmt.Sprintf("Slurm job %d ended without saving its state, as %s%s", job.ID, job.Describe(), slurm.LastOutput(r.dir))
	}
	_ = r.writeFate(*s, s.Status, s.Error) // a reader may have no right to
	return nil
}
