package chat

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
	"github.com/stretchr/testify/require"
)

// FuzzCalls checks that a reply without a call stays as it is, and that each call that is read can be written and read again.
func FuzzCalls(f *testing.F) {
	f.Add("<think><tool_call></think>Text" + xmlCall("f", "n", "1", "s", "a\n</parameter>"))
	f.Add(`<tool_call>{"name":"f","arguments":"{\"a\":[1.0]}"}</tool_call> <tool_call>{"name":"g","parameters":null}</tool_call>`)
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) { // Decode gives no other
			return
		}
		var r Reply
		content := r.takeCalls(text, typedTools)
		if len(r.Message.ToolCalls) == 0 {
			require.Equal(t, text, content)
		}
		require.LessOrEqual(t, len(r.Message.ToolCalls)+len(r.Malformed), strings.Count(text, callOpen))
		for _, call := range r.Message.ToolCalls {
			require.NotEmpty(t, call.Function.Name)
			var fields map[string]json.RawMessage
			require.NoError(t, json.Unmarshal(call.Function.Arguments, &fields))
			require.NotNil(t, fields)
			written, err := inHermesForm([]Message{{Role: "assistant", ToolCalls: []ToolCall{call}}}, jinja.None())
			require.NoError(t, err)
			var again Reply
			require.Empty(t, again.takeCalls(written[0].Content, typedTools), again.Malformed)
			require.Len(t, again.Message.ToolCalls, 1)
			require.Equal(t, call.Function.Name, again.Message.ToolCalls[0].Function.Name)
		}
	})
}
