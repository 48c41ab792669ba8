package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/safetensors"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
	"hone/model/tokenizer"
)

func copyIn(u honetest.User, from, name string) string {
	dir := filepath.Join(u.Dir, name)
	require.NoError(u, os.CopyFS(dir, os.DirFS(from)))
	return dir
}

// chatted is what `hone chat` replies to the question.
func chatted(u honetest.User, args ...string) string {
	cmd := u.Command(append([]string{"chat", "--json", "--temperature=0", "--max-new-tokens=12"}, args...)...)
	cmd.Stdin = strings.NewReader(honetest.Question + "\n")
	out, err := cmd.Output()
	require.NoError(u, err)
	return strings.TrimSpace(honetest.Decode[struct{ Content string }](u, string(out)).Content)
}

func TestSamplingFollowsTheRunsThinkingMode(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	copyIn(u, honetest.TinyModel, "model")
	u.Write("model/chat_template.jinja", `{% if enable_thinking and add_generation_prompt %}Think. {% endif %}`+string(contents(u, filepath.Join(honetest.TinyModel, "chat_template.jinja"))))
	run := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=model=model", "--set=thinking=true", "--set=train.max_steps=1")
	on, off := u.Generated("--adapter", run.ID, "--thinking"), u.Generated("--adapter", run.ID, "--thinking=false")
	require.NotEqual(t, on, off)
	u.Hone(0, "export", run.ID, "-o", "out")
	for _, adapter := range []string{run.ID + "@1", run.Adapter, "out"} {
		assert.Equal(t, on, u.Generated("--model", "model", "--adapter", adapter), adapter)
	}
	assert.Equal(t, strings.TrimSpace(on.Text), chatted(u, "--model", "model", "--adapter", run.ID))
}

func TestATemplateBesideAnAdapterIsUsedWhereverItGoes(t *testing.T) {
	fixture.Slow(t)
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	copyIn(u, fixture.Path("qwen3_5", "adapter"), "theirs")
	u.Write("theirs/chat_template.jinja", `{% for m in messages %}{{ m.role }}: {{ m.content }}{% if m.role == "assistant" %}{{ eos_token }}{% endif %}`+
		`{{ "\n" }}{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}`)
	u.Write("row.jsonl", `{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]}`)
	u.Write("text.jsonl", `{"text": "user: `+honetest.Question+`\nassistant: "}`)
	words, err := tokenizer.Load(honetest.TinyModel)
	require.NoError(t, err)

	run := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set=adapter=theirs", "--set=train.lora_rank=8", "--set=train.max_steps=1")
	u.Hone(0, "runs", "download", run.ID, "-o", "downloaded")
	for _, adapter := range []string{"theirs", run.ID, "downloaded"} {
		model := []string{"--model", honetest.TinyModel, "--adapter", adapter}
		scored := honetest.Ask[struct{ IDs []int32 }](u, 0, append([]string{"score", "row.jsonl"}, model...)...)
		assert.Equal(t, "user: Hi\nassistant: Hello.\n", words.Decode(scored.IDs), adapter)
		want := honetest.Ask[honetest.Generated](u, 0, append([]string{"generate", "--temperature=0", "--max-new-tokens=12", "text.jsonl"}, model...)...)
		assert.Equal(t, want, u.Generated(model...), adapter)
		assert.Equal(t, strings.TrimSpace(want.Text), chatted(u, model...), adapter)
	}

	trained := honetest.Ask[honetest.Scalars](u, 0, "runs", "scalars", run.ID, "--mode=eval")["eval/loss"]
	evaluated := honetest.Ask[struct{ Models []struct{ Loss float64 } }](u, 0, "eval", run.ID).Models
	assert.InDelta(t, *trained[len(trained)-1].Value, evaluated[len(evaluated)-1].Loss, 1e-4)
	fails(u, 2, []string{"eval", run.ID, "--adapter", fixture.Path("qwen3_5", "adapter")}, "different chat templates")
}

func TestAModelThatCannotLearnToStopIsRefused(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	const endOfTurn = 842
	path := filepath.Join(copyIn(u, fixture.Path("qwen2", "model"), "base"), "model.safetensors")
	tensors, metadata, err := safetensors.ReadFloats(path)
	require.NoError(t, err)
	head := tensors["model.embed_tokens.weight"]
	width := head.Shape[1]
	// As in a base model, the unseen tokens' rows differ only by a trace.
	for i := (endOfTurn + 1) * width; i < len(head.Data); i++ {
		head.Data[i] = head.Data[endOfTurn*width+i%width] + float32(i%3)*1e-3
	}
	require.NoError(t, safetensors.WriteFloats(path, tensors, metadata))

	fails(u, 2, []string{"train", "config.toml", "--set=model=base"}, "cannot tell <|im_end|>", "from 53 other tokens", "ends a reply with <|endoftext|>")
	u.Hone(2, "validate", "config.toml", "--set=model=base")
	// GRPO trains whichever stop token the model samples.
	u.WithProject("grpo").Hone(0, "train", "config.toml", "--set=model=base", "--set=train.max_steps=1")
}

func TestForceKeepsFilesThatHoneDidNotWrite(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("sft")
	mine := map[string]string{}
	u.Write("manifest.json", `{"name": "my web app"}`)
	for _, name := range []string{"train.jsonl", "eval.jsonl", "manifest.json"} {
		mine[name+".old"] = string(contents(u, filepath.Join(u.Dir, name)))
	}
	for range 2 {
		u.Hone(0, "data", "split", "train.jsonl", "-o", ".", "--force", "--eval-fraction=0")
	}
	mine["config.toml.old"], mine["train.jsonl.old2"] = honetest.Configs["sft"], string(contents(u, filepath.Join(u.Dir, "train.jsonl")))
	for range 2 {
		u.Hone(0, "init", "--force")
	}
	kept, err := filepath.Glob(filepath.Join(u.Dir, "*.old*"))
	require.NoError(t, err)
	require.Len(t, kept, len(mine))
	for _, path := range kept {
		assert.Equal(t, mine[filepath.Base(path)], string(contents(u, path)), path)
	}
}
