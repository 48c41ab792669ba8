package chat

import (
	"encoding/json"
	"strings"
	"testing"

	"hone/model/token"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

func trained(s token.Sequence) (ids []int32) {
	for i, id := range s.IDs {
		if s.Trained[i] {
			ids = append(ids, id)
		}
	}
	return ids
}

// spell writes sequences with ^ and $ for the start and end of a turn, and brackets around what is trained.
func spell(f *Format, sequences []token.Sequence) (texts []string) {
	for _, s := range sequences {
		var text strings.Builder
		for i, id := range s.IDs {
			if s.Trained[i] && !s.Trained[i-1] {
				text.WriteString("[")
			}
			text.WriteString(f.tokenizer.Decode([]int32{id}) + map[int32]string{imStart: "^", imEnd: "$", endOfText: "#"}[id])
			if s.Trained[i] && (i+1 == len(s.IDs) || !s.Trained[i+1]) {
				text.WriteString("]")
			}
		}
		texts = append(texts, strings.ReplaceAll(text.String(), "\n", " "))
	}
	return texts
}

func TestSequences(t *testing.T) {
	plain, reasoning := withTemplate(t, chatML), reasoningFormat(t)
	closesLast := withTemplate(t, strings.Replace(chatML, "{% endif %}", "{% else %}<|endoftext|>{% endif %}", 1))
	countsTurns := withTemplate(t, "{{ messages | length }}"+chatML)
	context := Message{Role: "assistant", Content: "A", Weight: new(0)}
	for _, c := range []struct {
		name   string
		format *Format
		c      Conversation
		want   []string
	}{
		{"turns merge", plain, talk(user("Q"), assistant("A"), user("R"), assistant("B")),
			[]string{"^user Q$ ^assistant [A$] ^user R$ ^assistant [B$] "}},
		{"weight 0", plain, talk(user("Q"), context, user("R"), assistant(""), user("S"), context),
			[]string{"^user Q$ ^assistant A$ ^user R$ ^assistant [$] ^user S$ ^assistant A$ "}},
		{"nothing to train", plain, talk(user("Q"), context), []string{"^user Q$ ^assistant A$ "}},
		{"a merge across the prompt's end", plain, talk(user("Q"), assistant("\nA"), user("R"), assistant("B")),
			[]string{"^user Q$ ^assistant [ A$]", "^user Q$ ^assistant  A$ ^user R$ ^assistant [B$] "}},
		{"text after the last turn", closesLast, talk(user("Q"), assistant("A"), user("R"), assistant("B")),
			[]string{"^user Q$ ^assistant [A$] ^user R$ ^assistant [B$] #"}},
		{"a turn changes the text before it", countsTurns, talk(user("Q"), assistant("A")),
			[]string{"1^user Q$ ^assistant [A$]"}},
		{"history rewritten", reasoning, talk(user("Q"), assistant("<think>T</think>A"), user("R"), assistant("B")),
			[]string{"^user Q$ ^assistant <think> [T</think>A$]", "^user Q$ ^assistant A$ ^user R$ ^assistant <think> </think>[B$] "}},
		{"rewritten by a last question", reasoning, talk(user("Q"), assistant("T</think>A"), user("R")),
			[]string{"^user Q$ ^assistant <think> [T</think>A$]", "^user Q$ ^assistant A$ ^user R$ "}},
		{"tool loop", reasoning, talk(user("Q"), calling("f", `{"x":1}`), Message{Role: "tool", Content: "2"}, assistant("<think>T</think>A")),
			[]string{`^user Q$ ^assistant <think> </think>[<call=f>{"x": 1}$] ^tool 2$ ^assistant <think> [T</think>A$] `}},
	} {
		t.Run(c.name, func(t *testing.T) {
			sequences, err := c.format.Sequences(c.c)
			require.NoError(t, err)
			assert.Equal(t, c.want, spell(c.format, sequences))
			assertTrainedAsSampled(t, c.format, c.c, sequences)
		})
	}
}

// assertTrainedAsSampled checks that the trained runs are the assistant's turns, each after the ids of its prompt.
func assertTrainedAsSampled(t *testing.T, f *Format, c Conversation, sequences []token.Sequence) {
	t.Helper()
	var want, got [][]int32
	for i, m := range c.Messages {
		if m.Role == "assistant" && m.Weight == nil {
			want = append(want, prompt(t, f, c.first(i), m.thinks()))
		}
	}
	for _, s := range sequences {
		require.Len(t, s.Trained, len(s.IDs))
		for i, id := range s.IDs {
			if s.Trained[i] && !s.Trained[i-1] {
				got = append(got, s.IDs[:i])
			}
			if s.Trained[i] && (i+1 == len(s.IDs) || !s.Trained[i+1]) {
				assert.Contains(t, f.StopIDs(), id)
			}
		}
	}
	assert.Equal(t, want, got)
}

func TestSpellingsOfACallGiveTheSameIDs(t *testing.T) {
	f := reasoningFormat(t)
	sequences := func(content, arguments string) []token.Sequence {
		var m Message
		require.NoError(t, json.Unmarshal([]byte(`{"role": "assistant", `+content+`"tool_calls": [{"function": {"name": "f"`+arguments+`}}]}`), &m))
		s, err := f.Sequences(talk(user("Q"), m))
		require.NoError(t, err)
		return s
	}
	for _, content := range []string{``, `"content": null, `, `"content": "", `} {
		assert.Equal(t, sequences("", `, "arguments": {"b": 1.0, "a": "é"}`), sequences(content, `, "arguments": "{\"b\":1.0,\"a\":\"\\u00e9\"}"`))
	}
	for _, arguments := range []string{``, `, "arguments": null`, `, "arguments": ""`, `, "arguments": "{}"`} {
		assert.Equal(t, sequences("", `, "arguments": {}`), sequences("", arguments))
	}
}

func TestSequencesRefuses(t *testing.T) {
	plain := withTemplate(t, chatML)
	noCalls := withTemplate(t, "{{ tools }}"+chatML)
	firstTurnTools := withTemplate(t, "{% if messages | length == 1 %}{{ tools }}{% endif %}"+chatML)
	noResults := withTemplate(t, "{{ tools }}"+strings.Replace(chatML, "in messages", "in messages if m.role != 'tool'", 1))
	otherOpening := withTemplate(t, strings.Replace(chatML, `assistant\n`, `model\n`, 1))
	for _, c := range []struct {
		format *Format
		c      Conversation
		want   string
	}{
		{firstTurnTools, Conversation{Messages: []Message{user("Q"), user("R")}, Tools: []json.RawMessage{[]byte(`{}`)}}, "leaves out the tools"},
		{noCalls, talk(user("Q"), calling("f", "{}")), "leaves out a tool call in message 2"},
		{noResults, talk(user("Q"), Message{Role: "tool"}), `leaves out the role "tool" in message 2`},
		{plain, talk(user("Q"), calling("f", `"{\"a\": 1} x"`)), `message 2, call of "f": the arguments must be a JSON object`},
		{noCalls, talk(user("Q"), calling("f", `[1]`)), "must be a JSON object"},
		{plain, Conversation{Messages: []Message{user("Q")}, Tools: []json.RawMessage{nil}}, "tool 1 must be a JSON object"},
		{plain, talk(), "no messages"},
		{plain, talk(assistant("A")), "message 1 cannot be trained: no message comes before it"},
		{otherOpening, talk(user("Q"), assistant("A")), "continuation of its generation prompt"},
	} {
		_, err := c.format.Sequences(c.c)
		assert.ErrorContains(t, err, c.want)
		assert.True(t, usage.Is(err))
	}
}
