//go:build !unix

package reward

import (
	"errors"
	"os"
	"os/exec"
)

func detach(*exec.Cmd) error { return errors.New("python rewards need Linux, macOS or WSL") }

func killGroup(p *os.Process) { _ = p.Kill() }
