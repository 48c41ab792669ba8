package cli

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"hone/internal/testkit/honetest"
)

// The oracle is the base model: each way to use @best must give its replies, and not those of a harmful step.
func TestBestIsTheStartWhereTrainingHarms(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t)
	const pair = `{"prompt": "Say 3.", "chosen": %q, "rejected": %q}`
	u.Write("config.toml", "name = 'harmed'\nmethod = 'dpo'\n"+honetest.CommonConfig)
	u.Write("train.jsonl", fmt.Sprintf(pair, "3", "No."))
	u.Write("eval.jsonl", fmt.Sprintf(pair, "No.", "3"))
	honetest.Ask[honetest.Run](u, 0, "train", "config.toml")
	base := u.Generated("--model", honetest.TinyModel)
	require.NotEqual(t, base, u.Generated("--adapter", "harmed"))
	assert.Equal(t, base, u.Generated("--adapter", "harmed@best"))

	const says = "no trained step"
	for _, args := range [][]string{
		{"runs", "status", "harmed"}, {"runs", "download", "harmed@best", "-o", "copy"}, {"score", "--adapter", "harmed@best", "question.jsonl"},
		{"eval", "harmed@best"}, {"export", "harmed@best", "-o", "best"}, {"export", "harmed", "-o", "last"},
	} {
		stdout, stderr := u.Hone(0, args...)
		assert.Contains(t, stdout+stderr, says, args)
	}
	assert.Contains(t, string(contents(u, filepath.Join(u.Dir, "best", "README.md"))), says)
	assert.Equal(t, base, u.Generated("--model", honetest.TinyModel, "--adapter", "./best"))

	u.WithProject("sft")
	next := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=adapter=harmed@best", "--set=train.max_steps=1")
	assert.NotEqual(t, base, u.Generated("--adapter", next.ID), "training can go on from it")

	reply := u.Serve("127.0.0.1:0", "--device=cpu").Call(200, "POST", "/v1/chat/completions", asking("harmed@best"))
	assert.Equal(t, []string{"step-0", base.Text}, []string{gjson.Get(reply, "system_fingerprint").Str, gjson.Get(reply, "choices.0.message.content").Str})
}
