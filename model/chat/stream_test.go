package chat

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// streamed adds up a stream, and also returns what had come before its last token.
func streamed(t *testing.T, f *Format, prompt, ids []int32, tools []json.RawMessage, stops ...string) (whole, early Message) {
	s := f.NewStream(prompt, tools, stops)
	for i, id := range ids {
		early = whole
		gained, stopped := s.Add(id, i == len(ids)-1)
		require.True(t, utf8.ValidString(gained.Content) && utf8.ValidString(gained.Reasoning))
		whole = Message{Content: whole.Content + gained.Content, Reasoning: whole.Reasoning + gained.Reasoning, ToolCalls: slices.Concat(whole.ToolCalls, gained.ToolCalls)}
		if stopped {
			break
		}
	}
	return whole, early
}

// spelled gives each character its own tokens, so that every tag is cut at every place.
func spelled(f *Format, text string) (ids []int32) {
	for _, r := range text {
		ids = append(ids, f.tokenizer.EncodePlain(string(r))...)
	}
	return ids
}

func TestAStreamPartsATurnAsSoonAsItCan(t *testing.T) {
	const call = `<tool_call>{"name": "f", "arguments": {"count": 1}}</tool_call>`
	f := reasoningFormat(t)
	for _, c := range []struct {
		prompt, text, stop string
		thought, content   string
		calls              int
	}{
		{text: " é 東 a", content: " é 東 a"},
		{text: "\n<think>\nhm, <b>\n</think>\n\nyes", thought: "hm, <b>", content: "yes"},
		{prompt: "<think>\n", text: "a\n\nb</think> c </think>", thought: "a\n\nb", content: "c </think>"},
		{text: "<think>\n\n</think>\n\nyes", content: "yes"},
		{text: "<think>cut </thi", thought: "cut </thi"},
		{text: "<thin", content: "<thin"},
		{text: "a <think>b", content: "a <think>b"},
		{text: "<think>" + call + "</think>See.\n" + call + "\n" + call, thought: call, content: "See.", calls: 2},
		{text: "a " + call + " b", content: "a b", calls: 1},
		{text: "a <tool_call>{</tool_call>", content: "a <tool_call>{</tool_call>"},
		{text: "one ENTER, END two", stop: "END", content: "one ENTER, "},
		{text: "aaab!", stop: "aab", content: "a"},
		{text: "the EN", stop: "END", content: "the EN"},
	} {
		for _, ids := range [][]int32{spelled(f, c.text), f.tokenizer.Encode(c.text)} {
			ids = append(ids, f.stopIDs[0])
			got, early := streamed(t, f, f.tokenizer.Encode("x\n"+c.prompt), ids, typedTools, strings.Fields(c.stop)...)
			require.Equal(t, []any{c.thought, c.content, c.calls}, []any{got.Reasoning, got.Content, len(got.ToolCalls)}, c.text)
			if strings.HasSuffix(c.text, "yes") {
				require.Equal(t, got, early, "nothing waits for the end")
			}
		}
	}
}

func TestAStreamAgreesWithTheParserOfWholeTurns(t *testing.T) {
	eachToolFormat(t, func(t *testing.T, f *Format) {
		c := talk(user("Go."), calling("f", `{"text": "é <", "count": 3}`))
		c.Tools = typedTools
		ids := written(t, f, c)
		got, early := streamed(t, f, nil, ids, typedTools)
		require.Len(t, got.ToolCalls, 1)
		require.Equal(t, f.ParseReply(nil, ids, typedTools).Message.ToolCalls, got.ToolCalls)
		require.Empty(t, got.Content+early.Content)

		random := rand.New(rand.NewPCG(3, 4))
		for range 50 { // these are mostly not whole characters
			ids := f.tokenizer.Encode("a")
			for range 20 {
				ids = append(ids, random.Int32N(256))
			}
			got, _ := streamed(t, f, nil, ids, typedTools)
			require.Equal(t, f.ParseReply(nil, ids, typedTools).Message.Content, got.Content)
		}
	})
}
