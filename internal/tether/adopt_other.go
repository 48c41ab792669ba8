//go:build !linux

package tether

import (
	"os"
	"syscall"
)

// Only Linux lets a process adopt its orphans. Elsewhere one that leaves the program's process group escapes.

func executable() (string, error) { return os.Executable() }

func adopt() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func children() []int { return nil }
