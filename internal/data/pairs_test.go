package data

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/model/chat"
)

func pairsOf(t *testing.T, name, text string) ([]Pair, error) {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return ReadPairs(path, PairOptions{})
}

const (
	askHi  = `{"role": "user", "content": "Hi"}`
	sayYes = `{"role": "assistant", "content": "Yes"}`
	sayNo  = `{"role": "assistant", "content": "No"}`
)

func TestEveryLayoutGivesTheSamePair(t *testing.T) {
	for name, text := range map[string]string{
		"text.jsonl":     `{"prompt": "Hi", "chosen": "Yes", "rejected": "No"}`,
		"merged.jsonl":   `{"prompt": null, "question": "Hi", "chosen": null, "preferred_output": "Yes", "rejected": "No"}`,
		"explicit.jsonl": `{"prompt": [` + askHi + `], "chosen": [` + sayYes + `], "rejected": [` + sayNo + `]}`,
		"implicit.jsonl": `{"chosen": [` + askHi + `,` + sayYes + `], "rejected": [` + askHi + `,` + sayNo + `]}`,
		"repeated.jsonl": `{"prompt": "Hi", "chosen": [` + askHi + `,` + sayYes + `], "rejected": [` + askHi + `,` + sayNo + `]}`,
		"openai.jsonl": `{"input": {"messages": [` + askHi + `], "tools": [], "parallel_tool_calls": true}, ` +
			`"preferred_output": [` + sayYes + `], "non_preferred_output": [` + sayNo + `]}`,
		"table.csv": "\ufeffPrompt,Chosen,Rejected\r\nHi,Yes,No\r\n",
	} {
		pairs, err := pairsOf(t, name, text)
		require.NoError(t, err, name)
		require.Equal(t, []chat.Message{{Role: "user", Content: "Hi"}, {Role: "assistant", Content: "Yes"}}, pairs[0].Chosen.Messages, name)
		require.Equal(t, []chat.Message{{Role: "user", Content: "Hi"}, {Role: "assistant", Content: "No"}}, pairs[0].Rejected.Messages, name)
	}
}

func TestSharedAssistantTurnsAreOnlyContext(t *testing.T) {
	shared := askHi + "," + sayYes + "," + askHi + ","
	pairs, err := pairsOf(t, "pairs.jsonl", `{"chosen": [`+shared+sayYes+`], "rejected": [`+shared+sayNo+`]}`)
	require.NoError(t, err)
	for _, side := range []chat.Conversation{pairs[0].Chosen, pairs[0].Rejected} {
		require.Equal(t, new(0), side.Messages[1].Weight)
		require.Nil(t, side.Messages[3].Weight)
	}
}

func TestABadPairIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		`{"prompt": "Hi", "chosen": "Yes"}`:                                                              `no "chosen" and "rejected"`,
		`{"chosen": "Yes", "rejected": "No"}`:                                                            `no "prompt"`,
		`{"prompt": "Hi", "chosen": [], "rejected": "No"}`:                                               "chosen is empty",
		`{"prompt": "Hi", "chosen": "Yes", "rejected": null}`:                                            `"rejected" is empty`,
		`{"prompt": [], "chosen": "Yes", "rejected": "No"}`:                                              "prompt is empty",
		`{"input": {}, "chosen": "Yes", "rejected": "No"}`:                                               "input.messages is missing",
		`{"chosen": [` + askHi + `], "rejected": [` + askHi + `]}`:                                       "part at message 1",
		`{"prompt": "Hi", "chosen": "Yes", "rejected": "No", "image": "a.png"}`:                          "cannot be trained on",
		`{"prompt": [` + askHi + `,` + sayNo + `], "chosen": "Yes", "rejected": "No"}`:                   "ends with an assistant turn",
		`{"chosen": [` + askHi + `,` + sayYes + `], "rejected": [{"role": "user", "content": "Other"}]}`: "give them the same prompt",
	} {
		_, err := pairsOf(t, "pairs.jsonl", text)
		require.ErrorContains(t, err, "pairs.jsonl:1: ", text)
		require.ErrorContains(t, err, want, text)
	}
}
