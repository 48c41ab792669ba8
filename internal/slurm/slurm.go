// Package slurm talks to Slurm through its own commands, and writes its batch scripts.
package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// patience outlasts a controller's change to its backup.
const patience = 2 * time.Minute

// Job is what Slurm says of a job.
type Job struct {
	ID int
	// State is as squeue spells it. COMPLETING hides how the job has ended until its processes have.
	State, Reason string
	Restarts      int
	Preempted     bool
}

// Ended reports whether the job has no processes, and will have none.
func (j Job) Ended() bool {
	return slices.Contains([]string{"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}, j.State)
}

// Started reports whether the job's processes may be at work.
func (j Job) Started() bool {
	return slices.Contains([]string{"RUNNING", "COMPLETING", "SIGNALING", "RESIZING", "STAGE_OUT"}, j.State)
}

// Find returns the oldest job of a name that has not ended, or else the newest that has. It returns
// nil if there is none; Slurm forgets a job some minutes after its end.
func Find(ctx context.Context, name string) (*Job, error) { return pick(ctx, "--name="+name) }

func pick(ctx context.Context, filter string) (*Job, error) {
	out, err := command(ctx, "", "squeue", "--noheader", "--all", "--states=all", filter, "--sort=i",
		"--Format=JobID:20,State:20,RestartCnt:20,PreemptTime:40,Reason:200")
	if err != nil {
		return nil, err
	}
	var found *Job
	for line := range strings.Lines(out) {
		var preempted string
		found = &Job{}
		if _, err := fmt.Sscan(line, &found.ID, &found.State, &found.Restarts, &preempted); err != nil {
			return nil, fmt.Errorf("cannot read squeue's line %q: %w", strings.TrimSpace(line), err)
		}
		found.Preempted, found.Reason = preempted != "N/A" && preempted != "None", strings.Join(strings.Fields(line)[4:], " ")
		if found.Reason == "None" {
			found.Reason = ""
		}
		if !found.Ended() {
			break
		}
	}
	return found, nil
}

// SubmitHeld submits a job that does not start before Release, and returns its id.
func SubmitHeld(ctx context.Context, s Script) (int, error) {
	// The options are repeated, since variables such as SBATCH_PARTITION would override those in the script.
	out, err := command(ctx, s.String(), "sbatch", append(slices.Clone(s.Options), "--hold", "--parsable")...)
	if err != nil {
		return 0, err
	}
	// A site's wrapper may print first, and a cluster's name may follow.
	text, _, _ := strings.Cut(out[strings.LastIndex(out, "\n")+1:], ";")
	id, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("sbatch answered %q, which is no job's id", out)
	}
	return id, nil
}

// Release lets a held job start.
func Release(ctx context.Context, id int) error { return order(ctx, id, "scontrol", "release") }

// Cancel ends a job.
func Cancel(ctx context.Context, id int) error { return order(ctx, id, "scancel") }

// Interrupt sends SIGINT to a job's tasks. Unlike Cancel, it leaves them all the time that they need.
func Interrupt(ctx context.Context, id int) error { return order(ctx, id, "scancel", "--signal=INT") }

func order(ctx context.Context, id int, program string, args ...string) error {
	_, err := command(ctx, "", program, append(args, strconv.Itoa(id))...)
	return err
}

// ErrAbsent marks a machine without Slurm's commands.
var ErrAbsent = errors.New("is not on the PATH; use a machine of the Slurm cluster, such as its login node")

func command(parent context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(parent, patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(input), &stdout, &stderr, time.Second
	cmd.Env = slices.DeleteFunc(os.Environ(), unwanted)
	switch err := cmd.Run(); {
	case err == nil:
		return strings.TrimSpace(stdout.String()), nil
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%s %w", program, ErrAbsent)
	case parent.Err() != nil:
		return "", parent.Err()
	case ctx.Err() != nil:
		return "", fmt.Errorf("%s did not answer within %v", program, patience)
	default:
		return "", fmt.Errorf("%s failed (%w): %s", program, err, strings.TrimSpace(stderr.String()))
	}
}

// unwanted is true of a NAME=VALUE that Slurm's commands, and so a new job, must not get.
func unwanted(variable string) bool {
	among := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	}
	// What describes the job around this process, such as an interactive one, would pass for the new job's.
	if os.Getenv("SLURM_JOB_ID") != "" && among("SLURM_") {
		return !among("SLURM_CONF", "SLURM_CLUSTERS=", "SLURM_JWT=")
	}
	// A user's filters would hide a job, and a job has no use for the server's tokens.
	return among("SQUEUE_", "SCANCEL_", "SLURM_TIME_FORMAT=", "SBATCH_WAIT=", "SBATCH_ARRAY_INX=", "HONE_TOKEN=", "HONE_READ_TOKEN=")
}
