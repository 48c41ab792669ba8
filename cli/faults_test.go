package cli

import (
	"database/sql"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
)

func (u user) recordOf(ref string) []any { return u.record(ask[runJSON](u, 0, "runs", "status", ref)) }

func (u user) runDir(parts ...string) string {
	return filepath.Join(u.dir, "home", "runs", filepath.Join(parts...))
}

func (u user) contents(path string) []byte {
	u.Helper()
	bytes, err := os.ReadFile(path)
	require.NoError(u, err)
	return bytes
}

// alter rewrites a file, and returns a function that puts it back.
func (u user) alter(path string, change func([]byte) []byte) (undo func()) {
	u.Helper()
	original, changed := u.contents(path), change(u.contents(path))
	require.NotEqual(u, original, changed, path)
	require.NoError(u, os.WriteFile(path, changed, 0o600))
	return func() { require.NoError(u, os.WriteFile(path, original, 0o600)) }
}

func flipABit(bytes []byte) []byte { bytes[len(bytes)*3/4] ^= 1; return bytes }

func cutInHalf(bytes []byte) []byte { return bytes[:len(bytes)/2] }

func replacing(old, new string) func([]byte) []byte {
	return func(bytes []byte) []byte { return []byte(strings.Replace(string(bytes), old, new, 1)) }
}

// fails requires an exit code, and each of the phrases on stderr.
func (u user) fails(code int, args []string, phrases ...string) {
	u.Helper()
	_, stderr := u.hone(code, args...)
	for _, phrase := range phrases {
		assert.Contains(u, stderr, phrase, args)
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

var (
	shortRun     = []string{"train", "config.toml", "--set=name=my-run"}
	resumeLonger = []string{"resume", "my-run", "--set=train.max_steps=6"}
)

func TestAFlippedBitInTheNewestCheckpointIsToldAndMended(t *testing.T) {
	t.Parallel()
	u := newUser(t).withProject("sft")
	run := ask[runJSON](u, 0, shortRun...)
	const weights = "adapters/4/adapter_model.safetensors"
	u.alter(u.runDir(run.ID, weights), flipABit)
	u.fails(1, []string{"export", "my-run", "-o", "out"}, weights, "checksum", "hone resume")
	u.fails(1, []string{"score", "--adapter", "my-run", "train.jsonl"}, weights, "checksum")
	u.fails(1, []string{"eval", "my-run"}, weights, "checksum")
	download := []string{"runs", "download", "my-run", "-o", "out"}
	u.fails(1, download, weights, "checksum")
	u.fails(1, append(download, "--server", u.serve("127.0.0.1:0").url), "checksum")
	u.fails(0, []string{"resume", "my-run"}, "step 4 is damaged", weights, "resuming from step 3")

	u.alter(u.runDir(run.ID, "checkpoints/4/optimizer.safetensors"), flipABit)
	u.fails(0, resumeLonger, "step 4 is damaged", "optimizer.safetensors", "resuming from step 3")
	assert.Equal(t, u.recordOf(ask[runJSON](u, 0, "train", "config.toml", "--set=train.max_steps=6").ID), u.recordOf("my-run"))
	log, _ := u.hone(0, "runs", "logs", "my-run")
	assert.Contains(t, log, "step 4 is damaged")
}

func TestADamagedBundleOrStoreIsRefusedAndLosesNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t).withProject("sft")
	run := ask[runJSON](u, 0, shortRun...)
	for _, c := range []struct {
		name   string
		damage func([]byte) []byte
		remedy string
	}{
		{"bundle/train.jsonl", replacing("Say 1", "Say 3"), "copy the originals"}, // one bit, and still a good row
		{"bundle/eval.jsonl", cutInHalf, "copy the originals"},
		{"bundle.json", cutInHalf, "backup"},
		{"run.json", cutInHalf, "damaged"},
		{"run.db", cutInHalf, "backup"},
		{"run.db", func([]byte) []byte { return nil }, "backup"},
	} {
		undo := u.alter(u.runDir(run.ID, c.name), c.damage)
		u.fails(1, []string{"resume", run.ID, "--set=train.max_steps=6"}, c.name, c.remedy)
		undo()
	}
	require.NoError(t, os.Remove(u.runDir(run.ID, "bundle/train.jsonl")))
	u.fails(1, resumeLonger, "bundle/train.jsonl", "copy the originals")
	require.NoError(t, os.Link(filepath.Join(u.dir, "train.jsonl"), u.runDir(run.ID, "bundle/train.jsonl")))
	assert.Equal(t, run, ask[runJSON](u, 0, "runs", "status", "my-run"))
	require.Equal(t, 4, *ask[runJSON](u, 0, resumeLonger...).ResumedFrom)
	assert.Equal(t, u.recordOf(ask[runJSON](u, 0, "train", "config.toml", "--set=train.max_steps=6").ID), u.recordOf("my-run"))
}

func TestEveryNewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t).withProject("sft")
	run := ask[runJSON](u, 0, shortRun...)
	eval := ask[struct{ ID string }](u, 0, "eval", "my-run").ID
	before, resume := u.recordOf(run.ID), []string{"resume", run.ID, "--set=train.max_steps=6"}
	for path, args := range map[string][]string{
		u.runDir(run.ID, "run.json"):                      resume,
		u.runDir(run.ID, "bundle.json"):                   resume,
		u.runDir(run.ID, "checkpoints/4/checkpoint.json"): resume,
		u.runDir("..", "evals", eval, "eval.json"):        {"eval", eval},
	} {
		undo := u.alter(path, replacing(`"version": `, `"version": 9`))
		u.fails(1, args, filepath.Base(path), "newer hone")
		undo()
	}
	u.hone(0, "resume", run.ID, "--set=train.max_steps=4")

	require.NoError(t, os.CopyFS(filepath.Join(u.dir, "adapter"), os.DirFS(run.Adapter)))
	u.alter(filepath.Join(u.dir, "adapter", "adapter_model.safetensors"), replacing(`"hone_adapter_version":"1"`, `"hone_adapter_version":"9"`))
	u.fails(2, []string{"score", "--model", tinyModel, "--adapter", "adapter", "train.jsonl"}, "adapter_model.safetensors", "newer hone")

	assert.Equal(t, before, u.recordOf(run.ID))
	db, err := sql.Open("sqlite", u.runDir(run.ID, "run.db"))
	require.NoError(t, err)
	_, err = db.Exec("PRAGMA user_version = 99")
	require.NoError(t, err)
	require.NoError(t, db.Close())
	u.fails(1, resume, "run.db", "newer hone")
	u.fails(1, []string{"runs", "status", run.ID}, "run.db", "newer hone")
}

func TestAModelReplacedUnderARunSpoilsNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t).withProject("grpo")
	model := filepath.Join(u.dir, "model")
	require.NoError(t, os.CopyFS(model, os.DirFS(tinyModel)))
	u.write("config.toml", strings.Replace(configs["grpo"], tinyModel, model, 1))
	p := u.startUntil("step 1/", endless...)
	// In place, as cp does: a worker that had mapped the file would see it.
	shards, _ := filepath.Glob(model + "/*.safetensors")
	restoreWeights := u.alter(shards[0], flipABit)
	restoreTokenizer := u.alter(filepath.Join(model, "tokenizer.json"), cutInHalf)
	require.Eventually(t, func() bool {
		log, _ := u.hone(0, "runs", "logs", "my-run")
		return strings.Contains(log, "have changed (") && strings.Contains(log, "tokenizer.json")
	}, patience, time.Millisecond)
	p.signal(syscall.SIGTERM)
	require.Zero(t, p.wait())

	u.fails(2, []string{"resume", "my-run"}, "has changed since", filepath.Base(shards[0])+", tokenizer.json")
	restoreTokenizer()
	u.fails(2, []string{"resume", "my-run"}, "has changed since")
	u.fails(2, []string{"export", "my-run", "-o", "out"}, "has changed since")
	u.fails(0, []string{"eval", "my-run"}, "warning: the model", "has changed since")
	restoreWeights()
	u.requireSameAsUninterrupted(decode[runJSON](u, p.stdout.String()).Step)
}

// The GPU here is the emulator.
func TestAFaultOfTheGPUInMidRunLosesNothing(t *testing.T) {
	fixture.Slow(t)
	emulator.Use(t)
	u := newUser(t).withProject("grpo")
	u.write("config.toml", strings.NewReplacer(`"cpu"`, `"cuda"`, tinyModel, fixture.Path("llama", "model"), "eval_interval = 2", "eval_interval = 1000", "samples = 2", "samples = 1",
		"save_interval = 3", "save_interval = 1", "global_batch_size = 2", "global_batch_size = 1").Replace(configs["grpo"]))
	trigger := filepath.Join(u.dir, "trigger")
	t.Setenv(emulator.WhenVariable, trigger)
	args := endless
	for fault, phrase := range map[emulator.Fault]string{emulator.NoLaunchMemory: "out of memory", emulator.LostDevice: "launch failure"} {
		emulator.SetFault(t, fault)
		p := u.startUntil("disk:", args...)
		id := ask[runJSON](u, 0, "runs", "status", "my-run").ID
		saved := u.lastCheckpoint(id)
		require.Eventually(t, func() bool { return u.lastCheckpoint(id) > saved }, patience, time.Millisecond)
		u.write("trigger", "")
		require.Equal(t, 1, p.wait())
		require.NoError(t, os.Remove(trigger))
		run := decode[runJSON](u, p.stdout.String())
		t.Log(run.Error)
		assert.Equal(t, "failed", run.Status)
		assert.Contains(t, run.Error, "cuda:0")
		assert.Contains(t, run.Error, "nvidia-smi")
		assert.Equal(t, 1, strings.Count(run.Error, phrase))
		args = []string{"resume", "my-run", "--json"}
	}
	steps := fmt.Sprint("--set=train.max_steps=", ask[runJSON](u, 0, "runs", "status", "my-run").Step+1)
	resumed, whole := ask[runJSON](u, 0, "resume", "my-run", steps), ask[runJSON](u, 0, "train", "config.toml", steps)
	assert.Equal(t, u.recordOf(whole.ID), u.recordOf(resumed.ID))
}

