//go:build unix

package reward

import (
	"os"
	"os/exec"
	"syscall"
)

// detach gives the worker its own session. The terminal's Ctrl-C then reaches
// only us, and we can finish the step and save.
func detach(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return nil
}

func killGroup(p *os.Process) {
	_ = syscall.Kill(-p.Pid, syscall.SIGKILL) // fails only if the group has gone
}
