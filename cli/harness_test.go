package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

func TestMain(m *testing.M) { honetest.Main(m, Main) }

// tinyModelsAs returns a hub cache that has the tiny model under each of these names.
func tinyModelsAs(t *testing.T, names ...string) (cache string) {
	cache, commit := t.TempDir(), strings.Repeat("a", 40)
	var stops []int // so many that most replies end
	for id := 100; id < 300; id++ {
		stops = append(stops, id)
	}
	generation, err := json.Marshal(map[string]any{"eos_token_id": stops})
	require.NoError(t, err)
	for _, name := range names {
		dir := filepath.Join(cache, "models--"+strings.ReplaceAll(name, "/", "--"))
		require.NoError(t, os.CopyFS(filepath.Join(dir, "snapshots", commit), os.DirFS(honetest.TinyModel)))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "snapshots", commit, "generation_config.json"), generation, 0o600))
		require.NoError(t, os.Mkdir(filepath.Join(dir, "refs"), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "refs", "main"), []byte(commit), 0o600))
	}
	return cache
}

// A process is a hone that is still running.
type process struct {
	honetest.User
	cmd    *exec.Cmd
	stdout bytes.Buffer
	stderr io.ReadCloser
}

// startUntil starts hone and returns once a line of its stderr begins with prefix.
func startUntil(u honetest.User, prefix string, args ...string) *process {
	u.Helper()
	p := &process{User: u, cmd: u.Command(args...)}
	p.cmd.Stdout = &p.stdout
	var err error
	p.stderr, err = p.cmd.StderrPipe()
	require.NoError(u, err)
	require.NoError(u, p.cmd.Start())
	var seen []string
	for lines := bufio.NewScanner(p.stderr); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), prefix) {
			go func() { _, _ = io.Copy(io.Discard, p.stderr) }()
			return p
		}
		seen = append(seen, lines.Text())
	}
	require.FailNow(u, "hone ended too soon", "waiting for %q, got %q", prefix, seen)
	return nil
}

func (p *process) signal(s os.Signal) { require.NoError(p, p.cmd.Process.Signal(s)) }

func (p *process) wait() (code int) {
	_ = p.cmd.Wait() // the exit code says it all
	return p.cmd.ProcessState.ExitCode()
}
