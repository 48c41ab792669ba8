package tether

import (
	"bytes"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable is still this build after an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// adopt makes this process the parent of any descendant that loses its own, and says how to start the first.
func adopt() *syscall.SysProcAttr {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // failing that, the process group is still ended
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

func children() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			// After the name, in brackets, come the state and the parent.
			stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
			if f := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(f) > 1 && string(f[1]) == strconv.Itoa(os.Getpid()) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
