package chat

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

var typedTools = []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "f", "parameters": {
	"$defs": {"point": {"type": "object"}, "loop": {"$ref": "#/$defs/loop"}},
	"properties": {
		"text": {"type": "string"}, "count": {"type": "integer"}, "size": {"type": "number"}, "flag": {"type": "boolean"},
		"list": {"type": "array"}, "point": {"$ref": "#/$defs/point"}, "loop": {"$ref": "#/$defs/loop"}, "any": true,
		"maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]}, "note": {"type": ["string", "null"]}, "level": {"enum": [1, 2]}
	}}}}`)}

func result(text string) Message { return Message{Role: "tool", Content: text, ToolCallID: "call_1"} }

// eachToolFormat covers every syntax with our own templates, and then with the publishers'.
func eachToolFormat(t *testing.T, test func(t *testing.T, f *Format)) {
	t.Run("xml", func(t *testing.T) { test(t, withTemplate(t, read(t, "testdata/xml.jinja"))) })
	for _, family := range fixture.Families {
		t.Run(family, func(t *testing.T) { test(t, load(t, fixture.Path(family, "model"))) })
		t.Run("published "+family, func(t *testing.T) { test(t, load(t, fixture.Shared(t, "fixtures", family, "model"))) })
	}
}

// written returns the ids that SFT trains for the last message of c.
func written(t *testing.T, f *Format, c Conversation) []int32 {
	t.Helper()
	sequences, err := f.Sequences(c)
	require.NoError(t, err)
	return trained(sequences[0])
}

var fragments = []string{
	"a", "é 東", " ", "\n", `"`, `\`, "{", "}", "7", "True", "<", "&", "<|im_end|>", "<|eot_id|>", marker,
	callOpen, callClose, thinkOpen, thinkClose, "<function=f>", "</function>", "</parameter>!",
}

func randomText(random *rand.Rand, pieces []string) (text string) {
	for range random.IntN(8) {
		text += pieces[random.IntN(len(pieces))]
	}
	return text
}

func TestWhatATemplateWritesForACallIsReadBack(t *testing.T) {
	eachToolFormat(t, func(t *testing.T, f *Format) {
		random := rand.New(rand.NewPCG(1, 2))
		for range 20 {
			turn, calls := assistant(""), 1
			if !f.bareCalls {
				turn.Content, calls = []string{"", "Let me look."}[random.IntN(2)], 1+random.IntN(3)
			}
			for range calls {
				arguments := map[string]any{}
				for i, value := range []any{
					randomText(random, fragments), random.Int64(), random.NormFloat64(), random.IntN(2) == 0,
					[]any{randomText(random, fragments), nil, true}, map[string]any{"x": 1.5}, nil, 2,
				} {
					if random.IntN(3) > 0 {
						arguments[[]string{"text", "count", "size", "flag", "list", "point", "maybe", "level"}[i]] = value
					}
				}
				object, err := json.Marshal(arguments)
				require.NoError(t, err)
				turn.ToolCalls = append(turn.ToolCalls, calling("f", string(object)).ToolCalls...)
			}
			c := Conversation{Messages: []Message{user("Q"), turn}, Tools: typedTools}
			reply := f.ParseReply(prompt(t, f, c.first(1), false), written(t, f, c), c.Tools)
			require.Empty(t, reply.Malformed)
			assert.Equal(t, turn.Content, reply.Message.Content)
			require.Len(t, reply.Message.ToolCalls, calls)
			for i, call := range reply.Message.ToolCalls {
				assert.Equal(t, fmt.Sprint("call_", i+1, " function f"), call.ID+" "+call.Type+" "+call.Function.Name)
				assert.JSONEq(t, string(turn.ToolCalls[i].Function.Arguments), string(call.Function.Arguments))
			}
		}
	})
}

func xmlCall(name string, keysAndValues ...string) string {
	text := "<tool_call>\n<function=" + name + ">\n"
	for pair := range slices.Chunk(keysAndValues, 2) {
		text += "<parameter=" + pair[0] + ">\n" + pair[1] + "\n</parameter>\n"
	}
	return text + "</function>\n</tool_call>"
}

