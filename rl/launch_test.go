package rl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/config"
	"hone/internal/job"
	"hone/internal/launch"
	"hone/internal/runs"
	"hone/internal/testkit/configtest"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

// launched launches a config, calls between, and trains the run.
func launched(t *testing.T, c config.Config, between func()) (*runs.Run, string) {
	var log strings.Builder
	j, run, err := launch.New(t.Context(), c, job.Options{Log: &log})
	require.NoError(t, err)
	defer j.Close()
	between()
	_, err = Run(t.Context(), j, run, nil)
	require.NoError(t, err)
	return run, log.String()
}

func resumeFor(t *testing.T, run *runs.Run, sets ...string) (log string, err error) {
	var notes strings.Builder
	j, err := launch.Resume(t.Context(), run, sets, job.Options{Log: &notes})
	if err == nil {
		defer j.Close()
		_, err = Run(t.Context(), j, run, nil)
	}
	return notes.String(), err
}

func TestNeitherValidationNorLaterEditsChangeARun(t *testing.T) {
	c := configtest.GRPO(t, configtest.WithPython, "def score(m, e): return sum(m[-1]['content'].count(x) for x in open('letters.txt').read())")
	letters := filepath.Join(c.Dir, "letters.txt")
	require.NoError(t, os.WriteFile(letters, []byte("aeiou"), 0o600))
	want := train(t, c)
	require.Positive(t, want.scalars["train/grad_norm"][0])

	c.Train.MaxSteps, c.Data.Eval = 1, c.Data.Train
	run, log := launched(t, c, func() { require.NoError(t, os.WriteFile(letters, []byte("xyz"), 0o600)) })
	assert.Contains(t, log, "warning: 2 of 2 eval rows are also in train")
	for _, name := range []string{"config.toml", "train.jsonl", "rewards.py", "letters.txt"} {
		require.NoError(t, os.Remove(filepath.Join(c.Dir, name)))
	}
	log, err := resumeFor(t, run, "train.max_steps=2")
	require.NoError(t, err)
	assert.NotContains(t, log, "warning")
	summary, err := run.Summary()
	require.NoError(t, err)
	assert.Equal(t, want.adapter, adapterValues(t, summary.Adapter))
}

func TestResumeRefusesAChangedModelAndWarnsOfChangedPackages(t *testing.T) {
	model, packages := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(model, os.DirFS(fixture.Path("qwen3_5", "model"))))
	write := func(text string, path ...string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(path...)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(path...), []byte(text), 0o600))
	}
	t.Setenv("PYTHONPATH", packages)
	write("Name: ruler\nVersion: 1.0\n", packages, "ruler.dist-info", "METADATA")
	run, _ := launched(t, configtest.GRPO(t, configtest.WithPython, "def score(m, e): return 1", "model="+model, "train.max_steps=1"), func() {})

	write("Name: ruler\nVersion: 2.0\n", packages, "ruler.dist-info", "METADATA")
	write("A model card.", model, "README.md")
	write("def score(m, e): return 2", run.Config().Dir, "rewards.py")
	log, err := resumeFor(t, run, "train.max_steps=2")
	require.NoError(t, err)
	assert.Contains(t, log, "ruler from 1.0 to 2.0")
	assert.Contains(t, log, "own bundle have changed since it began: rewards.py")

	write("{{ messages[-1].content }}", model, "chat_template.jinja")
	_, err = resumeFor(t, run, "train.max_steps=3")
	require.ErrorContains(t, err, "has changed since the run began (chat_template.jinja)")
	assert.True(t, usage.Is(err))
	assert.Equal(t, 2, run.Config().Train.MaxSteps)
}

func TestResumeKeepsTheCommitOfAHubName(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("HF_HUB_OFFLINE", "1")
	publish := func(family, digit string) {
		repo, commit := filepath.Join(cache, "models--made--up"), strings.Repeat(digit, 40)
		require.NoError(t, os.CopyFS(filepath.Join(repo, "snapshots", commit), os.DirFS(fixture.Path(family, "model"))))
		require.NoError(t, os.MkdirAll(filepath.Join(repo, "refs"), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(commit), 0o600))
	}
	publish("qwen3", "a")
	run, _ := launched(t, configtest.SFT(t, configtest.Turn("Say one.", "one"), "model=made/up"), func() {})
	publish("qwen2", "b")
	_, err := resumeFor(t, run, "train.max_steps=2")
	require.NoError(t, err)
}
