package runs

import (
	"encoding/json"
	"os"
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
