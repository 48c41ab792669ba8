package runs

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
)

func mustLoad(t *testing.T, path string, sets ...string) config.Config {
	t.Helper()
	c, err := LoadConfig(path, sets)
	require.NoError(t, err)
	return c
}
