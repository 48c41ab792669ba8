package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

func TestBenchSavesAModelThatOtherCommandsLoad(t *testing.T) {
	u, dir := honetest.Self(t), t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	const sizes = `{"model_type": "llama", "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, `
	shape, model := write("shape.json", sizes+`"vocab_size": 300}`), filepath.Join(dir, "new", "model")
	require.Equal(t, model, honetest.Ask[struct{ Path string }](u, 0, "bench", "--shape", shape, "--save", model).Path)

	rows := write("rows.jsonl", `{"messages": [{"role": "user", "content": "-aaaa-aaba é"}, {"role": "assistant", "content": "-aaab"}]}`)
	scored := honetest.Ask[struct{ IDs, Mask []int }](u, 0, "score", "--model", model, rows)
	require.Equal(t, []int{258, 284, ' ', 0xc3, 0xa9, 256, 259, 257}, scored.IDs)
	require.Equal(t, []int{0, 0, 0, 0, 0, 1, 1}, scored.Mask)

	_, stderr := u.Hone(2, "bench", "--shape", shape, "--save", model)
	require.Contains(t, stderr, "exists")
	require.FileExists(t, filepath.Join(model, "model.safetensors"))

	failed := filepath.Join(dir, "failed")
	_, stderr = u.Hone(2, "bench", "--shape", write("small.json", sizes+`"vocab_size": 100}`), "--save", failed)
	require.Contains(t, stderr, "vocab_size is 100")
	require.NoDirExists(t, failed)

	stdout, _ := u.Hone(0, "bench", "--device", "cpu", "--shape", shape, "--work", "sft", "--tokens", "4", "--no-profile", "--matmul-peak", "1", "--bandwidth", "1")
	require.Contains(t, stdout, "3 steps timed.\n")
	require.NotContains(t, stdout, "AdamW")
}
