package export

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

func TestForceReplacesOnlyWhatAnExportWrote(t *testing.T) {
	s, dir := trained(t, "llama", ""), filepath.Join(t.TempDir(), "out")
	force := func(merged bool) error {
		_, err := s.Write(t.Context(), Options{Dir: dir, Force: true, Merged: merged})
		return err
	}
	refuses := func(merged bool, cause string) {
		t.Helper()
		before, err := hashFiles(t.Context(), dir)
		require.NoError(t, err)
		err = force(merged)
		require.ErrorContains(t, err, cause)
		require.True(t, usage.Is(err))
		after, err := hashFiles(t.Context(), dir)
		require.NoError(t, err)
		require.Equal(t, before, after)
	}
	remove := func(name string) { require.NoError(t, os.Remove(filepath.Join(dir, name))) }

	require.NoError(t, force(false))
	mine := map[string]string{"notes.txt": "notes", ".git/HEAD": "ref", "hone/mine.txt": "beside the card", "assets/mine.txt": "beside the logo"}
	require.NoError(t, writeFiles(dir, mine))
	require.NoError(t, writeFiles(dir, map[string]string{convertedFile: "the base model"}))
	require.NoError(t, force(false))
	require.Equal(t, "the base model", read(t, dir, convertedFile))
	refuses(true, "model.gguf was made for the earlier export")
	remove(convertedFile)

	require.NoError(t, writeFiles(dir, map[string]string{"README.md": "my own card"}))
	refuses(false, "README.md has changed since it was exported")
	remove("README.md")
	require.NoError(t, writeFiles(dir, map[string]string{"config.json": "mine"}))
	refuses(true, "config.json is no part of the earlier export")
	remove("config.json")

	require.NoError(t, force(true))
	require.NoFileExists(t, filepath.Join(dir, "adapter_config.json"), "transformers would apply it a second time")
	require.NoError(t, force(false))
	require.NoFileExists(t, filepath.Join(dir, "model.safetensors"))
	for name, text := range mine {
		require.Equal(t, text, read(t, dir, name))
	}
	files, err := hashFiles(t.Context(), dir)
	require.NoError(t, err)
	m, _ := readManifest(dir)
	require.Len(t, files, len(mine)+len(m.Files)+1)

	require.NoError(t, writeFiles(dir, map[string]string{manifestFile: `{"version": 1, "run": "abcdefgh"}`}))
	refuses(false, "does not list its files")
}
