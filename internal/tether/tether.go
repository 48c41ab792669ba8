// Package tether starts programs that cannot outlive this one, however it ends, and whose children cannot outlive them.
//
// A keeper stands in between. It is this same binary under another name, which init
// turns aside before main, so that a program that embeds hone needs to do nothing.
package tether

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	keeperName = "hone-keeper"
	lifelineFD = 3
	// exitTime is how long a program gets between SIGTERM and SIGKILL.
	exitTime = 500 * time.Millisecond
)

// lifeline is a pipe that nobody writes to. The system closes it when this process ends.
var lifeline = sync.OnceValues(func() (ends [2]*os.File, err error) {
	ends[0], ends[1], err = os.Pipe()
	return ends, err
})

// Command is exec.Command for a tethered program. SIGTERM ends it even if it ignores
// that. It has a process group of its own, so the terminal's signals miss it.
func Command(name string, args ...string) *exec.Cmd {
	self, selfErr := executable()
	ends, pipeErr := lifeline()
	return &exec.Cmd{
		Path: self, Args: append([]string{keeperName, name}, args...), ExtraFiles: ends[:1],
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true}, Err: cmp.Or(exec.Command(name).Err, selfErr, pipeErr),
	}
}

func init() {
	if len(os.Args) > 1 && os.Args[0] == keeperName {
		os.Exit(keep(os.Args[1], os.Args[2:]))
	}
}

// keep runs a program, ends all that it leaves behind, and returns its exit code as a shell would.
func keep(name string, args []string) int {
	end := make(chan os.Signal, 1)
	signal.Notify(end, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	syscall.CloseOnExec(lifelineFD)
	go func() {
		_, _ = os.NewFile(lifelineFD, "lifeline").Read(make([]byte, 1))
		end <- syscall.SIGTERM
	}()

	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdin, os.Stdout, os.Stderr, adopt()
	if err := cmd.Start(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 127
	}
	_, _ = os.Stdin.Close(), os.Stdout.Close() // so that the other side sees when the program closes them
	group := -cmd.Process.Pid
	go func() {
		<-end
		_ = syscall.Kill(group, syscall.SIGTERM)
		time.Sleep(exitTime)
		_, _ = syscall.Kill(group, syscall.SIGKILL), cmd.Process.Kill()
	}()

	status := await(cmd.Process.Pid)
	_ = syscall.Kill(group, syscall.SIGKILL) // it fails if the group is empty
	for orphans := children(); len(orphans) > 0; orphans = children() {
		for _, pid := range orphans {
			if syscall.Kill(pid, syscall.SIGKILL) != nil {
				return 1 // it runs as another user
			}
			_, _ = syscall.Wait4(pid, nil, 0, nil)
		}
	}
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// await returns the status of one child, and reaps the orphans that end before it.
func await(child int) (status syscall.WaitStatus) {
	for {
		if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == child || err == syscall.ECHILD {
			return status
		}
	}
}
