package sandbox_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hone/internal/failure"
	"hone/internal/sandbox"
	"hone/internal/testkit/sandboxtest"
	"hone/internal/usage"
)

func bash(script string) sandbox.Command {
	return sandbox.Command{Argv: []string{"bash", "-c", script}}
}

func run(t *testing.T, c sandbox.Command) sandbox.Result {
	t.Helper()
	sandboxtest.Need(t)
	result, err := sandbox.Run(t.Context(), c)
	require.NoError(t, err)
	return result
}

func TestACommandGetsItsInputsAndItsFailureIsAResult(t *testing.T) {
	c := bash(`cat - a/b.txt; echo "$X" >&2; exit 3`)
	c.Stdin, c.Files, c.Env = "in ", map[string]string{"a/b.txt": "file"}, []string{"X=$(y) z"}
	require.Equal(t, sandbox.Result{Stdout: "in file", Stderr: "$(y) z\n", ExitCode: 3}, run(t, c))
	require.Equal(t, 127, run(t, sandbox.Command{Argv: []string{"no-such-program"}}).ExitCode)
}

func TestACommandSeesNoFileVariableOrPortOfTheHost(t *testing.T) {
	t.Setenv("HONE_TEST_SECRET", "swordfish")
	dir, err := os.MkdirTemp("", "open")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "note"), []byte("swordfish"), 0o644))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()

	c := bash(fmt.Sprintf(`env; cat %[1]s/note; touch %[1]s/new; echo >/dev/tcp/127.0.0.1/%d`, dir, listener.Addr().(*net.TCPAddr).Port))
	result := run(t, c)
	require.NotContains(t, result.Stdout, "swordfish")
	require.Contains(t, result.Stderr, "Connection refused")

	c.Mounts = []string{dir}
	require.Contains(t, run(t, c).Stdout, "swordfish")
	require.NoFileExists(t, filepath.Join(dir, "new"))
}

func TestLimits(t *testing.T) {
	t.Run("time", func(t *testing.T) {
		c := bash("echo started; sleep 100 & sleep 100")
		c.Timeout = 500 * time.Millisecond
		require.Equal(t, sandbox.Result{Stdout: "started\n", ExitCode: 137, Exceeded: "time"}, run(t, c))
	})
	t.Run("a background process ends with the command", func(t *testing.T) {
		require.Equal(t, sandbox.Result{}, run(t, bash("sleep 100 &")))
	})
	t.Run("memory of one process", func(t *testing.T) {
		c := sandbox.Command{Argv: []string{"python3", "-c", "bytearray(200 << 20)"}, Memory: 64 << 20}
		require.Contains(t, run(t, c).Stderr, "MemoryError")
	})
	t.Run("memory of several", func(t *testing.T) {
		c := bash(`for i in 1 2 3; do python3 -c 'import time; x = b"x" * (30 << 20); time.sleep(100)' & done; wait`)
		c.Memory = 64 << 20
		require.Equal(t, "memory", run(t, c).Exceeded)
	})
	t.Run("processes", func(t *testing.T) {
		c := sandbox.Command{Argv: []string{"python3", "-c", "import subprocess\nfor i in range(20): subprocess.Popen(['sleep', '9'])"}}
		require.Zero(t, run(t, c).ExitCode)
		c.Processes = 8
		require.Contains(t, run(t, c).Stderr, "BlockingIOError")
	})
	t.Run("disk", func(t *testing.T) {
		c := bash("for f in a /tmp/b /dev/shm/c; do head -c 400000 /dev/zero >$f; done; sleep 100")
		c.Disk = 1 << 20
		require.Equal(t, "disk", run(t, c).Exceeded)
		require.Equal(t, 3, strings.Count(run(t, bash("touch /a /dev/a /usr/a")).Stderr, "Read-only file system"))
	})
	t.Run("output", func(t *testing.T) {
		c := bash("echo first; head -c 1000000 /dev/zero; echo final")
		c.MaxOutput = 12
		require.Equal(t, "first\n\n[1000000 bytes cut]\nfinal\n", run(t, c).Stdout)
	})
}

func TestAWorkspaceKeepsFilesAndFollowsNoLinkOut(t *testing.T) {
	sandboxtest.Need(t)
	outside := filepath.Join(t.TempDir(), "note")
	require.NoError(t, os.WriteFile(outside, []byte("mine"), 0o644))
	w, err := sandbox.NewRoot()
	require.NoError(t, err)
	_, err = w.Run(t.Context(), bash("mkdir -p /app/src; echo kept >/app/src/a; mkdir -p x/y; chmod 0 x; ln -s "+outside+" link; ln -s "+filepath.Dir(outside)+" folder"))
	require.NoError(t, err)
	result, err := w.Run(t.Context(), bash("cat /app/src/a"))
	require.NoError(t, err)
	require.Equal(t, "kept\n", result.Stdout)
	require.Error(t, w.WriteFile("folder/note", []byte("theirs"), 0o644))
	require.NoError(t, w.WriteFile("link", []byte("theirs"), 0o644))
	require.NoError(t, w.Close())
	text, err := os.ReadFile(outside)
	require.NoError(t, err)
	require.Equal(t, "mine", string(text))
}

func TestARootIsWritableButForTheSystemsFolders(t *testing.T) {
	sandboxtest.Need(t)
	w, err := sandbox.NewRoot()
	require.NoError(t, err)
	defer func() { require.NoError(t, w.Close()) }()
	result, err := w.Run(t.Context(), bash("echo kept >/a; touch /etc/a /dev/a /usr/a; chmod 0 /"))
	require.NoError(t, err)
	require.Equal(t, 3, strings.Count(result.Stderr, "Read-only file system"))
	result, err = w.Run(t.Context(), bash("cat /a"))
	require.NoError(t, err)
	require.Equal(t, "kept\n", result.Stdout)
}

func TestABrokenSandboxIsNotTheCommandsFault(t *testing.T) {
	sandboxtest.Need(t)
	c := bash("true")
	c.Mounts = []string{"/no/such/folder"}
	_, err := sandbox.Run(t.Context(), c)
	require.Equal(t, "sandbox_error", failure.Reason(err))
	require.ErrorContains(t, err, "/no/such/folder")

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = sandbox.Run(ctx, bash("sleep 100"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestWithoutBubblewrapCheckGivesTheRemedy(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	err := sandbox.Check()
	require.True(t, usage.Is(err))
	require.ErrorContains(t, err, "apt install bubblewrap")
}
