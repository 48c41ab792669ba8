package cli

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

// endless makes a run that cannot finish before the test reaches it.
var endless = []string{"train", "config.toml", "--json", "--set", "name=my-run", "--set", "train.max_steps=1000000"}

// requireSameAsUninterrupted resumes my-run for a few steps and compares it with a run that took them all at once.
func requireSameAsUninterrupted(u honetest.User, from int) {
	u.Helper()
	steps := fmt.Sprint("train.max_steps=", honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run").Step+4)
	whole := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set", steps)
	for _, name := range []string{"train.jsonl", "eval.jsonl", "config.toml"} {
		u.Write(name, "no longer what it was")
	}
	resumed := honetest.Ask[honetest.Run](u, 0, "resume", "my-run", "--set", steps)
	require.Equal(u, "completed", resumed.Status)
	assert.Equal(u, &from, resumed.ResumedFrom)
	assert.Equal(u, whole.Devices, resumed.Devices)

	require.Equal(u, record(u, whole), record(u, resumed))
}

// record is all of a run that must repeat bit for bit.
func record(u honetest.User, run honetest.Run) (parts []any) {
	checkpoint := filepath.Join(run.Adapter, "..", "..", "checkpoints", fmt.Sprint(run.Step))
	for _, path := range []string{filepath.Join(run.Adapter, "adapter_model.safetensors"), filepath.Join(checkpoint, "optimizer.safetensors")} {
		bytes, err := os.ReadFile(path)
		require.NoError(u, err)
		parts = append(parts, fmt.Sprintf("%x", sha256.Sum256(bytes)))
	}
	for _, mode := range []string{"train", "eval"} {
		scalars := honetest.Ask[honetest.Scalars](u, 0, "runs", "scalars", run.ID, "--mode", mode)
		require.NotEmpty(u, scalars)
		maps.DeleteFunc(scalars, func(name string, _ []honetest.Point) bool { return strings.HasPrefix(name, "perf/") })
		parts = append(parts, scalars, honetest.Ask[[]honetest.Rollout](u, 0, "runs", "rollouts", run.ID, "--mode", mode))
	}
	return parts
}

func TestKilledRunResumesBitForBit(t *testing.T) {
	for method := range honetest.Configs {
		t.Run(method, func(t *testing.T) {
			u := honetest.Self(t).WithProject(method)
			p := startUntil(u, "step 5/", endless...)
			p.signal(syscall.SIGKILL)
			p.wait()
			killed := honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run")
			require.Equal(t, "failed", killed.Status)
			saved := honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run@"+filepath.Base(killed.Adapter)).Step
			if _, err := os.Stat(filepath.Join(killed.Adapter, "..", "..", "checkpoints", fmt.Sprint(saved))); err != nil {
				saved -= 3 // the kill fell between the adapter and its checkpoint
			}
			requireSameAsUninterrupted(u, saved)
		})
	}
}

func TestRunKilledBeforeItsFirstCheckpointStartsAgain(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	u.Write("config.toml", strings.Replace(honetest.Configs["sft"], "save_interval = 3", "save_interval = 1000000", 1))
	p := startUntil(u, "step 2/", endless...)
	p.signal(syscall.SIGKILL)
	p.wait()
	requireSameAsUninterrupted(u, 0)
}

func TestCutCheckpointIsPassedOver(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	run := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set", "name=my-run")
	require.NoError(t, os.Truncate(filepath.Join(run.Adapter, "adapter_model.safetensors"), 100))
	requireSameAsUninterrupted(u, 3)
}

func TestSignalSavesFirst(t *testing.T) {
	for method, s := range map[string]syscall.Signal{"sft": syscall.SIGTERM, "grpo": syscall.SIGINT} {
		t.Run(method, func(t *testing.T) {
			u := honetest.Self(t).WithProject(method)
			p := startUntil(u, "step 1/", endless...)
			require.NoError(t, p.stderr.Close()) // as when Ctrl-C ends the tee that hone writes to
			p.signal(s)
			require.Zero(t, p.wait())
			stopped := honetest.Decode[honetest.Run](u, p.stdout.String())
			assert.Equal(t, "stopped", stopped.Status)
			assert.Equal(t, fmt.Sprint(stopped.Step), filepath.Base(stopped.Adapter))
			requireSameAsUninterrupted(u, stopped.Step)
		})
	}
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	// Reading a pipe that stays empty blocks the preflight beyond the reach of its context.
	require.NoError(t, os.Mkdir(filepath.Join(u.Dir, "stuck"), 0o700))
	fifo := filepath.Join(u.Dir, "stuck", "adapter_config.json")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	p := startUntil(u, "device:", "train", "config.toml", "--set", "adapter=stuck")
	require.Eventually(t, func() bool {
		writer, err := os.OpenFile(fifo, os.O_WRONLY|syscall.O_NONBLOCK, 0) // fails until hone is reading
		if err == nil {
			t.Cleanup(func() { _ = writer.Close() })
		}
		return err == nil
	}, honetest.Patience, 10*time.Millisecond)
	p.signal(syscall.SIGINT)
	time.Sleep(5 * echoTime)
	p.signal(syscall.SIGINT)
	assert.Equal(t, 1, p.wait())
}

func TestDetachAndStop(t *testing.T) {
	u := honetest.Self(t).WithProject("grpo")
	t.Cleanup(func() { _ = u.Command("stop", "my-run").Run() })
	stdout, stderr := u.Hone(0, append(endless, "--detach")...)
	run := honetest.Decode[honetest.Run](u, stdout)
	assert.Equal(t, "running", run.Status)
	assert.Contains(t, stderr, "device: ")
	awaitLog(u, run.ID, "step 2/")
	stopped := honetest.Ask[honetest.Run](u, 0, "stop", run.ID)
	require.Equal(t, "stopped", stopped.Status)

	resumed := honetest.Ask[honetest.Run](u, 0, "resume", run.ID, "--detach")
	assert.Equal(t, "running", resumed.Status)
	assert.Equal(t, &stopped.Step, resumed.ResumedFrom)
	_, stderr = u.Hone(2, "resume", run.ID)
	assert.Contains(t, stderr, "already running")
	assert.Equal(t, "stopped", honetest.Ask[honetest.Run](u, 0, "stop", run.ID).Status)
}

func TestFailedRunExitsWithOneAndResumesFromItsOwnReward(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("needs python3")
	}
	u := honetest.Self(t).WithProject("grpo")
	u.Write("config.toml", honetest.Configs["grpo"]+"[[reward]]\nkind = 'python'\nfunction = 'rewards.py:score'\n")
	u.Write("helper.py", "LIMIT = 13\n")
	u.Write("rewards.py", `import helper
calls = 0
def score(messages, example):
    global calls
    calls += 1
    return 1.0 if calls <= helper.LIMIT else float("nan")
`)
	failed := honetest.Ask[honetest.Run](u, 1, "train", "config.toml", "--set", "train.max_steps=2") // 2 calls to validate, 4 to evaluate, then 6 a step
	assert.Equal(t, "failed", failed.Status)
	assert.Equal(t, 1, failed.Step)
	assert.Contains(t, strings.ToLower(failed.Error), "nan")

	require.NoError(t, os.Remove(filepath.Join(u.Dir, "helper.py")))
	require.NoError(t, os.Remove(filepath.Join(u.Dir, "rewards.py")))
	resumed := honetest.Ask[honetest.Run](u, 0, "resume", failed.ID)
	assert.Equal(t, []int{1, 2}, []int{*resumed.ResumedFrom, resumed.Step})
}
