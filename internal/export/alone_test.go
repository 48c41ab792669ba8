package export

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/infer"
)

func TestTheExportedFilesAloneGiveTheRunsPromptAndReply(t *testing.T) {
	s := trained(t, "qwen3_5", tool)
	rows := filepath.Join(t.TempDir(), "rows.jsonl")
	require.NoError(t, os.WriteFile(rows, []byte(`{"messages": [{"role": "user", "content": "Hi"}], "tools": [`+tool+`]}`), 0o600))
	ask := func(o infer.Options) (prompt []int32, reply infer.Generated) {
		o.Device, o.Precision = "cpu", "f32"
		require.NoError(t, infer.Score(t.Context(), o, rows, func(s infer.Scored) error { prompt = s.IDs; return nil }))
		require.NoError(t, infer.Generate(t.Context(), o, infer.GenerateOptions{MaxNewTokens: 12}, rows, func(g infer.Generated) error { reply = g; return nil }))
		return prompt, reply
	}
	wantPrompt, wantReply := ask(infer.Options{Model: s.modelDir, Adapter: "my run"})
	_, baseReply := ask(infer.Options{Model: s.modelDir})
	require.NotEqual(t, baseReply, wantReply)

	merged, err := s.Write(t.Context(), Options{Dir: t.TempDir(), Merged: true, Float32: true})
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(s.modelDir))
	prompt, reply := ask(infer.Options{Model: merged.Path})
	require.Equal(t, wantPrompt, prompt)
	require.Equal(t, wantReply, reply)
}
