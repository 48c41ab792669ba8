package runs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
)

const (
	sftConfig = `method = "sft"
[data]
train = "train.jsonl"
[train]
`
	grpoConfig = `method = "grpo"
[data]
train = "train.jsonl"
[[reward]]
name = "right"
kind = "number"
[train]
`
)

// project writes a config beside two data files, and any more given as name and text. It returns the config's path.
func project(t *testing.T, config string, more ...string) string {
	t.Helper()
	dir := t.TempDir()
	files := append([]string{"config.toml", config, "train.jsonl", "train rows", "eval.jsonl", "eval rows"}, more...)
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(files[i+1]), 0o600))
	}
	return filepath.Join(dir, "config.toml")
}

func mustLoad(t *testing.T, path string, sets ...string) config.Config {
	t.Helper()
	c, err := LoadConfig(path, sets)
	require.NoError(t, err)
	return c
}
