package chat

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ardanlabs/jinja"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

// recordedCase is a call of apply_chat_template with a publisher's template.
type recordedCase struct {
	Name                    string
	Messages, Tools, Kwargs json.RawMessage
	GenerationPrompt        bool `json:"add_generation_prompt"`
	Text, Error             string
	IDs                     []int32
	RaisedByTemplate        bool `json:"raised_by_template"`
}

func eachRecordedCase(t *testing.T, test func(t *testing.T, family string, f *Format, c recordedCase)) {
	root := fixture.Shared(t, "fixtures")
	count := 0
	run := func(family string, f *Format, path string) {
		var cases []recordedCase
		require.NoError(t, json.Unmarshal([]byte(read(t, path)), &cases))
		count += len(cases)
		for _, c := range cases {
			t.Run(family+"/"+c.Name, func(t *testing.T) { test(t, family, f, c) })
		}
	}
	for _, family := range fixture.Families {
		run(family, load(t, filepath.Join(root, family, "model")), filepath.Join(root, family, "expected", "chat.json"))
	}
	noThink := filepath.Join(root, "qwen3_5", "expected", "chat_nothink")
	run("nothink", withTemplate(t, read(t, noThink+".jinja")), noThink+".json")
	assert.Equal(t, 160, count)
}

func TestTemplatesRenderAsInTransformers(t *testing.T) {
	eachRecordedCase(t, func(t *testing.T, _ string, f *Format, c recordedCase) {
		parse := func(raw json.RawMessage) jinja.Value {
			value, err := parseJSON(raw)
			require.NoError(t, err)
			return value
		}
		text, err := f.plain.render(f.variables, parse(c.Kwargs).AsDict().Data, map[string]jinja.Value{
			"messages":              parse(c.Messages),
			"tools":                 parse(c.Tools),
			"add_generation_prompt": jinja.NewBool(c.GenerationPrompt),
		})
		switch {
		case c.RaisedByTemplate:
			assert.ErrorContains(t, err, c.Error)
		case c.Error != "":
			assert.Error(t, err)
		default:
			require.NoError(t, err)
			assert.Equal(t, c.Text, unmark(text))
			assert.Equal(t, c.IDs, f.encode(text))
		}
	})
}

func TestPromptAndSequencesAgreeWithTransformers(t *testing.T) {
	eachRecordedCase(t, func(t *testing.T, family string, f *Format, c recordedCase) {
		// A Message has no parts; it spells null content and string arguments one way.
		if c.Error != "" || slices.Contains([]string{"content_parts", "tool_call_string_arguments"}, c.Name) {
			return
		}
		var conversation Conversation
		require.NoError(t, json.Unmarshal(c.Messages, &conversation.Messages))
		require.NoError(t, json.Unmarshal(c.Tools, &conversation.Tools))
		kwargs := struct {
			Thinking bool `json:"enable_thinking"`
		}{Thinking: family != "nothink"}
		require.NoError(t, json.Unmarshal(c.Kwargs, &kwargs))
		hasCalls := slices.ContainsFunc(conversation.Messages, func(m Message) bool { return m.ToolCalls != nil })
		if family == "llama" && (hasCalls || len(conversation.Tools) > 0) {
			return // transformers drops them, where we write the Hermes form
		}
		if c.GenerationPrompt {
			assert.Equal(t, c.IDs, prompt(t, f, conversation, kwargs.Thinking))
		}

		if !strings.Contains(family, "qwen3") && family != "nothink" {
			for i := range conversation.Messages {
				conversation.Messages[i].Reasoning = "" // transformers drops it, where we write a think block
			}
		}
		sequences, err := f.Sequences(conversation)
		if c.Name == "unknown_role" && (family == "qwen3" || family == "qwen2") || c.Name == "tool_call_after_text" && family == "llama3" {
			assert.ErrorContains(t, err, "leaves out")
			return
		}
		require.NoError(t, err)
		assertTrainedAsSampled(t, f, conversation, sequences)
		last := sequences[len(sequences)-1].IDs
		switch {
		case c.GenerationPrompt:
			assert.Equal(t, c.IDs[:len(last)], last)
		case c.Name == "outer_whitespace": // the reply's first newline does not merge with the prompt's last
			assert.Equal(t, f.tokenizer.Decode(c.IDs), f.tokenizer.Decode(last))
		default:
			assert.Equal(t, c.IDs, last)
		}
	})
}
