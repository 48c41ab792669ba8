package data

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

func TestGSM8KReadsAsEncodingJSONDoes(t *testing.T) {
	for name, count := range map[string]int{"train.jsonl": 7473, "test.jsonl": 1019} {
		path := fixture.Shared(t, "data", "gsm8k", name)
		examples, err := ReadExamples(path, PromptOptions{Prompt: "question"})
		require.NoError(t, err)
		require.Len(t, examples, count)
		rows, err := ReadSFT(path, auto)
		require.NoError(t, err)
		raw, err := os.ReadFile(path)
		require.NoError(t, err)
		dec := json.NewDecoder(bytes.NewReader(raw))
		for i, e := range examples {
			var want struct{ Question, Answer string }
			require.NoError(t, dec.Decode(&want))
			require.Equal(t, i+1, e.Line)
			require.Equal(t, want.Question, e.Messages[0].Content)
			require.Equal(t, want.Answer, e.Answer)
			require.Equal(t, want.Answer, rows[i].Messages[1].Content)
		}
	}
}

func TestBanking77ReadsAsEncodingCSVDoes(t *testing.T) {
	for name, count := range map[string]int{"train.csv": 10003, "test.csv": 2680} {
		path := fixture.Shared(t, "data", "banking77", name)
		rows, err := ReadSFT(path, SFTOptions{Format: "auto", Prompt: "text", Answer: "category"})
		require.NoError(t, err)
		require.Len(t, rows, count)
		raw, err := os.ReadFile(path)
		require.NoError(t, err)
		want, err := csv.NewReader(bytes.NewReader(raw)).ReadAll()
		require.NoError(t, err)
		for i, r := range rows {
			require.Equal(t, strings.TrimSpace(want[i+1][0]), strings.TrimSpace(r.Messages[0].Content))
			require.Equal(t, want[i+1][1], r.Messages[1].Content)
		}
	}
}

func TestOpenAICookbookFiles(t *testing.T) {
	toy, err := ReadSFT(fixture.Shared(t, "data", "openai-cookbook", "toy_chat_fine_tuning.jsonl"), SFTOptions{})
	require.NoError(t, err)
	require.Len(t, toy, 5)

	path := fixture.Shared(t, "data", "openai-cookbook", "drone_training.jsonl")
	_, err = ReadSFT(path, SFTOptions{})
	require.ErrorContains(t, err, `use the format "auto"`)
	drone, err := ReadSFT(path, auto)
	require.NoError(t, err)
	require.Len(t, drone, 16)
	require.Len(t, drone[0].Tools, 16)
	require.Equal(t, "takeoff_drone", drone[0].Messages[2].ToolCalls[0].Function.Name)
}
