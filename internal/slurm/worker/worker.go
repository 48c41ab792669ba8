// Package worker is what a run's Slurm job does in each of its tasks.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"hone/internal/job"
	"hone/internal/launch"
	"hone/internal/runs"
	"hone/internal/slurm"
	"hone/internal/team"
	"hone/kernels"
	"hone/rl"
)

// ErrRecorded fails a task whose cause is in the run's status already.
var ErrRecorded = errors.New("the run has ended")

// An attempt is one start of a Slurm job, as rank 0 sees it.
type attempt struct {
	slurm.Task
	run     *runs.Run
	writer  *runs.Writer
	saved   []int    // the run's saved steps at the start
	signals sync.Map // those that have come
	requeue bool
}

// Run is one task of a run's job. Slurm has given it its devices, so it does not queue.
func Run(ctx context.Context, task slurm.Task, run *runs.Run, log io.Writer, progress func(rl.Progress)) error {
	// SIGINT is `hone stop`, and SIGTERM all that is not the warning of the time limit. Slurm may send several.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, slurm.Warning, syscall.SIGTERM)
	o := job.Options{Log: log, Rank: team.Rank{Index: task.Rank, Count: task.Size, Attempt: fmt.Sprintf("%d-%d-%d", task.Job, task.Restarts, task.Step)}}
	if task.Size > 1 {
		o.Devices = []string{fmt.Sprint("cuda:", task.LocalRank)}
		if visible, _ := kernels.Visible(); len(visible) == 1 { // the site binds each task to its own, though srun does not ask for that
			o.Devices = []string{"cuda:0"}
		}
	} else if run.Config().Slurm.GPUsPerNode > 0 {
		for i := range run.Config().Slurm.GPUsPerNode {
			o.Devices = append(o.Devices, fmt.Sprint("cuda:", i))
		}
	}
	if task.Rank == 0 {
		return (&attempt{Task: task, run: run}).lead(ctx, signals, o, progress)
	}
	// Rank 0 gets the same signals, and dismisses the others once it has saved.
	if err := launch.Follow(ctx, run, nil, o); err != nil {
		return fmt.Errorf("rank %d: %w", task.Rank, err)
	}
	return nil
}

func (t *attempt) lead(parent context.Context, signals <-chan os.Signal, o job.Options, progress func(rl.Progress)) (err error) {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	go func() {
		for s := range signals {
			t.signals.Store(s, true)
			cancel()
		}
	}()
	run := t.run
	if t.writer, err = run.HoldInJob(parent, t.Job, launch.Checking, t.ending); err != nil {
		return err
	}
	t.writer.Logf("Slurm job %d has started on %s", t.Job, os.Getenv("SLURM_JOB_NODELIST"))
	var j *job.Job
	summary, err := run.Summary()
	if t.saved = summary.SavedSteps; err == nil {
		j, err = launch.Resume(ctx, run, nil, o)
	}
	if err == nil {
		defer j.Close()
		_, err = rl.Run(ctx, j, run, progress)
	} else {
		err = launch.Abandon(ctx, t.writer, err)
	}
	if t.requeue {
		return errors.Join(err, t.Requeue(parent))
	}
	// Ranks that still wait to be joined end only if this one fails.
	if summary, _ = run.Summary(); err == nil && (summary.Status == runs.Failed || j == nil) {
		return ErrRecorded
	}
	return err
}

func (t *attempt) got(s os.Signal) bool {
	_, ok := t.signals.Load(s)
	return ok
}

// ending decides what becomes of a run that has ended early. Slurm sends the same signal for a
// cancellation, a pre-emption and a lost task, so it is asked which it was.
func (t *attempt) ending(status runs.Status, cause error) (runs.Status, error) {
	if status == runs.Completed || t.got(syscall.SIGINT) || !t.got(slurm.Warning) && !t.got(syscall.SIGTERM) {
		return status, cause
	}
	job, err := t.Ask(context.Background())
	switch {
	case err != nil:
		return runs.Failed, errors.Join(cause, fmt.Errorf("cannot learn why Slurm has ended job %d: %w", t.Job, err))
	case job.Restarts > t.Restarts:
		return runs.Pending, errors.Join(errors.New("the job was requeued"), cause)
	case job.Preempted:
		t.requeue = true
		return runs.Pending, errors.Join(errors.New("the job was pre-empted, and is requeued"), cause)
	case job.Reason == "TimeLimit" || job.State == "RUNNING" && t.got(slurm.Warning):
		if now, err := t.run.Summary(); err == nil && slices.Equal(now.SavedSteps, t.saved) {
			return runs.Failed, errors.Join(errors.New("the job reached its time limit without saving a step, as it would again; "+
				"resume it with a longer slurm.time"), cause)
		}
		t.requeue = true
		return runs.Pending, errors.Join(errors.New("the job is at its time limit, and is requeued"), cause)
	case job.State == "RUNNING" || job.Reason != "":
		return runs.Failed, errors.Join(cause, fmt.Errorf("the tasks of Slurm job %d were ended (%s)%s",
			t.Job, cmp.Or(job.Reason, "one was lost or signalled"), slurm.LastOutput(t.run.Dir())))
	}
	t.writer.Logf("Slurm job %d was cancelled", t.Job)
	return status, cause
}
