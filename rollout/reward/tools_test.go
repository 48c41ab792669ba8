package reward

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/model/chat"
)

func scoreOf(t *testing.T, spec Spec, e Episode) Score {
	t.Helper()
	score, err := newSet(t, Options{}, spec).Score(t.Context(), e)
	require.NoError(t, err)
	return score
}

// calling returns a turn with a call for each "NAME ARGUMENTS".
func calling(calls ...string) chat.Message {
	m := chat.Message{Role: "assistant"}
	for _, c := range calls {
		name, arguments, _ := strings.Cut(c, " ")
		m.ToolCalls = append(m.ToolCalls, chat.ToolCall{Function: chat.Function{Name: name, Arguments: json.RawMessage(arguments)}})
	}
	return m
}

// searching returns an episode that searches once for each result, and then replies.
func searching(references, reply string, results ...string) Episode {
	e := episode(reply, "Paris")
	e.Example.Row = json.RawMessage(`{"Reference_Chunks": ` + references + `}`)
	for _, result := range results {
		e.Messages = slices.Insert(e.Messages, len(e.Messages)-1, calling("search {}"), chat.Message{Role: "tool", Content: result})
	}
	return e
}

func TestCitations(t *testing.T) {
	const files = `[{"metadata": {"file": "docs/Guide.md"}}]`
	for _, c := range []struct {
		references, reply     string
		precision, recall, f1 float64
	}{
		{`["a", "b"]`, "Paris [a][b]", 1, 1, 1},
		{`["a", "b"]`, "Paris [a] [a] [A]", 1, .5, 2. / 3},
		{`["a", "b"]`, "[a, c; Source: d, e]", .25, .5, 1. / 3},
		{`["a"]`, "Paris a", 0, 0, 0},
		{`["a"]`, "<think>[a]</think>Paris", 0, 0, 0},
		{`["a"]`, "[a], see [this](https://example.org)", 1, 1, 1},
		{`["a"]`, "[a][b](so)", .5, 1, 2. / 3},
		{`[{"id": "Notes/Café.md#2"}]`, "[**SOURCE:** `./notes\\cafe\u0301.md#2` ]", 1, 1, 1},
		{`["x/a.md#1"]`, "[y/a.md#1] [x/a.md#10] [x/a.md]", 0, 0, 0},
		{`["doc#1"]`, "巴黎【doc#1】。", 1, 1, 1},
		{`["doc#1"]`, "【答案】巴黎[doc#1]", 1, 1, 1},
		{`["手册"]`, "巴黎【手册】【指南】", .5, 1, 2. / 3},
		{`["doc#1"]`, "Paris【doc#1†L3-L5】", 1, 1, 1},
		{`["a", "b"]`, "【来源：a、b，c】［d］", .5, 1, 2. / 3},
		{`["doc#1"]`, "Paris[^doc#1]", 1, 1, 1},
		{`["doc#1"]`, "Paris[^doc#1]\n\n[^doc#1]: The atlas.", 1, 1, 1},
		{`["doc#1"]`, "Paris[^1][^2]\n\n[^1]: doc#1\n[^2]: [doc#2]", .5, 1, 2. / 3},
		{`["doc#1"]`, `Paris \[doc#1\] [[doc#1]]`, 1, 1, 1},
		{`["doc#1"]`, "Paris【doc#10】[^doc#2]", 0, 0, 0},
		{`["【公告】甲、乙#1"]`, "[【公告】甲、乙#1]", 1, 1, 1},
		{`["doc.1"]`, "[doc.2]", 0, 0, 0},
		{`["Paris, Texas#1"]`, "[Paris, Texas#1]", 1, 1, 1},
		{`[12345678901234567890]`, "[12345678901234567890]", 1, 1, 1},
		{`"[\"a\", \"b\"]"`, "[b]", 1, .5, 2. / 3}, // a table's cell
		{`"a"`, "[a]", 1, 1, 1},
		{files, "[Source: guide]", 1, 1, 1},
		{files, "[guide.md#4]", 1, 1, 1},
		{files, "[guide] [guide.txt] [x/guide] [other]", .5, 1, 2. / 3}, // more names for a source do not dilute a wrong one
		{files, "[a, b, c/guide.md]", 1. / 3, 1, .5},
		{`[{"id": "g.md#1", "metadata": {"file": "g.md"}}]`, "[g.md#2]", 0, 0, 0},
	} {
		for measure, want := range map[string]float64{"precision": c.precision, "recall": c.recall, "": c.f1} {
			got := scoreOf(t, Spec{Kind: "citation", Measure: measure}, searching(c.references, c.reply))
			assert.InDelta(t, want, got.Total, 1e-15, "%s of %q against %s", measure, c.reply, c.references)
		}
	}
}

func TestRetrievalReadsOnlyTheEpisodesOwnToolResults(t *testing.T) {
	e := searching(`["a", "b", "c", "d"]`, "[a] [b] [c] [x]", "[x] text\n\n[A] text that mentions [b]", "No results for [c].")
	e.Example.Messages = []chat.Message{{Role: "tool", Content: "[d] from the prompt"}}
	e.Messages = append(slices.Clone(e.Example.Messages), e.Messages...)
	assert.Equal(t, 0.25, scoreOf(t, Spec{Kind: "retrieval"}, e).Total)
	assert.Equal(t, 0.5, scoreOf(t, Spec{Kind: "citation", Measure: "grounding"}, e).Total)
}