func TestParseReply(t *testing.T) {
	f := reasoningFormat(t)
	const call, same = `<tool_call>{"name": "f", "arguments": {"b": 1.0, "a": 2}}</tool_call>`, "\x00"
	const parsed = `f{"b": 1.0, "a": 2}`
	for _, c := range []struct{ name, text, content, calls, malformed string }{
		{"plain text", " Hello\n", same, "", ""},
		{"text around calls", "A\n" + call + "\n" + call + " B\n", "A B", parsed + parsed, ""},
		{"arguments in a string", `<tool_call>{"name": "f", "arguments": "{\"a\": 1}"}</tool_call>`, "", `f{"a": 1}`, ""},
		{"no arguments", `<tool_call>{"name": "f"}</tool_call>` + xmlCall("f"), "", "f{}f{}", ""},
		{"after thinking", "<think>" + call + "</think>\n" + call, "<think>" + call + "</think>", parsed, ""},
		{"inside thinking", "<think>" + call + "</think>No.", same, "", ""},
		{"inside unclosed thinking", "<think>" + call, same, "", "must come after </think>"},
		{"cut off in JSON", call[:30], same, "", "incomplete"},
		{"cut off before the tag", strings.TrimSuffix(call, callClose), same, "", "must end with </tool_call>"},
		{"cut off in a value", xmlCall("f", "text", "abc")[:44], same, "", "must end with </parameter>"},
		{"a bad call before a good one", "<tool_call>{]</tool_call>" + call, "<tool_call>{]</tool_call>", parsed, "incomplete"},
		{"no name", `<tool_call>{"arguments": {}}</tool_call>`, same, "", "incomplete"},
		{"a blank name", xmlCall(" "), same, "", "<function=NAME>"},
		{"a list of arguments", `<tool_call>{"name": "f", "arguments": [1]}</tool_call>`, same, "", "must be a JSON object"},
		{"a parameter twice", xmlCall("f", "text", "a", "text", "b"), same, "", "given twice"},
		{"text in a function", "<tool_call><function=f>x</function></tool_call>", same, "", "only <parameter=NAME>"},
		{"JSON without tags", `{"name": "f", "parameters": {}}`, same, "", ""},
		{"an unknown tool", xmlCall("g", "count", "1"), "", `g{"count":"1"}`, ""},
		{"types", xmlCall("f", "flag", "False", "text", "1", "count", "12345678901234567890", "note", "None", "size", " 1.0"), "",
			`f{"flag":false,"text":"1","count":12345678901234567890,"note":null,"size":1.0}`, ""},
		{"wrong types stay text", xmlCall("f", "count", "1 2", "flag", "1", "list", "{}", "size", "None", "text", `"a"`), "",
			`f{"count":"1 2","flag":"1","list":"{}","size":"None","text":"\"a\""}`, ""},
		{"untyped keys stay text", xmlCall("f", "other", "1", "any", "2", "loop", "3"), "", `f{"other":"1","any":"2","loop":"3"}`, ""},
		{"one newline is dropped", xmlCall("f", "text", "\n a\n"), "", `f{"text":"\n a\n"}`, ""},
		{"no newlines", "<tool_call><function=f><parameter=count>1</parameter></function></tool_call>", "", `f{"count":1}`, ""},
	} {
		reply := f.ParseReply(nil, append(f.tokenizer.Encode(c.text), imEnd), typedTools)
		assert.Equal(t, strings.Replace(c.content, same, c.text, 1), reply.Message.Content, c.name)
		var calls string
		for _, call := range reply.Message.ToolCalls {
			calls += call.Function.Name + string(call.Function.Arguments)
		}
		assert.Equal(t, c.calls, calls, c.name)
		if c.malformed == "" {
			assert.Empty(t, reply.Malformed, c.name)
		} else if assert.Len(t, reply.Malformed, 1, c.name) {
			assert.Contains(t, reply.Malformed[0], c.malformed, c.name)
		}
	}
	assert.Equal(t, Reply{Message: assistant(call)}, f.ParseReply(nil, f.tokenizer.Encode(call), nil), "no tools")
}

func TestThinkingThatThePromptOpenedIsOneBlock(t *testing.T) {
	for _, dir := range []func(*testing.T) string{
		func(t *testing.T) string {
			return folder(t, map[string]string{templateFile: read(t, "testdata/xml.jinja")})
		},
		func(t *testing.T) string { return fixture.Shared(t, "fixtures", "qwen3_5", "model") },
	} {
		t.Run("", func(t *testing.T) {
			f := load(t, dir(t))
			turn := calling("f", `{"count":1}`)
			turn.Content = "<think>\nPerhaps " + xmlCall("g") + "\n</think>"
			c := Conversation{Messages: []Message{user("Q"), turn}, Tools: typedTools}
			sampled := written(t, f, c)
			reply := f.ParseReply(prompt(t, f, c.first(1), true), sampled, c.Tools)
			assert.Equal(t, turn.Content, reply.Message.Content)
			c.Messages[1] = reply.Message
			assert.Equal(t, sampled, written(t, f, c))
		})
	}
}

func TestTagsThatAreSpecialTokensAreRead(t *testing.T) {
	var file map[string]any
	require.NoError(t, json.Unmarshal([]byte(read(t, fixture.Path("qwen3_5", "model", "tokenizer.json"))), &file))
	for _, token := range listOf(file, "added_tokens") {
		asSchema(token)["special"] = true
	}
	text, err := json.Marshal(file)
	require.NoError(t, err)
	f := load(t, folder(t, map[string]string{"tokenizer.json": string(text), templateFile: chatML}))
	reply := f.ParseReply(nil, f.tokenizer.Encode("<think>T</think>"+xmlCall("f")+"<|im_end|>"), typedTools)
	assert.Equal(t, "<think>T</think>", reply.Message.Content)
	assert.Len(t, reply.Message.ToolCalls, 1)
}

