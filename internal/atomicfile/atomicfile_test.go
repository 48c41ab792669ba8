package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

var errFull = errors.New("disk full")

// tree returns the text of every file under dir, and "" for each folder.
func tree(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		var data []byte
		if !entry.IsDir() {
			data, err = os.ReadFile(filepath.Join(dir, name))
		}
		found[name] = string(data)
		return err
	}))
	return found
}

func oneFile(name string) func(string) error {
	return func(tmp string) error { return os.WriteFile(filepath.Join(tmp, name), []byte(name), 0o600) }
}

func TestWriteFileReplacesAndKeepsPermissions(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "f")
	require.NoError(t, WriteFile(path, []byte("old and long")))
	require.NoError(t, os.Chmod(path, 0o600))
	require.NoError(t, WriteFile(path, []byte("new")))
	require.Equal(t, map[string]string{"f": "new"}, tree(t, dir))
	stat, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), stat.Mode().Perm())
}

func TestFailedWriteLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "f")
	require.NoError(t, WriteFile(path, []byte("old")))
	require.ErrorIs(t, Write(path, func(w io.Writer) error {
		_, err := w.Write(make([]byte, 1<<17))
		return errors.Join(err, errFull)
	}), errFull)
	require.Equal(t, map[string]string{"f": "old"}, tree(t, dir))
}

func TestWriteDirReplacesWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "parent", "d") + "/"
	require.NoError(t, WriteDir(path, oneFile("old")))
	require.ErrorIs(t, WriteDir(path, func(tmp string) error { return errors.Join(oneFile("part")(tmp), errFull) }), errFull)
	require.Equal(t, map[string]string{"parent": "", "parent/d": "", "parent/d/old": "old"}, tree(t, dir))
	require.NoError(t, WriteDir(path, oneFile("new")))
	require.Equal(t, map[string]string{"parent": "", "parent/d": "", "parent/d/new": "new"}, tree(t, dir))
}

func TestWriteDirDoesNotReplaceAFile(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, oneFile("f")(dir))
	require.ErrorContains(t, WriteDir(filepath.Join(dir, "f"), oneFile("new")), "not a folder")
	require.Equal(t, map[string]string{"f": "f"}, tree(t, dir))
}

func TestReplaceInTwoStepsSwapsOrRestores(t *testing.T) {
	dir := t.TempDir()
	a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	require.NoError(t, WriteDir(b, oneFile("old")))
	require.Error(t, replaceInTwoSteps(a, b))
	require.Equal(t, map[string]string{"b": "", "b/old": "old"}, tree(t, dir))
	require.NoError(t, WriteDir(a, oneFile("new")))
	require.NoError(t, replaceInTwoSteps(a, b))
	require.Equal(t, map[string]string{"a": "", "a/old": "old", "b": "", "b/new": "new"}, tree(t, dir))
}
