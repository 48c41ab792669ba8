package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

type validationJSON struct {
	OK               bool
	Errors, Warnings []string
}

func TestEachTemplateValidatesAndTrains(t *testing.T) {
	for _, template := range templates {
		t.Run(template, func(t *testing.T) {
			t.Parallel()
			u := honetest.Self(t)
			u.Hone(0, "init", template, "my project")
			args := []string{"my project/config.toml", "--set=device=cpu", "--set=model=" + honetest.TinyModel,
				"--set=train.max_steps=1", "--set=train.global_batch_size=1", "--set=eval.max_rows=1"}
			if template != "sft" {
				args = append(args, "--set=train.max_new_tokens=4", "--set=train.group_size=2", "--set=eval.samples=1")
			}
			stdout, _ := u.Hone(0, append([]string{"validate", "--examples=1"}, args...)...)
			assert.Regexp(t, `(?s)(assistant|trained):\n.*\nmemory: .*\nestimated time: .*an estimate.*\nok, with`, stdout)
			assert.NotRegexp(t, "also in train|scores well", stdout)
			run := honetest.Ask[honetest.Run](u, 0, append([]string{"train"}, args...)...)
			assert.Equal(t, "completed", run.Status)
			assert.Equal(t, 1, run.Step)
		})
	}
}

// Among a template's tests is that a short wrong answer never beats a right one.
func TestEachTemplatePassesItsOwnTests(t *testing.T) {
	fixture.Slow(t)
	for _, template := range templates {
		u := honetest.Self(t)
		u.Hone(0, "init", template)
		hone, python := u.Command(), exec.Command("python3", "-B", "-m", "unittest", "discover", "-v", "tests")
		python.Dir, python.Env = u.Dir, append(hone.Env, "HONE="+hone.Path, "HONE_SERVER=not for these tests")
		out, err := python.CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Regexp(t, `test_a_short_wrong_answer_never_beats_a_right_one .* ok`, string(out))
	}
}

func TestInitOverwritesOnlyWithForce(t *testing.T) {
	type scaffoldJSON struct{ Written, Kept []string }
	u := honetest.Self(t)
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(u.Dir, name))
		require.NoError(t, err)
		return string(text)
	}
	u.Write("train.jsonl", "mine")
	first := honetest.Ask[scaffoldJSON](u, 0, "init")
	assert.Equal(t, []string{"train.jsonl"}, first.Kept)
	assert.Equal(t, "mine", read("train.jsonl"))
	assert.Subset(t, first.Written, []string{"config.toml", "eval.jsonl", "AGENTS.md", "GETTING_STARTED.md", "tests/test_math.py"})
	for _, skill := range []string{"setup", "design-environment", "generate-data", "verify-environment", "launch-run", "view-progress", "evaluate-run", "train-sft"} {
		assert.Regexp(t, "^---\nname: "+skill+"\ndescription: .+\n---\n", read(".agents/skills/"+skill+"/SKILL.md"))
		assert.Contains(t, read("AGENTS.md"), skill)
	}
	assert.Empty(t, honetest.Ask[scaffoldJSON](u, 0, "init").Written)
	assert.Empty(t, honetest.Ask[scaffoldJSON](u, 0, "init", "--force").Kept)
	assert.Contains(t, read("train.jsonl"), "ground_truth")

	_, stderr := u.Hone(2, "init", "maths")
	assert.Contains(t, stderr, "math, rag, tools, sft")
	assert.NoDirExists(t, filepath.Join(u.Dir, "maths"))
}

func TestValidateReportsAndExitsWith2(t *testing.T) {
	u := honetest.Self(t).WithProject("grpo")
	stdout, _ := u.Hone(2, "validate", "config.toml", "--json", "--set", "train.top_p=0.9")
	report := honetest.Decode[validationJSON](u, stdout)
	assert.False(t, report.OK)
	require.Len(t, report.Errors, 1)
	assert.Contains(t, report.Errors[0], "train.top_p")
	assert.Contains(t, stdout, `"warnings":[]`)
	assert.True(t, honetest.Ask[validationJSON](u, 0, "validate", "config.toml").OK)

	_, stderr := u.Hone(2, "validate", "config.toml", "--model", "served")
	assert.Contains(t, stderr, "--base-url")
	assert.Equal(t, "object", honetest.Ask[map[string]any](u, 0, "schema")["type"])
}
