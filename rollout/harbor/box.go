package harbor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"hone/internal/sandbox"
)

// box holds an image's files and runs its commands: the sandbox, or a container.
type box interface {
	// run runs a bash script in the image's working folder. A nil user is the image's own.
	run(ctx context.Context, script string, user any, timeout time.Duration) (sandbox.Result, error)
	// write adds files to those that are there.
	write(ctx context.Context, files []file) error
	close() error
}

// maxOutput bounds what is kept of a script's output, a reward file's included.
const maxOutput = 16 << 10

type sandboxBox struct {
	task      *task
	workspace *sandbox.Workspace
}

// The limits of a task that sets none. The sandbox's own are too tight for a build or a test suite.
const (
	defaultMemoryMB  = 2048
	defaultStorageMB = 2048
	maxProcesses     = 1024
)

func openSandbox(ctx context.Context, t *task) (box, error) {
	workspace, err := sandbox.NewRoot()
	if err != nil {
		return nil, err
	}
	b := &sandboxBox{t, workspace}
	for _, folder := range t.layout.folders {
		err = errors.Join(err, workspace.Mkdir(folder))
	}
	for _, c := range t.layout.copies {
		files, readErr := readTree(c.source, c.target)
		err = errors.Join(err, readErr, b.write(ctx, files))
	}
	if err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

// pythonAlias gives scripts the command python, which images have and many hosts lack.
const pythonAlias = `type python &>/dev/null || { python() { python3 "$@"; }; export -f python; }; `

func (b *sandboxBox) run(ctx context.Context, script string, _ any, timeout time.Duration) (sandbox.Result, error) {
	e := b.task.Environment
	return b.workspace.Run(ctx, sandbox.Command{
		Argv: sandbox.Shell, Stdin: pythonAlias + script, Dir: "/",
		// Without the user's site, nothing that the agent leaves in its home runs inside the verifier's Python.
		Env:    append([]string{"HOME=/root", "PYTHONNOUSERSITE=1"}, b.task.layout.env...),
		Memory: cmp.Or(e.MemoryMB, defaultMemoryMB) << 20, Disk: cmp.Or(e.StorageMB, defaultStorageMB) << 20,
		Timeout: timeout, Processes: maxProcesses, MaxOutput: maxOutput,
	})
}

func (b *sandboxBox) write(_ context.Context, files []file) (err error) {
	for _, f := range files {
		if f.mode.IsDir() {
			err = errors.Join(err, b.workspace.Mkdir(f.name))
		} else {
			err = errors.Join(err, b.workspace.WriteFile(f.name, f.content, f.mode.Perm()))
		}
	}
	return err
}

func (b *sandboxBox) close() error { return b.workspace.Close() }
