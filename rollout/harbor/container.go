package harbor

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"hone/internal/sandbox"
)

const (
	// defaultImage serves a task that names no image and has no Dockerfile.
	defaultImage = "docker.io/library/python:3.12-slim"
	// lifetime ends a container that a killed hone has left behind.
	lifetime      = 6 * time.Hour
	maxContainers = 32
	// patience is how long the runtime may take over what should be quick.
	patience = time.Minute
	// defaultTimeout is Harbor's, for a build and for a verifier.
	defaultTimeout = 10 * time.Minute
)

// runtime is the command line of docker or podman.
type runtime struct {
	program string
	room    chan struct{}
}

// findRuntime returns the first runtime that is installed and answers.
func findRuntime(ctx context.Context) (*runtime, error) {
	var problems []string
	for _, program := range []string{"docker", "podman"} {
		r := &runtime{program, make(chan struct{}, maxContainers)}
		_, err := r.do(ctx, patience, nil, "info")
		if err == nil {
			return r, nil
		} else if errors.Is(err, exec.ErrNotFound) {
			err = errors.New(program + " is not installed")
		}
		problems = append(problems, err.Error())
	}
	return nil, errors.New(strings.Join(problems, "; "))
}

func (r *runtime) do(ctx context.Context, timeout time.Duration, stdin io.Reader, args ...string) (sandbox.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stdout, stderr := &sandbox.Output{Limit: maxOutput}, &sandbox.Output{Limit: 1000}
	cmd := exec.CommandContext(ctx, r.program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdin, stdout, stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C and a hang-up
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return sandbox.Result{}, fmt.Errorf("%s %s: %w: %s", r.program, args[0], cmp.Or(ctx.Err(), err), strings.TrimSpace(stderr.String()))
	}
	return sandbox.Result{Stdout: stdout.String(), Stderr: stderr.String()}, nil
}

// image builds a task's image when it is first needed.
func (r *runtime) image(ctx context.Context, t *task) (string, error) {
	t.building.Lock()
	defer t.building.Unlock()
	folder := filepath.Join(t.dir, "environment")
	if t.Environment.DockerImage != "" || t.dockerfile == "" {
		return cmp.Or(t.Environment.DockerImage, defaultImage), nil
	}
	if t.image == "" {
		tag := "hone-task:" + t.hash[:16]
		if _, err := r.do(ctx, seconds(t.Environment.BuildTimeoutSec, defaultTimeout), nil, "build", "--tag", tag, folder); err != nil {
			return "", err
		}
		t.image = tag
	}
	return t.image, nil
}

type container struct {
	*runtime
	name string
}

func (r *runtime) open(ctx context.Context, t *task) (box, error) {
	image, err := r.image(ctx, t)
	if err != nil {
		return nil, err
	}
	// An entry point reads the variables too. They go in a file, since any user can see a command's arguments.
	variables, err := envFile(t.Environment.Env)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(variables) }()
	select {
	case r.room <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c, e := &container{r, "hone-" + strings.ToLower(rand.Text())}, t.Environment
	args := []string{"run", "--detach", "--rm", "--name", c.name, "--env-file", variables, "--pids-limit", fmt.Sprint(maxProcesses),
		"--memory", fmt.Sprint(cmp.Or(e.MemoryMB, defaultMemoryMB), "m"), "--cpus", fmt.Sprint(cmp.Or(e.CPUs, 1))}
	if t.Agent.NetworkMode == noNetwork {
		args = append(args, "--network", "none")
	}
	args = append(args, image, "sleep", fmt.Sprint(lifetime.Seconds()))
	if _, err := r.do(ctx, seconds(e.BuildTimeoutSec, defaultTimeout), nil, args...); err != nil {
		_ = c.close() // It may have started all the same.
		return nil, err
	}
	return c, nil
}

func envFile(env map[string]string) (string, error) {
	f, err := os.CreateTemp("", "hone-env-")
	if err != nil {
		return "", err
	}
	for name, value := range env {
		if !strings.ContainsAny(value, "\r\n") { // The file cannot hold those, but each command still gets them.
			_, writeErr := fmt.Fprintf(f, "%s=%s\n", name, value)
			err = errors.Join(err, writeErr)
		}
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return "", errors.Join(err, os.Remove(f.Name()))
	}
	return f.Name(), nil
}

// timed runs its arguments within a time, and prints their exit code on stderr. The runtime's own code is then only its own.
const timed = `timeout -s KILL "$@" 2>&1; printf '\n%s' "$?" >&2`

func (c *container) run(ctx context.Context, script string, user any, timeout time.Duration) (sandbox.Result, error) {
	args := []string{"exec", "--interactive"}
	if user != nil {
		args = append(args, "--user", fmt.Sprint(user))
	}
	args = append(append(args, c.name, "sh", "-c", timed, "sh", fmt.Sprint(timeout.Seconds())), sandbox.Shell...)
	start := time.Now()
	result, err := c.do(ctx, timeout+patience, strings.NewReader(script), args...)
	if err != nil {
		return result, err
	}
	code, err := strconv.Atoi(result.Stderr[strings.LastIndexByte(result.Stderr, '\n')+1:])
	if err != nil {
		return result, fmt.Errorf("%s exec gave no exit code: %s", c.program, result.Stderr)
	}
	result.Stderr, result.ExitCode = "", code
	if code >= 124 && time.Since(start) >= timeout {
		result.Exceeded = "time"
	}
	return result, nil
}

func (c *container) write(ctx context.Context, files []file) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: f.name[1:], Mode: int64(f.mode.Perm()), Size: int64(len(f.content))}
		if f.mode.IsDir() {
			header.Typeflag = tar.TypeDir
		}
		_ = w.WriteHeader(header) // Close repeats any error.
		_, _ = w.Write(f.content)
	}
	if err := w.Close(); err != nil {
		return err
	}
	_, err := c.do(ctx, patience, &archive, "cp", "-", c.name+":/")
	return err
}

func (c *container) close() error {
	defer func() { <-c.room }()
	// A stopped run must still remove its containers. Podman would give sleep ten seconds to end.
	_, _ = c.do(context.Background(), patience, nil, "kill", c.name)
	_, _ = c.do(context.Background(), patience, nil, "rm", "--force", c.name)
	return nil
}
