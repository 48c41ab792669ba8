//go:build unix

package cli

import "syscall"

// ownSession keeps a worker alive when its terminal closes.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
