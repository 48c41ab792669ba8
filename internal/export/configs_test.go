package export

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/safetensors"
	"hone/internal/testkit/fixture"
	"hone/model/chat"
	"hone/model/weights"
)

func copyOfAdapter(t *testing.T, family string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fixture.Path(family, "adapter"))))
	return dir
}

func TestAStartingAdaptersTemplateReachesEveryExport(t *testing.T) {
	const template = `{% for m in messages %}{{ m.role }}: {{ m.content }}{% if m.role == "assistant" %}{{ eos_token }}{% endif %}{{ "\n" }}{% endfor %}` +
		`{% if add_generation_prompt %}assistant: {% endif %}`
	start := copyOfAdapter(t, "qwen3")
	require.NoError(t, writeFiles(start, map[string]string{"chat_template.json": indented(map[string]string{"chat_template": template})}))
	s := trainedFrom(t, "qwen3", start, "")
	require.NoError(t, os.RemoveAll(start))

	adapter, err := s.Write(t.Context(), Options{Dir: t.TempDir()})
	require.NoError(t, err)
	require.Equal(t, template, read(t, adapter.Path, templateFile))
	require.Contains(t, adapter.Commands["vllm"], "--chat-template chat_template.jinja")
	require.Contains(t, adapter.Commands["llama.cpp"], "--chat-template-file chat_template.jinja")

	merged, err := s.Write(t.Context(), Options{Dir: t.TempDir(), Merged: true})
	require.NoError(t, err)
	require.NotContains(t, read(t, merged.Path, "tokenizer_config.json"), "chat_template", "llama.cpp's converter would prefer it")
	format, err := chat.Load(merged.Path)
	require.NoError(t, err)
	prompt, err := format.Prompt(chat.Conversation{Messages: []chat.Message{{Role: "user", Content: "Hi"}}}, false)
	require.NoError(t, err)
	require.Equal(t, "user: Hi\nassistant: ", format.Tokenizer().Decode(prompt))
}

func TestAStartingAdaptersVisionPartReachesEveryExport(t *testing.T) {
	const module = "model.visual.merger.linear_fc1"
	matrix := func(dir string) (values []float32, shape []int) {
		c, err := weights.Open(dir)
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Close()) }()
		path, name, found := c.Stored(strings.TrimPrefix(module, "model.") + ".weight")
		require.True(t, found)
		tensors, _, err := safetensors.ReadFloats(path)
		require.NoError(t, err)
		return tensors[name].Data, tensors[name].Shape
	}
	want, shape := matrix(fixture.Path("qwen3_5", "model"))
	start := copyOfAdapter(t, "qwen3_5")
	path := filepath.Join(start, "adapter_model.safetensors")
	tensors, _, err := safetensors.ReadFloats(path)
	require.NoError(t, err)
	a := safetensors.Floats{Shape: []int{8, shape[1]}, Data: slices.Repeat([]float32{0.25}, 8*shape[1])}
	b := safetensors.Floats{Shape: []int{shape[0], 8}, Data: slices.Repeat([]float32{0.5}, shape[0]*8)}
	tensors["base_model.model."+module+".lora_A.weight"], tensors["base_model.model."+module+".lora_B.weight"] = a, b
	require.NoError(t, safetensors.WriteFloats(path, tensors, nil))
	s := trainedFrom(t, "qwen3_5", start, "")

	adapter, err := s.Write(t.Context(), Options{Dir: t.TempDir()})
	require.NoError(t, err)
	saved, _, err := safetensors.ReadFloats(filepath.Join(adapter.Path, "adapter_model.safetensors"))
	require.NoError(t, err)
	require.Equal(t, a, saved["base_model.model."+module+".lora_A.weight"])
	require.Equal(t, b, saved["base_model.model."+module+".lora_B.weight"])
	require.Contains(t, read(t, adapter.Path, "adapter_config.json"), `|model\\.visual\\.merger\\.linear_fc1|`)

	merged, err := s.Write(t.Context(), Options{Dir: t.TempDir(), Merged: true, Float32: true})
	require.NoError(t, err)
	for i := range want {
		want[i] += 16 / 8 * (8 * 0.25 * 0.5) // alpha over rank, times B A
	}
	got, _ := matrix(merged.Path)
	require.Equal(t, want, got)
}

func TestAnExportsTemplateWritesToolsAsTrainingDid(t *testing.T) {
	s := trained(t, "llama", tool)
	require.True(t, s.format.IgnoresTools())
	r, err := s.Write(t.Context(), Options{Dir: t.TempDir()})
	require.NoError(t, err)
	require.Contains(t, r.Commands["vllm"], "--chat-template chat_template.jinja")
	served, err := chat.LoadAdapted(s.modelDir, r.Path)
	require.NoError(t, err)
	require.False(t, served.IgnoresTools())

	var c chat.Conversation
	require.NoError(t, json.Unmarshal([]byte(`{"tools": [`+tool+`, `+tool+`], "messages": [
		{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."},
		{"role": "assistant", "content": "Adding.", "tool_calls": [
			{"function": {"name": "add", "arguments": {"b": 1.0, "a": ["é", null]}}}, {"function": {"name": "add", "arguments": {}}}]},
		{"role": "tool", "content": "1"}, {"role": "tool", "content": "2"},
		{"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {}}}]}, {"role": "tool", "content": "3"}]}`), &c))
	for _, c := range []chat.Conversation{c, {Messages: c.Messages[1:], Tools: c.Tools}, {Messages: c.Messages[1:2]}} {
		want, err := s.format.Prompt(c, false)
		require.NoError(t, err)
		got, err := served.Prompt(c, false)
		require.NoError(t, err)
		require.Equal(t, want, got, served.Tokenizer().Decode(got))
	}
}
