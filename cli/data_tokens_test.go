package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

func TestShowReadsEachKindOfRow(t *testing.T) {
	t.Parallel()
	u, model := honetest.Self(t), fixture.Path("qwen3_5", "model")
	const prompt = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"
	for row, want := range map[string]string{
		`{"prompt": "Q", "chosen": "A", "rejected": "B"}`: "=== line 1, sequence 1 of 2, chosen\n" + prompt + "⟦A<|im_end|>⟧\n\n" +
			"=== line 1, sequence 2 of 2, rejected\n" + prompt + "⟦B<|im_end|>⟧\n\n",
		`{"prompt": "Q", "answer": 4}`: "=== line 1, a GRPO prompt\n" + prompt + "\n",
		`{"prompt": "Q", "completion": "<|im_end|> ends it.<|im_end|>"}`: "=== line 1, sequence 1 of 1\n" + prompt + "⟦⟪<|im_end|>⟫ ends it.<|im_end|>⟧\n\n" +
			"=== between ⟪ and ⟫ is ordinary text that spells a special token\n",
	} {
		u.Write("rows.jsonl", row)
		stdout, _ := u.Hone(0, "data", "show", "--model", model, "rows.jsonl")
		assert.Equal(t, want, stdout)
	}

	u.Write("rows.jsonl", `{"question": "Q", "answer": "A"}`)
	assert.Equal(t, "sft", honetest.Ask[shownRow](u, 0, "data", "show", "--model", model, "rows.jsonl").Method)
	stats := honetest.Ask[tokenStats](u, 0, "data", "stats", "--model", model, "--method", "grpo", "--prompt", "question", "rows.jsonl")
	assert.Equal(t, []int{1, 0}, []int{stats.Sequences, stats.TrainedTokens})
}
