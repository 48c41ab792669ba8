// Package configtest gives tests small projects, each with a home of its own.
package configtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
	"hone/internal/runs"
	"hone/internal/testkit/fixture"
	"hone/rollout"
)

// Project writes files to a folder, and loads its config for the Qwen3.5 fixture.
func Project(t *testing.T, files map[string]string, sets ...string) config.Config {
	dir := t.TempDir()
	t.Setenv("HONE_HOME", filepath.Join(dir, "home"))
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	c, err := runs.LoadConfig(filepath.Join(dir, "config.toml"), append([]string{"device=cpu", "model=" + fixture.Path("qwen3_5", "model")}, sets...))
	require.NoError(t, err)
	return c
}

// SFT has the given rows.
func SFT(t *testing.T, rows string, sets ...string) config.Config {
	return Project(t, map[string]string{"config.toml": "method = 'sft'\n[data]\ntrain = 'train.jsonl'\n", "train.jsonl": rows}, sets...)
}

// GRPO has one reward, with the given keys.
func GRPO(t *testing.T, reward, python string, sets ...string) config.Config {
	if _, err := exec.LookPath("python3"); python != "" && err != nil {
		t.Skip("needs python3")
	}
	return Project(t, map[string]string{
		"config.toml": "method = 'grpo'\n[data]\ntrain = 'train.jsonl'\n" +
			"[train]\nmax_steps = 2\nglobal_batch_size = 2\ngroup_size = 4\nmax_new_tokens = 5\nlearning_rate = 1e-2\n[[reward]]\n" + reward,
		"train.jsonl": `{"prompt": "Name a colour.", "answer": "red"}` + "\n" + `{"prompt": "Count to three.", "answer": "3"}`,
		"rewards.py":  python,
	}, sets...)
}

// Rewards for GRPO.
const (
	ByLetters  = "kind = 'regex'\npattern = '^[a-m]'"
	WithPython = "kind = 'python'\nfunction = 'rewards.py:score'"
)

// Turn is a row for SFT.
func Turn(question, answer string) string {
	return fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}, {"role": "assistant", "content": %q}]}`+"\n", question, answer)
}

// Extend sets the extension until the test ends.
func Extend(t *testing.T, e rollout.Extension) {
	rollout.Extend(e)
	t.Cleanup(func() { rollout.Extend(rollout.Extension{}) })
}
