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
	"hone/internal/testkit/honetest"
)

func recordOf(u honetest.User, ref string) []any {
	return record(u, honetest.Ask[honetest.Run](u, 0, "runs", "status", ref))
}

func runDir(u honetest.User, parts ...string) string {
	return filepath.Join(u.Dir, "home", "runs", filepath.Join(parts...))
}

func contents(u honetest.User, path string) []byte {
	u.Helper()
	bytes, err := os.ReadFile(path)
	require.NoError(u, err)
	return bytes
}

// alter rewrites a file, and returns a function that puts it back.
func alter(u honetest.User, path string, change func([]byte) []byte) (undo func()) {
	u.Helper()
	original, changed := contents(u, path), change(contents(u, path))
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
func fails(u honetest.User, code int, args []string, phrases ...string) {
	u.Helper()
	_, stderr := u.Hone(code, args...)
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
	u := honetest.Self(t).WithProject("sft")
	run := honetest.Ask[honetest.Run](u, 0, shortRun...)
	const weights = "adapters/4/adapter_model.safetensors"
	alter(u, runDir(u, run.ID, weights), flipABit)
	fails(u, 1, []string{"export", "my-run", "-o", "out"}, weights, "checksum", "hone resume")
	fails(u, 1, []string{"score", "--adapter", "my-run", "train.jsonl"}, weights, "checksum")
	fails(u, 1, []string{"eval", "my-run"}, weights, "checksum")
	download := []string{"runs", "download", "my-run", "-o", "out"}
	fails(u, 1, download, weights, "checksum")
	fails(u, 1, append(download, "--server", u.Serve("127.0.0.1:0").URL), "checksum")
	fails(u, 0, []string{"resume", "my-run"}, "step 4 is damaged", weights, "resuming from step 3")

	alter(u, runDir(u, run.ID, "checkpoints/4/optimizer.safetensors"), flipABit)
	fails(u, 0, resumeLonger, "step 4 is damaged", "optimizer.safetensors", "resuming from step 3")
	assert.Equal(t, recordOf(u, honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=train.max_steps=6").ID), recordOf(u, "my-run"))
	log, _ := u.Hone(0, "runs", "logs", "my-run")
	assert.Contains(t, log, "step 4 is damaged")
}

func TestADamagedBundleOrStoreIsRefusedAndLosesNothing(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	run := honetest.Ask[honetest.Run](u, 0, shortRun...)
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
		undo := alter(u, runDir(u, run.ID, c.name), c.damage)
		fails(u, 1, []string{"resume", run.ID, "--set=train.max_steps=6"}, c.name, c.remedy)
		undo()
	}
	require.NoError(t, os.Remove(runDir(u, run.ID, "bundle/train.jsonl")))
	fails(u, 1, resumeLonger, "bundle/train.jsonl", "copy the originals")
	require.NoError(t, os.Link(filepath.Join(u.Dir, "train.jsonl"), runDir(u, run.ID, "bundle/train.jsonl")))
	assert.Equal(t, run, honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run"))
	require.Equal(t, 4, *honetest.Ask[honetest.Run](u, 0, resumeLonger...).ResumedFrom)
	assert.Equal(t, recordOf(u, honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=train.max_steps=6").ID), recordOf(u, "my-run"))
}

func TestEveryNewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	run := honetest.Ask[honetest.Run](u, 0, shortRun...)
	eval := honetest.Ask[struct{ ID string }](u, 0, "eval", "my-run").ID
	before, resume := recordOf(u, run.ID), []string{"resume", run.ID, "--set=train.max_steps=6"}
	for path, args := range map[string][]string{
		runDir(u, run.ID, "run.json"):                      resume,
		runDir(u, run.ID, "bundle.json"):                   resume,
		runDir(u, run.ID, "checkpoints/4/checkpoint.json"): resume,
		runDir(u, "..", "evals", eval, "eval.json"):        {"eval", eval},
	} {
		undo := alter(u, path, replacing(`"version": `, `"version": 9`))
		fails(u, 1, args, filepath.Base(path), "newer hone")
		undo()
	}
	u.Hone(0, "resume", run.ID, "--set=train.max_steps=4")

	require.NoError(t, os.CopyFS(filepath.Join(u.Dir, "adapter"), os.DirFS(run.Adapter)))
	alter(u, filepath.Join(u.Dir, "adapter", "adapter_model.safetensors"), replacing(`"hone_adapter_version":"1"`, `"hone_adapter_version":"9"`))
	fails(u, 2, []string{"score", "--model", honetest.TinyModel, "--adapter", "adapter", "train.jsonl"}, "adapter_model.safetensors", "newer hone")

	assert.Equal(t, before, recordOf(u, run.ID))
	db, err := sql.Open("sqlite", runDir(u, run.ID, "run.db"))
	require.NoError(t, err)
	_, err = db.Exec("PRAGMA user_version = 99")
	require.NoError(t, err)
	require.NoError(t, db.Close())
	fails(u, 1, resume, "run.db", "newer hone")
	fails(u, 1, []string{"runs", "status", run.ID}, "run.db", "newer hone")
}

func TestAModelReplacedUnderARunSpoilsNothing(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("grpo")
	model := filepath.Join(u.Dir, "model")
	require.NoError(t, os.CopyFS(model, os.DirFS(honetest.TinyModel)))
	u.Write("config.toml", strings.Replace(honetest.Configs["grpo"], honetest.TinyModel, model, 1))
	p := startUntil(u, "step 1/", endless...)
	// In place, as cp does: a worker that had mapped the file would see it.
	shards, _ := filepath.Glob(model + "/*.safetensors")
	restoreWeights := alter(u, shards[0], flipABit)
	restoreTokenizer := alter(u, filepath.Join(model, "tokenizer.json"), cutInHalf)
	require.Eventually(t, func() bool {
		log, _ := u.Hone(0, "runs", "logs", "my-run")
		return strings.Contains(log, "have changed (") && strings.Contains(log, "tokenizer.json")
	}, honetest.Patience, time.Millisecond)
	p.signal(syscall.SIGTERM)
	require.Zero(t, p.wait())

	fails(u, 2, []string{"resume", "my-run"}, "has changed since", filepath.Base(shards[0])+", tokenizer.json")
	restoreTokenizer()
	fails(u, 2, []string{"resume", "my-run"}, "has changed since")
	fails(u, 2, []string{"export", "my-run", "-o", "out"}, "has changed since")
	fails(u, 0, []string{"eval", "my-run"}, "warning: the model", "has changed since")
	restoreWeights()
	requireSameAsUninterrupted(u, honetest.Decode[honetest.Run](u, p.stdout.String()).Step)
}

// The GPU here is the emulator.
func TestAFaultOfTheGPUInMidRunLosesNothing(t *testing.T) {
	fixture.Slow(t)
	emulator.Use(t)
	u := honetest.Self(t).WithProject("grpo")
	u.Write("config.toml", strings.NewReplacer(`"cpu"`, `"cuda"`, honetest.TinyModel, fixture.Path("llama", "model"), "eval_interval = 2", "eval_interval = 1000", "samples = 2", "samples = 1",
		"save_interval = 3", "save_interval = 1", "global_batch_size = 2", "global_batch_size = 1").Replace(honetest.Configs["grpo"]))
	trigger := filepath.Join(u.Dir, "trigger")
	t.Setenv(emulator.WhenVariable, trigger)
	args := endless
	for fault, phrase := range map[emulator.Fault]string{emulator.NoLaunchMemory: "out of memory", emulator.LostDevice: "launch failure"} {
		emulator.SetFault(t, fault)
		p := startUntil(u, "disk:", args...)
		id := honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run").ID
		saved := lastCheckpoint(u, id)
		require.Eventually(t, func() bool { return lastCheckpoint(u, id) > saved }, honetest.Patience, time.Millisecond)
		u.Write("trigger", "")
		require.Equal(t, 1, p.wait())
		require.NoError(t, os.Remove(trigger))
		run := honetest.Decode[honetest.Run](u, p.stdout.String())
		t.Log(run.Error)
		assert.Equal(t, "failed", run.Status)
		assert.Contains(t, run.Error, "cuda:0")
		assert.Contains(t, run.Error, "nvidia-smi")
		assert.Equal(t, 1, strings.Count(run.Error, phrase))
		args = []string{"resume", "my-run", "--json"}
	}
	steps := fmt.Sprint("--set=train.max_steps=", honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run").Step+1)
	resumed, whole := honetest.Ask[honetest.Run](u, 0, "resume", "my-run", steps), honetest.Ask[honetest.Run](u, 0, "train", "config.toml", steps)
	assert.Equal(t, recordOf(u, whole.ID), recordOf(u, resumed.ID))
}

func TestOfTwoResumesAtOnceOneTrains(t *testing.T) {
	fixture.Slow(t)
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	p := startUntil(u, "step 1/", append(endless, "--set=train.save_interval=100")...)
	p.signal(syscall.SIGTERM)
	require.Zero(t, p.wait())

	var (
		both    sync.WaitGroup
		outputs [2][]byte
		ended   = make(chan int, 2)
	)
	for i := range outputs {
		cmd := u.Command("resume", "my-run", fmt.Sprint("--set=train.max_steps=", 2000000+i))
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
		return honetest.Ask[struct {
			Total int `json:"total_steps"`
		}](u, 0, "runs", "status", "my-run").Total == total
	}, honetest.Patience, time.Millisecond)
	stopped := honetest.Ask[honetest.Run](u, 0, "stop", "my-run")
	both.Wait()
	assert.Contains(t, string(contents(u, runDir(u, stopped.ID, "run.json"))), fmt.Sprint(total), "the loser amended the run")
	requireSameAsUninterrupted(u, stopped.Step)
}

func TestALiveHomeIsBackedUpAndRestored(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("grpo")
	done := honetest.Ask[honetest.Run](u, 0, "train", "config.toml")
	eval := honetest.Ask[map[string]any](u, 0, "eval", done.ID)
	// It prunes at every step, so that files vanish under the backup.
	p := startUntil(u, "step 2/", append(endless, "--set=train.save_interval=1", "--set=train.keep_checkpoints=1", "--set=train.keep_adapters=1")...)
	var copies []honetest.User
	for range 3 {
		restored := honetest.Self(t).WithProject("grpo")
		assert.Len(t, honetest.Ask[struct{ Runs []string }](u, 0, "backup", "-o", filepath.Join(restored.Dir, "home")).Runs, 2)
		copies = append(copies, restored)
	}
	require.Equal(t, "running", honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-run").Status)
	p.signal(syscall.SIGTERM)
	require.Zero(t, p.wait())
	fails(u, 2, []string{"backup", "-o", copies[0].Dir}, "exists")
	fails(u, 2, []string{"backup", "-o", "home/runs/copy"}, "inside the home")

	alter(u, runDir(u, honetest.Decode[honetest.Run](u, p.stdout.String()).ID, "run.db"), cutInHalf)
	fails(u, 0, []string{"backup", "-o", "damaged"}, "run.db cannot be read, and was copied as it is")
	want := recordOf(u, done.ID)
	require.NoError(t, os.RemoveAll(filepath.Join(u.Dir, "home")))
	assert.Equal(t, want, recordOf(copies[0], done.ID))
	assert.Equal(t, eval["comparisons"], honetest.Ask[map[string]any](copies[0], 0, "eval", eval["id"].(string))["comparisons"])
	for i, restored := range copies {
		requirePrivate(restored, filepath.Join(restored.Dir, "home"))
		run := honetest.Ask[honetest.Run](restored, 0, "runs", "status", "my-run")
		require.Equal(t, "stopped", run.Status)
		if saved := lastCheckpoint(restored, run.ID); i == 0 {
			requireSameAsUninterrupted(restored, saved)
		} else {
			assert.Equal(t, &saved, honetest.Ask[honetest.Run](restored, 0, "resume", "my-run", fmt.Sprint("--set=train.max_steps=", saved+1)).ResumedFrom)
		}
	}
}

func lastCheckpoint(u honetest.User, id string) (last int) {
	entries, _ := os.ReadDir(runDir(u, id, "checkpoints"))
	for _, entry := range entries {
		var step int
		_, _ = fmt.Sscan(entry.Name(), &step)
		last = max(last, step)
	}
	return last
}

func requirePrivate(u honetest.User, dirs ...string) {
	u.Helper()
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		require.NoError(u, err)
		assert.Equal(u, fs.FileMode(0o700), info.Mode().Perm(), dir)
	}
}

func TestTheHomeIsPrivate(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	home := filepath.Join(u.Dir, "home")
	u.Hone(0, shortRun...)
	u.Hone(0, "eval", "my-run")
	folders, _ := filepath.Glob(home + "/*")
	all := append(folders, home)
	requirePrivate(u, all...)
	open := func() {
		for _, dir := range all {
			require.NoError(t, os.Chmod(dir, 0o755))
		}
		u.Hone(0, "runs", "list")
	}
	open()
	requirePrivate(u, all...)

	u.Write("home/notes.txt", "The folder has other uses.")
	open()
	requirePrivate(u, folders...)
	info, err := os.Stat(home)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o755), info.Mode().Perm())
}
