package chat

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestToolsAreRefusedWhereTheirCallsCouldNotBeRead(t *testing.T) {
	c := Conversation{Messages: []Message{user("Count.")}, Tools: []json.RawMessage{probeTool("count")}}
	f := withTemplate(t, `{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}`+
		`{% for call in m.tool_calls or [] %}[CALL]{{ call.function.name }}{% endfor %}<|im_end|>{% endfor %}`+
		`{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}`)
	_, err := f.CheckedPrompt(c, false)
	require.ErrorContains(t, err, "a syntax that hone cannot read")
	eachToolFormat(t, func(t *testing.T, f *Format) {
		_, err := f.CheckedPrompt(c, false)
		require.NoError(t, err)
	})
}