func TestCitationsCanBeLeftOutOfAnAnswer(t *testing.T) {
	assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "match", IgnoreCitations: true}, episode("Paris [a] [Source: b]", "Paris")).Total)
	assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "match", IgnoreCitations: true}, episode("Paris【a】[^1].\n\n[^1]: b", "Paris")).Total)
	assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "contains", IgnoreCitations: true}, episode("首都是【北京】【doc#1】", "北京")).Total)
	assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "number", IgnoreCitations: true}, episode("42 [7]", "42")).Total)
	assert.Zero(t, scoreOf(t, Spec{Kind: "contains", IgnoreCitations: true}, episode("[Paris#1]", "Paris")).Total)
	assert.Zero(t, scoreOf(t, Spec{Kind: "length", IgnoreCitations: true}, episode("[a]", "")).Total)
}

func TestToolEfficiency(t *testing.T) {
	spec := Spec{Kind: "tool_efficiency", MaxToolCalls: 5}
	for calls, want := range []float64{1, 1, .75, .5, .25, 0, 0} {
		assert.Equal(t, want, scoreOf(t, spec, searching("[]", "Paris", make([]string, calls)...)).Total, calls)
	}
	assert.Zero(t, scoreOf(t, spec, searching("[]", " ")).Total, "giving up")
	unanswered := searching("[]", "Let me look.")
	unanswered.Messages[1].ToolCalls = calling("search {}").ToolCalls
	assert.Zero(t, scoreOf(t, spec, unanswered).Total)
	broken := searching("[]", "Paris", "Error: not JSON")
	broken.Messages[1].ToolCalls, spec.FreeCalls = nil, new(0)
	assert.Equal(t, 0.8, scoreOf(t, spec, broken).Total)
}

func TestToolCall(t *testing.T) {
	const one, two = `{"name": "f", "arguments": {"a": 1, "b": [{"c": "x"}]}}`, `[{"name": "f", "arguments": {"a": 1}}, {"name": "f", "arguments": {"a": 2}}]`
	for _, c := range []struct {
		answer               string
		turn                 chat.Message
		partial, exact, name float64
	}{
		{one, calling(`f {"b": [{"c": "x"}], "a": 1.0}`), 1, 1, 1},
		{one, calling(`f "{\"a\": 1, \"b\": 2}"`), .75, 0, 1},
		{one, calling(`f {"a": "1"}`), .5, 0, 1},
		{one, calling(`f {"a": 1e999999999}`), .5, 0, 1},
		{one, calling(`f {"a": 1, "x": 1, "y": 1}`), .625, 0, 1},
		{one, calling(`g {"a": 1, "b": [{"c": "x"}]}`), 0, 0, 0},
		{one, calling(`g {}`, `f {"a": 1, "b": [{"c": "x"}]}`), .5, 0, .5},
		{one, chat.Message{Role: "assistant", Content: one}, 0, 0, 0},
		{two, calling(`f {"a": 2}`, `f {"a": 1}`), 1, 1, 1},
		{two, calling(`f {"a": 2}`), .5, 0, .5},
		{`{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}`, calling(`f {}`), 1, 1, 1},
		{`{"name": "f"}`, calling(`f "{broken"`), 0, 0, 0},
		{`{"name": "f"}`, calling(`f {broken`), 0, 0, 0},
		{`{"name": "f"}`, calling(`f [1]`), 0, 0, 0},
		{`{"name": "f"}`, calling(`f`), 1, 1, 1},
		{`{"name": "f", "arguments": {"a": 1, "b": null}}`, calling(`f {"a": 1}`), 1, 1, 1},
		{`{"name": "f"}`, chat.Message{Role: "assistant", Content: "<tool_call>{broken</tool_call>", ToolCalls: calling(`f {}`).ToolCalls}, .5, 0, .5},
		{`{"name": "f"}`, chat.Message{Role: "assistant", Content: "<think><tool_call></think>", ToolCalls: calling(`f {}`).ToolCalls}, 1, 1, 1},
		{`{"role": "assistant", "content": "Hello."}`, chat.Message{Role: "assistant", Content: "<tool_call>{broken</tool_call>"}, 0, 0, 0},
		{`{"role": "assistant", "content": "Hello."}`, chat.Message{Role: "assistant", Content: `{"name": "f", "parameters": {`}, 0, 0, 0},
		{`{"role": "assistant", "content": "Hello."}`, calling(`f {}`), 0, 0, 0},
		{`{"role": "assistant", "content": "Hello."}`, chat.Message{Role: "assistant", Content: "Hi."}, 1, 1, 1},
	} {
		e := episode("", c.answer)
		e.Messages[1] = c.turn
		for measure, want := range map[string]float64{"": c.partial, "exact": c.exact, "name": c.name} {
			assert.Equal(t, want, scoreOf(t, Spec{Kind: "tool_call", Measure: measure}, e).Total, "%s of %s against %s", measure, c.turn.ToolCalls, c.answer)
		}
	}
}

func TestRowsThatCannotBeScoredAreRefused(t *testing.T) {
	for _, c := range []struct {
		kind string
		e    Episode
		want string
	}{
		{"citation", episode("", ""), `no "reference_chunks"`},
		{"retrieval", searching(`[]`, ""), `no "reference_chunks"`},
		{"citation", searching(`["a", {"text": "b"}]`, ""), "item 2"},
		{"citation", searching(`"['a', 'b']"`, ""), "write a list as JSON"},
		{"tool_call", episode("", "f(1)"), "not a recorded call"},
		{"tool_call", episode("", `{"name": "f", "args": {"a": 1}}`), "object of arguments"},
		{"tool_call", episode("", `{"arguments": {}}`), "lacks a name"},
	} {
		s := newSet(t, Options{}, Spec{Kind: c.kind})
		assert.ErrorContains(t, s.CheckExample(c.e.Example), c.want)
		_, err := s.Score(t.Context(), c.e)
		assert.ErrorIs(t, err, ErrMalformed)
	}
}
