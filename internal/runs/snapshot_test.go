package runs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// publishing opens a run as a job's worker does, and returns a reader's own handle on it too.
func publishing(t *testing.T, r *Run) (*Writer, *Run) {
	t.Setenv("TMPDIR", t.TempDir())
	w, err := r.begin(flock.New(r.path(lockFile)), true, Running, "")
	require.NoError(t, err)
	reader, err := Find(r.ID())
	require.NoError(t, err)
	return w, reader
}

func lossStep(step int) Step {
	return Step{Step: step, Mode: "train", Scalars: map[string]float64{"train/loss": float64(step)}, Rollouts: []Rollout{{Error: strings.Repeat("x", 20000)}}}
}

func losses(t *testing.T, r *Run) int {
	series, err := r.Scalars("train")
	assert.NoError(t, err)
	for i, p := range series["train/loss"] {
		assert.Equal(t, Point{i + 1, float64(i + 1)}, p)
	}
	return len(series["train/loss"])
}

func TestASnapshotHoldsAllThatACheckpointFollows(t *testing.T) {
	newHome(t)
	r := newRun(t)
	killed := open(t, r) // its step is only in the write-ahead log
	require.NoError(t, killed.Record(lossStep(1)))
	release(killed.lock)
	defer func() { _ = killed.db.Close() }()

	w, reader := publishing(t, r)
	require.NoError(t, w.Record(lossStep(2)))
	require.Eventually(t, func() bool { return losses(t, reader) == 2 }, time.Minute, 10*time.Millisecond)
	require.NoError(t, w.Record(lossStep(3)))
	assert.Equal(t, 3, losses(t, r), "the worker reads its own copy")
	save(t, w, 3)
	assert.Equal(t, 3, losses(t, reader))
	require.NoError(t, w.Finish(Completed, nil))

	assert.Equal(t, Completed, summary(t, reader).Status)
	stores, _ := filepath.Glob(r.path("*.[do][bl]*"))
	assert.Equal(t, []string{r.path(snapshotFile)}, stores, "a reader leaves no log and no shared memory")
	left, _ := os.ReadDir(os.TempDir())
	assert.Empty(t, left)

	asLaterBuild(t, "DELETE FROM scalars WHERE step = 3")
	assert.Equal(t, 3, losses(t, reader), "only a worker migrates")
	require.NoError(t, open(t, r).Finish(Completed, nil))
	assert.Equal(t, 2, losses(t, reader))
}

func TestASnapshotIsWholeWhileCommitsGoOn(t *testing.T) {
	newHome(t)
	w, reader := publishing(t, newRun(t))
	working, done := w.run.working.Load(), make(chan struct{})
	var others sync.WaitGroup
	repeat := func(action func()) {
		others.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
					action()
				}
			}
		})
	}
	repeat(func() { assert.NoError(t, working.publish()) })
	repeat(func() {
		if db, err := reader.openStore(); assert.NoError(t, err) {
			var verdict string
			var steps, rollouts int
			assert.NoError(t, errors.Join(db.QueryRow("PRAGMA integrity_check").Scan(&verdict),
				db.QueryRow("SELECT step, (SELECT count(*) FROM rollouts) FROM run").Scan(&steps, &rollouts), db.Close()))
			assert.Equal(t, []any{"ok", steps}, []any{verdict, rollouts})
		}
	})
	for step := 1; step <= 40; step++ {
		require.NoError(t, w.Record(lossStep(step)))
		assert.Equal(t, step, losses(t, w.run))
	}
	close(done)
	others.Wait()
	require.NoError(t, w.Finish(Stopped, nil))
	assert.Equal(t, 40, losses(t, reader))
}
