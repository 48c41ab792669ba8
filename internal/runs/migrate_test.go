package runs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// asLaterBuild makes this build one that has further migrations.
func asLaterBuild(t *testing.T, steps ...string) {
	present := migrations
	t.Cleanup(func() { migrations = present })
	migrations = append(migrations[:len(migrations):len(migrations)], steps...)
}

func storedVersion(t *testing.T, r *Run) (version int) {
	db, err := connect(r.path(storeFile), "rw")
	require.NoError(t, err)
	require.NoError(t, db.QueryRow("PRAGMA user_version").Scan(&version))
	require.NoError(t, db.Close())
	return version
}

func TestAStoreIsNeverMigratedUnderItsWorker(t *testing.T) {
	newHome(t)
	r, idle, old := newRun(t), newRun(t), storeVersion()
	w := open(t, r)
	asLaterBuild(t, "UPDATE scalars SET value = value + 1", "UPDATE scalars SET value = value * 10")

	assert.Equal(t, Running, summary(t, r).Status)
	_, err := r.Open()
	require.ErrorContains(t, err, "already running")
	require.Equal(t, old, storedVersion(t, r))
	require.NoError(t, w.Record(Step{Step: 1, Mode: "train", Scalars: map[string]float64{"train/loss": 2}}))

	require.NoError(t, w.Finish(Stopped, nil))
	for range 2 {
		require.NoError(t, open(t, r).Finish(Stopped, nil))
		scalars, err := r.Scalars("train")
		require.NoError(t, err)
		assert.Equal(t, []Point{{1, 30}}, scalars["train/loss"], "each step once, in order")
	}
	require.NoError(t, open(t, idle).Finish(Stopped, nil))
	for _, run := range []*Run{r, idle, newRun(t)} {
		assert.Equal(t, old+2, storedVersion(t, run))
	}
}

func TestAFailedMigrationChangesNothing(t *testing.T) {
	newHome(t)
	r, present := newRun(t), migrations
	asLaterBuild(t, "UPDATE run SET step = 99", "UPDATE no_such_table SET x = 1")
	_, err := r.Open()
	require.ErrorContains(t, err, "cannot upgrade")
	migrations = present
	assert.Zero(t, summary(t, r).Step)
}
