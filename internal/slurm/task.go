package slurm

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"syscall"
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

// tries is for commands within a job, which the signals that end it may reach too.
const tries = 3

// Ask returns the task's job.
func (t Task) Ask(ctx context.Context) (job *Job, err error) {
	for range tries {
		if job, err = pick(ctx, "--jobs="+strconv.Itoa(t.Job)); job != nil {
			return job, nil
		} else if err == nil {
			err = fmt.Errorf("squeue does not show job %d", t.Job)
		}
	}
	return nil, err
}

// Requeue has Slurm end the task's job, and start it again.
func (t Task) Requeue(ctx context.Context) (err error) {
	for range tries {
		if err = order(ctx, t.Job, "scontrol", "requeue"); err == nil {
			return nil
		} else if job, _ := t.Ask(ctx); job != nil && job.Restarts > t.Restarts {
			return nil
		}
	}
	return err
}