func TestOfTwoResumesAtOnceOneTrains(t *testing.T) {
	t.Parallel()
	u := newUser(t).withProject("sft")
	p := u.startUntil("step 1/", append(endless, "--set=train.save_interval=100")...)
	p.signal(syscall.SIGTERM)
	require.Zero(t, p.wait())

	var (
		both    sync.WaitGroup
		outputs [2][]byte
		ended   = make(chan int, 2)
	)
	for i := range outputs {
		cmd := u.command("resume", "my-run", fmt.Sprint("--set=train.max_steps=", 2000000+i))
		both.Go(func() {
			outputs[i], _ = cmd.CombinedOutput()
			assert.Contains(t, []int{0, 2}, cmd.ProcessState.ExitCode())
			ended <- i
		})
	}
	loser := <-ended
	assert.Contains(t, string(outputs[loser]), "already running")
	assert.NotContains(t, string(outputs[loser]), "memory:", "it loaded the model")
	total := 2000000 + 1 - loser
	require.Eventually(t, func() bool {
		return ask[struct {
			Total int `json:"total_steps"`
		}](u, 0, "runs", "status", "my-run").Total == total
	}, patience, time.Millisecond)
	stopped := ask[runJSON](u, 0, "stop", "my-run")
	both.Wait()
	assert.Contains(t, string(u.contents(u.runDir(stopped.ID, "run.json"))), fmt.Sprint(total), "the loser amended the run")
	u.requireSameAsUninterrupted(stopped.Step)
}

func TestALiveHomeIsBackedUpAndRestored(t *testing.T) {
	t.Parallel()
	u := newUser(t).withProject("grpo")
	done := ask[runJSON](u, 0, "train", "config.toml")
	eval := ask[map[string]any](u, 0, "eval", done.ID)
	// It prunes at every step, so that files vanish under the backup.
	p := u.startUntil("step 2/", append(endless, "--set=train.save_interval=1", "--set=train.keep_checkpoints=1", "--set=train.keep_adapters=1")...)
	var copies []user
	for range 3 {
		restored := newUser(t).withProject("grpo")
		assert.Len(t, ask[struct{ Runs []string }](u, 0, "backup", "-o", filepath.Join(restored.dir, "home")).Runs, 2)
		copies = append(copies, restored)
	}
	require.Equal(t, "running", ask[runJSON](u, 0, "runs", "status", "my-run").Status)
	p.signal(syscall.SIGTERM)
	require.Zero(t, p.wait())
	u.fails(2, []string{"backup", "-o", copies[0].dir}, "exists")
	u.fails(2, []string{"backup", "-o", "home/runs/copy"}, "inside the home")

	u.alter(u.runDir(decode[runJSON](u, p.stdout.String()).ID, "run.db"), cutInHalf)
	u.fails(0, []string{"backup", "-o", "damaged"}, "run.db cannot be read, and was copied as it is")
	want := u.recordOf(done.ID)
	require.NoError(t, os.RemoveAll(filepath.Join(u.dir, "home")))
	assert.Equal(t, want, copies[0].recordOf(done.ID))
	assert.Equal(t, eval["comparisons"], ask[map[string]any](copies[0], 0, "eval", eval["id"].(string))["comparisons"])
	for i, restored := range copies {
		restored.requirePrivate(filepath.Join(restored.dir, "home"))
		run := ask[runJSON](restored, 0, "runs", "status", "my-run")
		require.Equal(t, "stopped", run.Status)
		if saved := restored.lastCheckpoint(run.ID); i == 0 {
			restored.requireSameAsUninterrupted(saved)
		} else {
			assert.Equal(t, &saved, ask[runJSON](restored, 0, "resume", "my-run", fmt.Sprint("--set=train.max_steps=", saved+1)).ResumedFrom)
		}
	}
}

func (u user) lastCheckpoint(id string) (last int) {
	entries, _ := os.ReadDir(u.runDir(id, "checkpoints"))
	for _, entry := range entries {
		var step int
		_, _ = fmt.Sscan(entry.Name(), &step)
		last = max(last, step)
	}
	return last
}

func (u user) requirePrivate(dirs ...string) {
	u.Helper()
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		require.NoError(u, err)
		assert.Equal(u, fs.FileMode(0o700), info.Mode().Perm(), dir)
	}
}

func TestTheHomeIsPrivate(t *testing.T) {
	t.Parallel()
	u := newUser(t).withProject("sft")
	home := filepath.Join(u.dir, "home")
	u.hone(0, shortRun...)
	u.hone(0, "eval", "my-run")
	folders, _ := filepath.Glob(home + "/*")
	all := append(folders, home)
	u.requirePrivate(all...)
	open := func() {
		for _, dir := range all {
			require.NoError(t, os.Chmod(dir, 0o755))
		}
		u.hone(0, "runs", "list")
	}
	open()
	u.requirePrivate(all...)

	u.write("home/notes.txt", "The folder has other uses.")
	open()
	u.requirePrivate(folders...)
	info, err := os.Stat(home)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o755), info.Mode().Perm())
}
