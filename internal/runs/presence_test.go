package runs

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARunIsLeftAloneWhileAnotherMachineTrainsIt(t *testing.T) {
	newHome(t)
	r, self := newRun(t), here()
	w := open(t, r)
	var announced presence
	require.NoError(t, readJSON(r.path(lockFile), 0, &announced))
	assert.Equal(t, self.Host, announced.Host)
	require.NoError(t, w.Finish(Stopped, nil))
	assert.Error(t, readJSON(r.path(lockFile), 0, &announced), "a worker that has ended holds nobody up")

	// No lock is held, as on a file system whose locks stay on their own host.
	leave := func(p presence) {
		text, err := json.Marshal(p)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(r.path(lockFile), text, 0o600))
	}
	for name, p := range map[string]presence{
		"long dead": {"node7", "other", self.Seen.Add(-time.Hour)}, "a container": {"node7", self.Boot, self.Seen}, "before a restart": {self.Host, "other", self.Seen},
	} {
		leave(p)
		assert.NoError(t, r.CheckResumable(), name)
	}
	for name, use := range map[string]func() error{
		"read":   func() error { _, err := r.Summary(); return err },
		"open":   func() error { _, err := r.Open(); return err },
		"stop":   func() error { return r.Stop(t.Context()) },
		"delete": r.Delete,
	} {
		leave(presence{"node7", "other", time.Now().Add(presenceLife - time.Second)}) // by a clock that is ahead
		assert.ErrorContains(t, use(), "has a worker on node7", name)
	}
}

func TestABackupCopiesARunThatAnotherMachineTrains(t *testing.T) {
	newHome(t)
	r, rollouts := newRun(t), siblings(2)
	rollouts[0].Messages[1].Content = "I used hf_" + "Zq7Lm2Xw9Rt4Vb6Nc8Kd3Hf5"
	w := open(t, r)
	require.NoError(t, w.Record(Step{Step: 1, Mode: "train", Rollouts: rollouts}))
	require.FileExists(t, r.path(storeFile+"-wal"))
	// The worker goes on writing to the file that this replaces. The note's clock is ahead.
	require.NoError(t, writeJSON(r.path(lockFile), presence{"node7", "other", time.Now().Add(presenceLife - time.Second)}))

	home := filepath.Join(t.TempDir(), "copy")
	copied, err := Backup(t.Context(), home)
	require.NoError(t, err)
	require.Len(t, copied.Warnings, 2)
	assert.Contains(t, copied.Warnings[0], "on another machine")
	assert.Contains(t, copied.Warnings[1], "transcripts of run "+r.ID())
	t.Setenv("HONE_HOME", home)
	restored, err := Find(r.ID())
	require.NoError(t, err)
	assert.Equal(t, Stopped, summary(t, restored).Status)
	rollout, err := restored.Rollout("train-1-0")
	require.NoError(t, err)
	assert.Equal(t, "I used [secret]", rollout.Messages[1].Content)
	assert.NoError(t, restored.CheckResumable())
}
