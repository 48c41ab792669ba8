package harbor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnOutsizeTaskIsRefusedUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sparse")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, maxTaskBytes+1))
	_, err := readTree(filepath.Dir(path), "")
	require.ErrorContains(t, err, "more than the limit of 1024 MiB")
}
