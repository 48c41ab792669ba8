package runs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

func TestABackupWithholdsArgumentsUntilAResumeGivesThemBack(t *testing.T) {
	newHome(t)
	const row = `{"prompt": "Log in with password=hunter2 at postgres://app:example1@db"}`
	r, err := Create(mustLoad(t, fixture.Project(t, `method = "grpo"
[env]
benchmax = "task.py:Task"
[env.args]
max_tokens = 512
tokenizer = "org/tokenizer-v2"
password = 12345678
api_keys = ["made-up-x7Kq92mf", "made-up-b3Zp41Lw"]
"search.v2" = {headers = {Authorization = "Bearer made-up-header"}}`, "task.py", "", "train.jsonl", row)))
	require.NoError(t, err)
	upload := filepath.Join(os.Getenv("HONE_HOME"), "uploads", "a")
	require.NoError(t, os.MkdirAll(upload, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(upload, "token.txt"), []byte("made-up-upload"), 0o600))

	home := filepath.Join(t.TempDir(), "copy")
	copied, err := Backup(t.Context(), home)
	require.NoError(t, err)
	assert.Equal(t, []string{`env.args.api_keys=["[secret]","[secret]"]`, `env.args.password="[secret]"`, `env.args.search.v2.headers.Authorization="[secret]"`},
		copied.Needs[r.ID()].Set)
	assert.Equal(t, row, contents(t, home, "runs", r.ID(), "bundle", "train.jsonl"), "a password in data is a part of it")
	assert.NoFileExists(t, filepath.Join(home, "uploads", "a", "token.txt"))
	assert.Len(t, copied.Warnings, 1)

	original, err := Find(r.ID())
	require.NoError(t, err)
	t.Setenv("HONE_HOME", home)
	restored, err := Find(r.ID())
	require.NoError(t, err)
	require.NoError(t, restored.Amend([]string{"env.args.password=12345678", `env.args.api_keys=["made-up-x7Kq92mf", "made-up-b3Zp41Lw"]`}))
	require.ErrorContains(t, restored.CheckWithheld(restored.Config()), "headers.Authorization")
	require.ErrorContains(t, restored.Amend([]string{"env.args.max_tokens=1"}), "a resume can change only")
	require.NoError(t, restored.Amend([]string{"env.args.search.v2.headers.Authorization=Bearer made-up-header"}))
	require.NoError(t, restored.CheckWithheld(restored.Config()))
	assert.Equal(t, original.Config().Env.Args, restored.Config().Env.Args)
}

func TestABackupCopiesAFolderThatWasMovedToAnotherDisk(t *testing.T) {
	newHome(t)
	r, moved := newRun(t), filepath.Join(t.TempDir(), bundleDir)
	require.NoError(t, os.Rename(r.path(bundleDir), moved))
	require.NoError(t, os.Symlink(moved, r.path(bundleDir)))
	home := filepath.Join(t.TempDir(), "copy")
	_, err := Backup(t.Context(), home)
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(moved))
	assert.FileExists(t, filepath.Join(home, "runs", r.ID(), bundleDir, "train.jsonl"))
}
