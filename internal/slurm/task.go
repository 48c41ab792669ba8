package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/sethvargo/go-retry"
)

// Warning is the signal to ask for before the time limit. Slurm sends it to every process of the job, so it is one
// that others ignore: SIGUSR1 would end an environment's tools and servers.
const Warning = syscall.SIGWINCH

// Task is this process's place in a job.
type Task struct {
	Job, Restarts, Step int
	// LocalRank is its place among the tasks of its node.
	Rank, LocalRank, Size int
}

// ThisTask reads the variables that srun sets.
func ThisTask() (t Task, err error) {
	number := func(name string) int {
		n, failed := strconv.Atoi(os.Getenv(name))
		if failed != nil && err == nil {
			err = fmt.Errorf("%s is %q, so srun has not started this process", name, os.Getenv(name))
		}
		return n
	}
	t.Job, t.Step = number("SLURM_JOB_ID"), number("SLURM_STEP_ID")
	t.Rank, t.LocalRank, t.Size = number("SLURM_PROCID"), number("SLURM_LOCALID"), number("SLURM_STEP_NUM_TASKS")
	t.Restarts, _ = strconv.Atoi(os.Getenv("SLURM_RESTART_COUNT")) // it is unset at first
	return t, err
}

// again is for commands within a job, which the signals that end it may reach too.
func again() retry.Backoff { return retry.WithMaxRetries(2, retry.NewConstant(time.Millisecond)) }

// Ask returns the task's job.
func (t Task) Ask(ctx context.Context) (*Job, error) {
	return retry.DoValue(ctx, again(), func(ctx context.Context) (*Job, error) {
		job, err := pick(ctx, "--jobs="+strconv.Itoa(t.Job))
		if job == nil {
			return nil, retry.RetryableError(cmp.Or(err, fmt.Errorf("squeue does not show job %d", t.Job)))
		}
		return job, nil
	})
}

// Requeue has Slurm end the task's job, and start it again.
func (t Task) Requeue(ctx context.Context) error {
	return retry.Do(ctx, again(), func(ctx context.Context) error {
		err := order(ctx, t.Job, "scontrol", "requeue")
		if err == nil {
			return nil
		} else if job, _ := t.Ask(ctx); job != nil && job.Restarts > t.Restarts {
			return nil
		}
		return retry.RetryableError(err)
	})
}