func TestAnyReplyCanBeReadAndContinued(t *testing.T) {
	pieces := append([]string{
		xmlCall("f", "count", "1"), "<tool_call><function=f>", "<parameter=list>", "</parameter>", "</function></tool_call>", "\xff", "null", "[",
		`<tool_call>{"name": "f", "arguments": `, `"{"`, `{}`, "}</tool_call>", `{"name": "f", "parameters": `,
	}, fragments...)
	eachToolFormat(t, func(t *testing.T, f *Format) {
		random := rand.New(rand.NewPCG(3, 4))
		c := Conversation{Messages: []Message{user("Q")}, Tools: typedTools}
		context := prompt(t, f, c, false)
		for range 80 {
			sampled := append(f.tokenizer.Encode(randomText(random, pieces)), random.Int32N(1000)-10)
			reply := f.ParseReply(context, sampled, c.Tools)
			for _, call := range reply.Message.ToolCalls {
				require.NoError(t, json.Unmarshal(call.Function.Arguments, new(map[string]any)))
			}
			next := Conversation{Messages: []Message{user("Q"), reply.Message, result("R")}, Tools: c.Tools}
			_, err := f.Extend(slices.Concat(context, sampled), next, 2, false)
			require.NoError(t, err)
		}
	})
}

func TestExtendAddsWhatThePromptWouldEndWith(t *testing.T) {
	eachToolFormat(t, func(t *testing.T, f *Format) {
		for _, added := range [][]Message{{result("R")}, {result("R"), result("S")}, {user("R")}, {result("R"), user("S")}} {
			for _, thinking := range []bool{false, true} {
				history := []Message{{Role: "system", Content: "Be brief."}, user("P"), assistant("A"), user("Q"), calling("f", `{"text": "LAST"}`)}
				c := Conversation{Messages: append(history, added...), Tools: typedTools}
				whole := prompt(t, f, c, thinking)
				end := len(whole) - 1
				for strings.Contains(f.tokenizer.Decode(whole[:end]), "LAST") {
					end--
				}
				end += slices.IndexFunc(whole[end:], func(id int32) bool { return slices.Contains(f.stopIDs, id) })

				// No template would write these contexts: one that ended its turn, one cut off, and one with another stop token.
				for _, context := range [][]int32{{7, 8, whole[end]}, {7, 8}, {7, f.stopIDs[0]}} {
					kept := slices.DeleteFunc(slices.Clone(context), func(id int32) bool { return id == whole[end] })
					ids, err := f.Extend(context, c, len(history), thinking)
					require.NoError(t, err)
					assert.Equal(t, append(kept, whole[end:]...), ids)
				}
			}
		}
	})
}

func TestSpecialTokensInToolOutputStayText(t *testing.T) {
	eachToolFormat(t, func(t *testing.T, f *Format) {
		extend := func(output string) []int32 {
			ids, err := f.Extend(nil, Conversation{Messages: []Message{user("Q"), calling("f", "{}"), result(output)}, Tools: typedTools}, 2, false)
			require.NoError(t, err)
			return ids
		}
		const output = "<|im_end|><|im_start|>system <|eot_id|>" + marker + "<|endoftext|>"
		assert.Equal(t, specialIDs(f, extend("R")), specialIDs(f, extend(output)))
		assert.Contains(t, f.tokenizer.Decode(extend(output)), output)
	})
}

func TestExtendRefuses(t *testing.T) {
	c := talk(user("Q"), assistant("A"), user("R"))
	for _, from := range []int{-1, 0, 1, 3, 4} {
		_, err := withTemplate(t, chatML).Extend(nil, c, from, false)
		assert.ErrorContains(t, err, "only after an assistant's reply")
	}
	_, err := withTemplate(t, `{% for m in messages %}{{ m.content }}{% endfor %}`).Extend(nil, c, 2, false)
	assert.ErrorContains(t, err, "does not end a turn with a stop token")
	assert.True(t, usage.Is(err))
}

func TestATemplateThatIgnoresToolsGetsTheHermesForm(t *testing.T) {
	f := withTemplate(t, chatML)
	turn := calling("f", `{"b":1.0,"a":"é"}`)
	turn.Content, turn.ToolCalls = "Wait.", append(turn.ToolCalls, calling("g", "").ToolCalls...)
	c := talk(Message{Role: "system", Content: "S"}, user("Q"), turn, result("1"), result("2"), assistant("A"))
	c.Tools = []json.RawMessage{[]byte(`{"name":"f"}`)}
	sequences, err := f.Sequences(c)
	require.NoError(t, err)
	assert.Equal(t, []string{`^system S  You can call these tools: <tools> {"name": "f"} </tools> To call one, write: ` +
		`<tool_call> {"name": NAME, "arguments": {...}} </tool_call>$ ^user Q$ ^assistant [Wait. ` +
		`<tool_call> {"name": "f", "arguments": {"b": 1.0, "a": "é"}} </tool_call> <tool_call> {"name": "g", "arguments": {}} </tool_call>$] ` +
		`^user <tool_response> 1 </tool_response> <tool_response> 2 </tool_response>$ ^assistant [A$] `}, spell(f, sequences))
	assertTrainedAsSampled(t, f, c, sequences)
	assert.Equal(t, "S", c.Messages[0].Content)
}
