// Package sandbox runs a model's code under bubblewrap. The code sees the system's programs, read-only, and a
// workspace of its own. It has no network, none of the user's files or environment, and limits on what it may use.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"hone/internal/failure"
	"hone/internal/usage"
)

// The limits of a Command that sets none.
const (
	DefaultTimeout   = 10 * time.Second
	DefaultMemory    = 1 << 30
	DefaultDisk      = 256 << 20
	DefaultProcesses = 64
	DefaultMaxOutput = 64 << 10
)

// Home is the folder in which a command starts.
const Home = "/work"

// Shell is the Argv that runs Stdin as a bash script. It reads the script whole, so that no command in it swallows the rest.
var Shell = []string{"bash", "-c", `eval "$(cat)" 2>&1`}

// Command is a program to run, and its limits. A limit of 0 takes its default.
type Command struct {
	Argv  []string
	Stdin string
	// Files are written first. A relative name is under Home.
	Files map[string]string
	// Dir is the working folder inside the sandbox, Home by default.
	Dir string
	// Env adds variables, as NAME=VALUE.
	Env []string
	// Mounts are absolute paths of the host that the command may read, under the same names.
	Mounts []string

	Timeout time.Duration
	// Memory is in bytes, for all processes together. Disk is in bytes, for the whole workspace.
	Memory, Disk int64
	// Processes counts threads too.
	Processes int
	// MaxOutput is how many bytes to keep of stdout, and of stderr.
	MaxOutput int
}

// Result is how a command ended. Whatever the command itself does wrong is a Result, never an error.
type Result struct {
	Stdout, Stderr string
	// ExitCode is not 0 where a limit stopped the command.
	ExitCode int
	// Exceeded is "time", "memory" or "disk" where that limit stopped the command.
	Exceeded string
}

// turns keeps so few commands running that none times out for want of a core.
var turns = make(chan struct{}, 2*runtime.GOMAXPROCS(0))

const remedy = "install bubblewrap and bash (apt install bubblewrap, dnf install bubblewrap, or conda-forge's bubblewrap) on Linux, " +
	"and allow unprivileged user namespaces; see docs/environments.md"

// Check reports whether commands can be confined here, and if not, what to do.
func Check() error {
	result, err := Run(context.Background(), Command{Argv: []string{"true"}, Timeout: time.Minute})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("a trial command exited with %d: %s", result.ExitCode, result.Stderr)
	}
	if err != nil {
		return usage.Errorf("a model's code runs only in a sandbox, and none works here (%v); %s", err, remedy)
	}
	return nil
}

// Run runs c in a fresh workspace, which it then removes.
func Run(ctx context.Context, c Command) (Result, error) {
	w, err := NewWorkspace()
	if err != nil {
		return Result{}, err
	}
	result, err := w.Run(ctx, c)
	return result, errors.Join(err, w.Close())
}

// Run runs c on the workspace's files. No process outlives it. An error is ctx's, or a "sandbox_error".
func (w *Workspace) Run(ctx context.Context, c Command) (Result, error) {
	c.Timeout, c.MaxOutput = cmp.Or(c.Timeout, DefaultTimeout), cmp.Or(c.MaxOutput, DefaultMaxOutput)
	c.Memory, c.Disk = cmp.Or(c.Memory, DefaultMemory), cmp.Or(c.Disk, DefaultDisk)
	c.Processes, c.Dir = cmp.Or(c.Processes, DefaultProcesses), cmp.Or(c.Dir, Home)
	for name, text := range c.Files {
		if err := w.WriteFile(name, []byte(text), 0o644); err != nil {
			return Result{}, broken(err)
		}
	}
	if w.whole {
		if err := w.mend(); err != nil {
			return Result{}, broken(err)
		}
	}
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	result, err := w.run(ctx, c)
	if ctx.Err() != nil {
		return Result{}, ctx.Err()
	}
	return result, broken(err)
}

func (w *Workspace) run(ctx context.Context, c Command) (Result, error) {
	// --die-with-parent follows the thread that started bubblewrap, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	ready, readyWriter, err := os.Pipe()
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = ready.Close() }()
	stdout, stderr := &Output{Limit: c.MaxOutput}, &Output{Limit: c.MaxOutput}
	cmd := exec.CommandContext(ctx, "bwrap", w.arguments(c)...)
	cmd.Dir, cmd.Env = "/", []string{}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = strings.NewReader(c.Stdin), stdout, stderr, []*os.File{readyWriter}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for hone, and must not look like the command's failure.
	if isRoot() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	kill := func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.Cancel, cmd.WaitDelay = kill, 5*time.Second
	err = cmd.Start()
	_ = readyWriter.Close()
	if err != nil {
		return Result{}, err
	}

	_ = ready.SetReadDeadline(time.Now().Add(time.Minute))
	if n, _ := ready.Read(make([]byte, 1)); n == 0 {
		_ = kill()
		_ = cmd.Wait()
		return Result{}, fmt.Errorf("the sandbox did not start: %s", strings.TrimSpace(stderr.String()))
	}
	done := make(chan struct{})
	go func() { _ = cmd.Wait(); close(done) }()
	exceeded := w.watch(cmd.Process.Pid, c, done)
	code := 128 + int(syscall.SIGKILL)
	if exceeded != "" {
		_ = kill()
		<-done
	} else {
		code = cmd.ProcessState.ExitCode()
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: code, Exceeded: exceeded}, nil
}

// prologue runs inside the sandbox, where the limit on processes counts only the sandbox's own. Its byte on
// descriptor 3 says that the sandbox stands, so that whatever fails later is the command's doing.
const prologue = `ulimit -c 0 -d "$1" -f "$2" -u "$3" || exit; echo >&3; exec 3>&-; cd -- "$4" || exit; shift 4; exec env -- "$@"`

// systemPaths are what programs need in order to start.
var systemPaths = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"}

func (w *Workspace) arguments(c Command) []string {
	args := []string{"--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
		"--uid", "1000", "--gid", "1000", "--hostname", "sandbox", "--setenv", "PATH", "/usr/local/bin:/usr/bin:/bin"}
	folders, readOnly := scratch, "/"
	if w.whole {
		args = append(args, "--bind", w.root.Name(), "/", "--tmpfs", "/etc")
		folders, readOnly = []string{sharedMemory}, "/etc"
	}
	args = append(args, "--proc", "/proc", "--dev", "/dev")
	for _, path := range systemPaths {
		args = append(args, "--ro-bind-try", path, path)
	}
	for _, folder := range folders {
		args = append(args, "--bind", filepath.Join(w.root.Name(), folder), folder)
	}
	for _, path := range c.Mounts {
		args = append(args, "--ro-bind", path, path)
	}
	args = append(args, "--remount-ro", "/dev", "--remount-ro", readOnly, "--", "/bin/bash", "-c", prologue, "sandbox",
		strconv.FormatInt(c.Memory>>10, 10), strconv.FormatInt(c.Disk>>10, 10), strconv.Itoa(c.Processes), c.Dir,
		"HOME="+Home, "LANG=C.UTF-8", "PYTHONHASHSEED=0", "PYTHONUNBUFFERED=1", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1")
	return append(append(args, c.Env...), c.Argv...)
}

func broken(err error) error {
	if err == nil {
		return nil
	}
	return failure.New("sandbox_error", err)
}
