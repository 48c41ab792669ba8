package runs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/lora"
)

var modules = []lora.Module{{Name: "layers.0.mlp.up_proj", In: 6, Out: 4}}

func checkpointAt(step int) Checkpoint {
	values := func(seed int) *lora.Adapter { return lora.New(modules, 2, 4, uint64(seed)) }
	return Checkpoint{Step: step, Adapter: values(step), M: values(step + 100).Values, V: values(step + 200).Values, State: json.RawMessage(fmt.Sprint(step))}
}

func save(t *testing.T, w *Writer, steps ...int) {
	t.Helper()
	for _, step := range steps {
		require.NoError(t, w.Save(checkpointAt(step), "base", "model."))
	}
}

func requireLatest(t *testing.T, w *Writer, step int) {
	t.Helper()
	got, err := w.Latest(modules)
	require.NoError(t, err)
	require.Equal(t, new(checkpointAt(step)), got)
}

func names(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestAdaptersStayAndCheckpointsArePrunedAcrossRestarts(t *testing.T) {
	newHome(t)
	r := newRun(t)
	w := open(t, r)
	none, err := w.Latest(modules)
	require.NoError(t, err)
	require.Nil(t, none)
	save(t, w, 8, 9)
	require.NoError(t, w.Finish(Stopped, nil))

	w = open(t, r)
	save(t, w, 9, 10, 11)
	requireLatest(t, w, 11)
	assert.Equal(t, []string{"10", "11"}, names(t, r.path(checkpointsDir)))
	assert.Equal(t, []int{8, 9, 10, 11}, summary(t, r).SavedSteps)
	assert.Equal(t, r.path("adapters", "11"), summary(t, r).Adapter)
}

func TestAnAdapterIsCheckedAfterItsCheckpointIsGone(t *testing.T) {
	newHome(t)
	r := newRun(t)
	save(t, open(t, r), 1, 2, 3)
	require.NoDirExists(t, r.stepDir(checkpointsDir, 1))
	dir, err := r.soundAdapter(1)
	require.NoError(t, err)
	weights := filepath.Join(dir, "adapter_model.safetensors")
	damaged := []byte(contents(t, weights))
	damaged[len(damaged)-1] ^= 1
	require.NoError(t, os.WriteFile(weights, damaged, 0o600))
	_, err = ResolveAdapter(r.ID() + "@1")
	assert.ErrorContains(t, err, "does not match its checksum")
}

func TestDamagedCheckpointFallsBack(t *testing.T) {
	newHome(t)
	r := newRun(t)
	w := open(t, r)
	save(t, w, 1)
	damages := map[string]func(path string) error{
		"removed": os.Remove,
		"cut":     func(path string) error { return os.Truncate(path, 20) },
		"flipped": func(path string) error {
			text := []byte(contents(t, path))
			text[len(text)-4] ^= 1 // in checkpoint.json, a digit of the state
			return os.WriteFile(path, text, 0o600)
		},
	}
	for _, file := range []string{"adapters/2/adapter_config.json", "adapters/2/adapter_model.safetensors", "checkpoints/2/optimizer.safetensors", "checkpoints/2/checkpoint.json"} {
		for name, damage := range damages {
			save(t, w, 2)
			require.NoError(t, damage(r.path(file)), name)
			latest, err := w.Latest(modules)
			require.NoError(t, err)
			require.Len(t, latest.PassedOver, 1)
			assert.Contains(t, latest.PassedOver[0], file, name)
			latest.PassedOver = nil
			require.Equal(t, checkpointAt(1), *latest)
		}
	}

	require.NoError(t, os.Truncate(r.path("checkpoints/1", optimizerFile), 0))
	_, err := w.Latest(modules)
	require.ErrorContains(t, err, "no whole checkpoint")

	save(t, w, 1)
	require.NoError(t, os.WriteFile(r.path("checkpoints/2", checkpointFile), []byte(`{"version": 2}`), 0o600))
	_, err = w.Latest(modules)
	require.ErrorContains(t, err, "newer hone")
}

func TestFailedSaveKeepsTheOnlyCheckpoint(t *testing.T) {
	newHome(t)
	r := newRun(t, "train.keep_checkpoints=1")
	w := open(t, r)
	save(t, w, 1)

	unwritable := checkpointAt(2)
	unwritable.State = json.RawMessage("{") // fails after the adapter and the moments are written
	require.ErrorContains(t, w.Save(unwritable, "base", "model."), "cannot save step 2")
	requireLatest(t, w, 1)
	for _, folder := range []string{adaptersDir, checkpointsDir} {
		obstacle := r.stepDir(folder, 3)
		require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
		require.Error(t, w.Save(checkpointAt(3), "base", "model."))
		require.NoError(t, os.Remove(obstacle))
		requireLatest(t, w, 1)
	}

	require.NoError(t, os.Mkdir(r.path(checkpointsDir, ".tmp-left-by-a-kill"), 0o700))
	require.NoError(t, w.Begin(Start{Step: 1}))
	assert.Equal(t, []string{"1"}, names(t, r.path(adaptersDir)))
	assert.Equal(t, []string{"1"}, names(t, r.path(checkpointsDir)))
}

func TestResolveAdapter(t *testing.T) {
	for scalar, best := range map[string]string{"eval/reward": "4", "eval/loss": "2"} {
		newHome(t)
		r := newRun(t, "name=my-run")
		w := open(t, r)
		save(t, w, 2, 4, 6)
		_, err := ResolveAdapter("my-run@best")
		require.ErrorContains(t, err, "none of its saved steps was evaluated")
		// The extremes fall on steps that were not saved.
		for step, value := range map[int]float64{0: 0.5, 2: 0.2, 3: 1, 4: 0.9, 6: 0.5} {
			require.NoError(t, w.Record(Step{Step: step, Mode: "eval", Scalars: map[string]float64{scalar: value}}))
		}
		require.NoError(t, w.Finish(Stopped, nil))

		for ref, step := range map[string]string{"my-run": "6", "my-run@last": "6", "my-run@2": "2", "my-run@best": best, r.path("adapters/4"): "4"} {
			dir, err := ResolveAdapter(ref)
			require.NoError(t, err)
			assert.Equal(t, r.path("adapters", step), dir, ref)
			assert.Equal(t, dir, mustLoad(t, fixture.Project(t, fixture.SFTConfig), "adapter="+ref).Adapter)
		}
		_, err = ResolveAdapter("my-run@3")
		require.ErrorContains(t, err, "its saved steps are 2 4 6")

		earlier, err := Find("my-run@2")
		require.NoError(t, err)
		assert.Equal(t, 2, summary(t, earlier).Step)
		require.ErrorContains(t, earlier.CheckResumable(), "would delete its later steps")
		require.ErrorContains(t, earlier.Delete(), "cannot be deleted alone")
	}
}

func TestConfigNamesTheStartingAdaptersCopyOnceItIsWhole(t *testing.T) {
	newHome(t)
	original := t.TempDir()
	r := newRun(t, "adapter="+original)
	start := filepath.Join(open(t, r).Dir(), "start")
	require.NoError(t, os.Mkdir(start, 0o700))
	assert.Equal(t, original, r.Config().Adapter)
	require.NoError(t, checkpointAt(0).Adapter.Save(start, "base", "model."))
	assert.Equal(t, start, r.Config().Adapter)
}
