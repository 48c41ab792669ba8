package sandbox

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARootMountsNothingThroughALink(t *testing.T) {
	w, err := NewRoot()
	require.NoError(t, err)
	defer func() { require.NoError(t, w.Close()) }()
	outside := t.TempDir()
	for _, name := range []string{"dev/shm", "etc"} {
		require.NoError(t, w.root.RemoveAll(name))
		require.NoError(t, w.root.Symlink(outside, name))
		require.NoError(t, w.mend())
		info, err := os.Lstat(filepath.Join(w.root.Name(), name))
		require.NoError(t, err)
		require.True(t, info.IsDir(), name)
	}
}
