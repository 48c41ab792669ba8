package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"hone/internal/usage"
)

// Whatever loads a model or a user's code is a hone command in a process of its own, so that neither can end the server.

// input is a command's working folder and its standard input.
type input struct {
	dir  string
	text []byte
	// For a conversation, these stand in place of text and of the result.
	stdin  *os.File
	stdout io.Writer
}

// command runs hone, and decodes what it prints into out, if that is anything. Cancelling ctx interrupts it.
func (s *server) command(ctx context.Context, in input, out any, args ...string) error {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, s.options.Program, append([]string{"--json"}, args...)...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = in.dir, bytes.NewReader(in.text), &stdout, &stderr
	if in.stdin != nil {
		cmd.Stdin, cmd.Stdout = in.stdin, in.stdout
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the server's Ctrl-C
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, time.Minute
	err := cmd.Run()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if stdout.Len() > 0 {
		return json.Unmarshal(stdout.Bytes(), out)
	}
	notes := stderr.String()
	_, message, found := strings.Cut("\n"+notes, "\nhone: ")
	switch message = strings.TrimSpace(message); {
	case !found:
		return fmt.Errorf("`hone %s` ended without a result: %w\n%s", args[0], err, notes[max(len(notes)-2000, 0):])
	case cmd.ProcessState.ExitCode() == 2:
		return usage.Errorf("%s", message)
	}
	return errors.New(message)
}
