package export

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/rl"
)

func TestTheExportedFilesAloneGiveTheRunsPromptAndReply(t *testing.T) {
	s := trained(t, "qwen3_5", tool)
	rows := filepath.Join(t.TempDir(), "rows.jsonl")
	require.NoError(t, os.WriteFile(rows, []byte(`{"messages": [{"role": "user", "content": "Hi"}], "tools": [`+tool+`]}`), 0o600))
	ask := func(o rl.ModelOptions) (prompt []int32, reply rl.Generated) {
		o.Device, o.Precision = "cpu", "f32"
		require.NoError(t, rl.Score(t.Context(), o, rows, func(s rl.Scored) error { prompt = s.IDs; return nil }))
		require.NoError(t, rl.Generate(t.Context(), o, rl.GenerateOptions{MaxNewTokens: 12}, rows, func(g rl.Generated) error { reply = g; return nil }))
		return prompt, reply
	}
	wantPrompt, wantReply := ask(rl.ModelOptions{Model: s.modelDir, Adapter: "my run"})
	_, baseReply := ask(rl.ModelOptions{Model: s.modelDir})
	require.NotEqual(t, baseReply, wantReply)

	merged, err := s.Write(t.Context(), Options{Dir: t.TempDir(), Merged: true, Float32: true})
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(s.modelDir))
	prompt, reply := ask(rl.ModelOptions{Model: merged.Path})
	require.Equal(t, wantPrompt, prompt)
	require.Equal(t, wantReply, reply)
}
