package traces

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"hone/internal/data"
	"hone/internal/datagen/pipeline"
	"hone/internal/usage"
	"hone/model/chat"
)

// FuzzCall checks that a call which is read ends in a reply, answers every earlier tool call in order, and stays JSON under redaction.
func FuzzCall(f *testing.F) {
	f.Add(`{"system":"s","tools":[{"name":"f","input_schema":{"password":4111111111111111}}],"messages":[{"role":"user","content":"a@b.com"},
		{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{"phone":"+4915112345678"}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"r"}]}]}`, `{"choices":[{"message":{"content":"a"}}]}`)
	f.Add(`[[{"lc":1,"id":["HumanMessage"],"kwargs":{"content":"u"}}]]`, `{"output":[{"type":"function_call","name":"f","arguments":"{\"token\":\"x1\"}"}]}`)
	f.Fuzz(func(t *testing.T, input, output string) {
		if !utf8.ValidString(input+output) || !isJSON(input) || !isJSON(output) {
			return
		}
		c, err := readCall(gjson.Parse(input), gjson.Parse(output), gjson.Result{})
		if err != nil {
			return
		}
		require.Equal(t, "assistant", c.Messages[len(c.Messages)-1].Role)
		var waiting []chat.ToolCall
		for _, m := range c.Messages {
			if m.Role == "tool" {
				require.NotEmpty(t, waiting)
				require.Equal(t, waiting[0].ID, m.ToolCallID)
				waiting = waiting[1:]
			} else {
				require.Empty(t, waiting)
				waiting = m.ToolCalls
			}
		}
		new(run).redact(&conversation{Conversation: c})
		require.True(t, json.Valid(pipeline.Marshal(c)))
	})
}

// FuzzExport checks that any export gives rows that train, or else an error that is the user's to mend.
func FuzzExport(f *testing.F) {
	names := []string{"braintrust", "langfuse", "langsmith"}
	for i, name := range names {
		paths, err := filepath.Glob("testdata/" + name + "*")
		require.NoError(f, err)
		require.NotEmpty(f, paths)
		text, err := os.ReadFile(paths[0])
		require.NoError(f, err)
		f.Add(string(text), uint8(4*i))
	}
	f.Fuzz(func(t *testing.T, text string, choice uint8) {
		path, o := filepath.Join(t.TempDir(), "export.jsonl"), options(t, names[choice/3%3], []string{"sft", "grpo", "dpo"}[choice%3])
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := Run(t.Context(), path, o)
		switch train := filepath.Join(o.Dir, "train.jsonl"); {
		case err != nil:
			require.True(t, usage.Is(err), err)
			return
		case o.As == "sft":
			_, err = data.ReadSFT(train, data.SFTOptions{})
		case o.As == "grpo":
			_, err = data.ReadExamples(train, data.PromptOptions{})
		default:
			_, err = data.ReadPairs(train, data.PairOptions{})
		}
		require.NoError(t, err)
	})
}

func TestAnOutsizeCallIsUnreadable(t *testing.T) {
	const user = `{"role":"user","content":"u"}`
	deep := string(pipeline.Marshal(`{"a":` + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000) + "}"))
	var tools []string
	for i := range maxTools + 1 {
		tools = append(tools, `{"name":"`+strings.Repeat("f", i+1)+`"}`)
	}
	for input, want := range map[string]string{
		`[` + user + `,{"role":"assistant","tool_calls":[{"name":"f","arguments":` + deep + `}]}]`: "not a JSON object",
		"[" + strings.Join(slices.Repeat([]string{user}, maxMessages), ",") + "]":                  "more than 4096 messages",
		`{"input":"u","tools":[` + strings.Join(tools, ",") + "]}":                                 "more than 512 tools",
	} {
		_, err := readCall(gjson.Parse(input), gjson.Parse(`"a"`), gjson.Result{})
		assert.ErrorContains(t, err, want)
	}
}
