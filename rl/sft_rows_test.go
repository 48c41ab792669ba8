package rl

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/job"
	"hone/internal/testkit/configtest"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

func TestOnlyAStoredRunMayLoseWhatARowSays(t *testing.T) {
	model := t.TempDir()
	require.NoError(t, os.CopyFS(model, os.DirFS(fixture.Path("qwen2", "model"))))
	require.NoError(t, os.WriteFile(filepath.Join(model, "chat_template.jinja"), []byte(
		"{% for m in messages if m.role != 'system' %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"), 0o600))
	const prompt = `[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Q"}]`
	for method, tables := range map[string][2]string{
		"sft":  {`"completion": "A"`, "format = 'auto'\n"},
		"dpo":  {`"chosen": "A", "rejected": "B"`, ""},
		"grpo": {`"answer": "A"`, "[[reward]]\nkind = 'match'\n"},
	} {
		c := configtest.Project(t, map[string]string{
			"config.toml": "method = '" + method + "'\n[data]\ntrain = 'rows.jsonl'\n" + tables[1],
			"rows.jsonl":  `{"prompt": ` + prompt + `, ` + tables[0] + `}`,
		}, "model="+model, "train.global_batch_size=1", "train.max_context_tokens=64")
		_, err := job.Prepare(t.Context(), c, job.Options{})
		require.ErrorContains(t, err, `rows.jsonl:1: the chat template leaves out the role "system" in message 1`, method)
		assert.True(t, usage.Is(err))

		c.Data.Legacy = true
		j, err := job.Prepare(t.Context(), c, job.Options{})
		require.NoError(t, err, method)
		j.Close()
	}
}
