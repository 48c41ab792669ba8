package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"hone/internal/runs"
	"hone/internal/secret"
	"hone/internal/usage"
)

// --detach runs the same command again as a worker in a session of its own. The
// worker does the preflight, so the model loads once. Until training begins its
// notes go through a pipe to the parent, which shows them. Then it sends a zero
// byte, which no escaped note holds, and a handover, and the parent leaves.

const (
	workerFlag = "worker"
	workerLog  = "worker.log"
)

type handover struct {
	Outcome *outcome
	Error   string
	Usage   bool
}

func (a *app) detach(ctx context.Context, command, argument string, flags launchFlags) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{command, "--" + workerFlag, "--server="}
	if flags.queue {
		args = append(args, "--"+queueFlag)
	}
	for _, set := range flags.sets {
		args = append(args, "--set="+set)
	}
	worker := exec.Command(self, append(args, "--", argument)...)
	if argument == "-" {
		worker.Stdin = os.Stdin
	}
	worker.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // to outlive the terminal
	pipe, err := worker.StderrPipe()
	if err != nil {
		return err
	}
	ctx, release := a.interruptible(ctx)
	defer release()
	if err := worker.Start(); err != nil {
		return fmt.Errorf("cannot start the worker: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = worker.Process.Signal(syscall.SIGTERM) })()

	h, ok := a.relay(bufio.NewReader(pipe))
	if !ok {
		var exit *exec.ExitError
		if err = worker.Wait(); errors.As(err, &exit) && exit.Exited() {
			return exitCode(exit.ExitCode())
		}
		return fmt.Errorf("the worker ended before training began: %w", err)
	}
	if h.Usage {
		err = usage.Errorf("%s", h.Error)
	} else if h.Error != "" {
		err = errors.New(h.Error)
	}
	return a.report(h.Outcome, err)
}

// relay shows the worker's notes up to its handover. It reports false if the worker ends without one.
func (a *app) relay(worker *bufio.Reader) (h handover, ok bool) {
	for {
		next, err := worker.Peek(1)
		if err != nil {
			return h, false
		}
		if next[0] == 0 {
			_, err := worker.Discard(1)
			ok := err == nil && json.NewDecoder(worker).Decode(&h) == nil
			return h, ok
		}
		line, _ := worker.ReadBytes('\n') // the next Peek meets the error again
		_, _ = a.console.Write(line)
	}
}

// leaveParent hands over a run that has begun training, or is queued.
func (a *app) leaveParent(run *runs.Run, resumed bool) {
	summary, err := run.Summary()
	result := &outcome{Summary: summary}
	if resumed && summary.Status == runs.Pending {
		result.ResumedFrom = new(lastSaved(summary))
	} else if resumed {
		result.ResumedFrom = &summary.Step
	}
	a.handOver(result, err)
}

// handOver lets the parent go, and moves the worker's standard error to a file in the run.
func (a *app) handOver(result *outcome, cause error) {
	file, err := os.OpenFile(filepath.Join(result.Dir, workerLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	notes := io.Discard
	if err == nil {
		notes = file
		defer a.divertStderr(file)
	} else {
		a.console.notef("the worker's output will be lost: %v", err)
	}
	h := handover{Outcome: result, Usage: usage.Is(cause)}
	if cause != nil {
		h.Error = cause.Error()
	}
	message, _ := json.Marshal(h) // it holds nothing that JSON cannot
	parent := a.console.redirect(notes)
	_, _ = fmt.Fprintf(parent, "\x00%s\n", message) // training goes on if the parent is gone
}

// divertStderr sends the log what does not pass through the console: the trace
// of a crash, and the words of a Go environment or of a library such as NCCL.
func (a *app) divertStderr(log *os.File) {
	filter, err := secret.Filter(log)
	if err != nil {
		a.console.notef("what libraries print will be lost: %v", err)
		return
	}
	_, _ = unix.Dup2(int(filter.Fd()), unix.Stderr), filter.Close() // both are open
}
