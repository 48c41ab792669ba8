package sandbox

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyAbandonedWorkspacesAreSwept(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var live, abandoned, young *Workspace
	for _, w := range []**Workspace{&live, &abandoned, &young} {
		var err error
		*w, err = NewWorkspace()
		require.NoError(t, err)
	}
	other := filepath.Join(os.TempDir(), "other")
	require.NoError(t, os.Mkdir(other, 0o700))
	for _, dir := range []string{live.dir, abandoned.dir, other} {
		require.NoError(t, os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Hour)))
	}
	require.NoError(t, abandoned.held.Close()) // as the system does for a killed process
	require.NoError(t, young.held.Close())
	sweep()
	require.NoDirExists(t, abandoned.dir)
	for _, dir := range []string{live.dir, young.dir, other} {
		require.DirExists(t, dir)
	}
	require.NoError(t, live.Close())
}
