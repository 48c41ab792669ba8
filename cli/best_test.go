package cli

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The oracle is the base model: each way to use @best must give its replies, and not those of a harmful step.
func TestBestIsTheStartWhereTrainingHarms(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const pair = `{"prompt": "Say 3.", "chosen": %q, "rejected": %q}`
	u.write("config.toml", "name = 'harmed'\nmethod = 'dpo'\n"+commonConfig)
	u.write("train.jsonl", fmt.Sprintf(pair, "3", "No."))
	u.write("eval.jsonl", fmt.Sprintf(pair, "No.", "3"))
	ask[runJSON](u, 0, "train", "config.toml")
	base := u.generated("--model", tinyModel)
	require.NotEqual(t, base, u.generated("--adapter", "harmed"))
	assert.Equal(t, base, u.generated("--adapter", "harmed@best"))

	const says = "no trained step"
	for _, args := range [][]string{
		{"runs", "status", "harmed"}, {"runs", "download", "harmed@best", "-o", "copy"}, {"score", "--adapter", "harmed@best", "question.jsonl"},
		{"eval", "harmed@best"}, {"export", "harmed@best", "-o", "best"}, {"export", "harmed", "-o", "last"},
	} {
		stdout, stderr := u.hone(0, args...)
		assert.Contains(t, stdout+stderr, says, args)
	}
	assert.Contains(t, string(u.contents(filepath.Join(u.dir, "best", "README.md"))), says)
	assert.Equal(t, base, u.generated("--model", tinyModel, "--adapter", "./best"))

	u.withProject("sft")
	next := ask[runJSON](u, 0, "train", "config.toml", "--set=adapter=harmed@best", "--set=train.max_steps=1")
	assert.NotEqual(t, base, u.generated("--adapter", next.ID), "training can go on from it")

	reply := u.serve("127.0.0.1:0", "--device=cpu").complete(greedy("harmed@best"))
	assert.Equal(t, []string{"step-0", base.Text}, []string{weightsOf(reply), reply.Choices[0].Message.Content})
}
