package honetest

import (
	"fmt"
	"strings"

	"hone/internal/testkit/fixture"
)

var (
	// TinyModel is the folder of the model that a project trains.
	TinyModel = fixture.Path("qwen3_5", "model")

	// CommonConfig is what the Configs share. It ends inside [train].
	CommonConfig = fmt.Sprintf(`model = %q
device = "cpu"
[data]
train = "train.jsonl"
eval = "eval.jsonl"
[train]
max_steps = 4
global_batch_size = 2
lora_rank = 4
learning_rate = 1e-2
save_interval = 3
eval_interval = 2
`, TinyModel)

	// Configs holds a project's config.toml for each method.
	Configs = map[string]string{
		"sft": "method = 'sft'\n" + CommonConfig,
		"grpo": "method = 'grpo'\n" + CommonConfig + `group_size = 3
max_new_tokens = 5
kl_coef = 0.1
[eval]
samples = 2
[[reward]]
name = "vowel"
kind = "regex"
pattern = '[aeiou]'
[[reward]]
name = "short"
kind = "length"
max_chars = 40
weight = 0.5
`,
	}
	// RowFormats holds for each method the format of a row, which takes a number.
	RowFormats = map[string]string{
		"sft":  `{"messages": [{"role": "user", "content": "Say %d."}, {"role": "assistant", "content": "%[1]d"}]}` + "\n",
		"grpo": `{"prompt": "Say %d.\u001b[2J", "answer": %[1]d}` + "\n",
	}
)

// WithProject gives the user config.toml and its data. An epoch ends in the middle of step 3.
func (u User) WithProject(method string) User {
	u.Write("config.toml", Configs[method])
	var rows []string
	for i := range 7 {
		rows = append(rows, fmt.Sprintf(RowFormats[method], i))
	}
	u.Write("train.jsonl", strings.Join(rows[:5], ""))
	u.Write("eval.jsonl", strings.Join(rows[5:], ""))
	return u
}

// Question is what a test asks a model.
const Question = "Say 3."

// Generated returns what `hone generate` replies to the Question, greedily unless args say otherwise.
func (u User) Generated(args ...string) Generated {
	u.Write("question.jsonl", fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}]}`, Question))
	return Ask[Generated](u, 0, append([]string{"generate", "--temperature=0", "--max-new-tokens=12", "question.jsonl"}, args...)...)
}
