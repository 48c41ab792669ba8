package relay

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheRankIsReadAsTheWorkerReadsIt(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "adapter_config.json"), []byte("\ufeff{\"r\": 128}\r\n"), 0o600))
	require.Equal(t, 128, Target{Adapter: dir}.rank())
}
