package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/runs"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

// tensorboard starts the real one on the folder "logs", with its Rust loader or its Python one, and returns its address.
func tensorboard(u honetest.User, fast bool) string {
	program := fixture.Tool(u.T, "tensorboard", "tensorboard/bin/tensorboard")
	cmd := exec.Command(program, "--logdir=logs", "--host=127.0.0.1", "--port=0", "--reload_interval=1", fmt.Sprint("--load_fast=", fast))
	cmd.Dir, cmd.Env, cmd.SysProcAttr = u.Dir, append(os.Environ(), "TMPDIR="+u.Dir), &syscall.SysProcAttr{Setpgid: true}
	notes, err := cmd.StderrPipe()
	require.NoError(u, err)
	require.NoError(u, cmd.Start())
	u.Cleanup(func() { _, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait() })
	var said string
	for lines := bufio.NewScanner(notes); lines.Scan(); said += lines.Text() + "\n" {
		if found := regexp.MustCompile(`^TensorBoard \S+ at (http://127\.0\.0\.1:\d+)`).FindStringSubmatch(lines.Text()); found != nil {
			go func() { _, _ = io.Copy(io.Discard, notes) }()
			return found[1]
		}
	}
	require.FailNow(u, "TensorBoard did not start", said)
	return ""
}

func TestTensorBoardReadsAnExportAcrossARewind(t *testing.T) {
	fixture.Slow(t)
	u := honetest.Self(t).WithProject("sft")
	t.Setenv("HONE_HOME", filepath.Join(u.Dir, "home"))
	c, err := runs.LoadConfig(filepath.Join(u.Dir, "config.toml"), []string{"name=../a b"})
	require.NoError(t, err)
	run, err := runs.Create(c)
	require.NoError(t, err)
	w, err := run.Open()
	require.NoError(t, err)
	record := func(from, to int, offset float64) {
		for step := from; step <= to; step++ {
			scalars := map[string]float64{"train/loss": offset + 1/float64(step), "train/reward/größe": -float64(step), "perf/step_seconds": 2}
			require.NoError(t, w.Record(runs.Step{Step: step, Mode: "train", Scalars: scalars}))
			if step%2 == 0 {
				require.NoError(t, w.Record(runs.Step{Step: step, Mode: "eval", Scalars: map[string]float64{"eval/loss": offset + float64(step)}}))
			}
		}
	}
	record(1, 6, 0)
	folder := honetest.Ask[struct{ Path string }](u, 0, "runs", "tensorboard", run.ID(), "-o", "logs").Path
	require.Equal(t, filepath.Join(u.Dir, "logs", "_a_b-"+run.ID()), folder)

	boards := []string{tensorboard(u, true), tensorboard(u, false)}
	agree := func() {
		t.Helper()
		for _, mode := range []string{"train", "eval"} {
			series, err := run.Scalars(mode)
			require.NoError(t, err)
			require.NotEmpty(t, series)
			for name, points := range series {
				var want [][2]float64
				for _, p := range points {
					want = append(want, [2]float64{float64(p.Step), float64(float32(p.Value))})
				}
				for i, address := range boards {
					require.EventuallyWithT(t, func(t *assert.CollectT) {
						response, err := http.Get(address + "/data/plugin/scalars/scalars?" + url.Values{"run": {filepath.Base(folder)}, "tag": {name}}.Encode())
						require.NoError(t, err)
						defer func() { _ = response.Body.Close() }()
						var rows [][3]float64 // time, step and value
						require.NoError(t, json.NewDecoder(response.Body).Decode(&rows))
						var got [][2]float64
						for _, row := range rows {
							got = append(got, [2]float64(row[1:]))
						}
						assert.Equal(t, want, got, "%s on board %d", name, i)
					}, honetest.Patience, 100*time.Millisecond)
				}
			}
		}
	}
	agree()

	// A second export replaces the first, from a server, while the run goes on.
	follower := u.Command("runs", "tensorboard", run.ID(), "-o", "logs", "--follow", "--server", u.Serve("127.0.0.1:0").URL)
	t.Cleanup(func() { _ = w.Finish(runs.Stopped, nil) }) // or the server's cleanup would wait for it
	require.NoError(t, follower.Start())
	record(7, 8, 0)
	agree()
	require.NoError(t, w.Begin(runs.Start{Step: 3}))
	agree()
	record(4, 5, 10)
	record(5, 5, 20) // as after a failed attempt
	require.NoError(t, w.Finish(runs.Completed, nil))
	require.NoError(t, follower.Wait())
	agree()
	boards = []string{tensorboard(u, true)} // one that saw none of it happen
	agree()
}
