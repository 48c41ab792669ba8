package reward

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/model/chat"
)

func TestEveryKindOfCodeGetsTheThinkingApart(t *testing.T) {
	const source = `
def score(messages, example):
    assert "reasoning_content" not in messages[0]
    return float([messages[-1]["content"], messages[-1]["reasoning_content"]] == example["want"])
`
	same := func(m chat.Message, row json.RawMessage) float64 {
		var example struct{ Want [2]string }
		assert.NoError(t, json.Unmarshal(row, &example))
		return oneIf(example.Want == [2]string{m.Content, m.Reasoning})
	}
	url := mockServer(t, func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Messages []chat.Message
			Example  json.RawMessage
		}
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&request))
		_ = json.NewEncoder(w).Encode(same(request.Messages[1], request.Example))
	})
	inGo := func(_ context.Context, e Episode) (float64, error) { return same(e.Messages[1], e.Example.Row), nil }
	s := newSet(t, Options{Dir: pythonDir(t, source), Funcs: map[string]Func{"go": inGo}}, pythonSpec, Spec{Kind: "http", URL: url})
	for _, c := range []struct{ content, reasoning, want string }{
		{"<think>\nRome?\n</think>\n\nParis", "", `["Paris", "Rome?"]`},
		{"<think>\nIt is Paris", "", `["", "It is Paris"]`},
		{"Rome?</think>Paris", "", `["Paris", "Rome?"]`},
		{"<think>\n\n</think>\n\nParis", "", `["Paris", ""]`},
		{"<think>a </think>Paris <think>b", "", `["", "a Paris b"]`},
		{" Paris", "", `[" Paris", ""]`},
		{"Paris", "Rome?", `["Paris", "Rome?"]`},
	} {
		e := episode(c.content, "")
		e.Messages[1].Reasoning, e.Example.Row = c.reasoning, json.RawMessage(`{"want": `+c.want+`}`)
		got, err := s.Score(t.Context(), e)
		require.NoError(t, err)
		assert.Equal(t, map[string]float64{"python": 1, "http": 1, "go": 1}, got.Components, c.content)
		assert.Equal(t, c.content, e.Messages[1].Content, "the transcript stays as it was sampled")
	}
}

func TestOnlyAPatternThatNeedsTheThinkingSeesIt(t *testing.T) {
	const turn, form = "<think>\nRome?\n</think>\n\n<answer>Paris</answer>", `(?s)^<think>.+</think>\s*<answer>.+</answer>$`
	for _, c := range []struct {
		spec Spec
		want float64
	}{
		{Spec{Kind: "regex", Pattern: form}, 1},
		{Spec{Kind: "regex", Pattern: `</?think>`}, 1},
		{Spec{Kind: "regex", Pattern: `(?i)<\/(THINK)\s*>`}, 1},
		{Spec{Kind: "regex", Pattern: `<think>|</think>`}, 1},
		{Spec{Kind: "regex", Pattern: `(?:<think>)?\s*Rome`}, 0},
		{Spec{Kind: "regex", Pattern: `<think>x|Rome`}, 0},
		{Spec{Kind: "regex", Pattern: `<\w+>\sRome`}, 0},
		{Spec{Kind: "contains", Value: "</think>"}, 1},
		{Spec{Kind: "match", Extract: `</think>\s*<answer>(.*)</answer>`}, 1},
		{Spec{Kind: "match", Extract: `(?s)<think>(.*)</think>`, Value: "Rome?"}, 1},
		{Spec{Kind: "contains", Extract: `(?s)(?:</think>)?(.*)`, Value: "Rome"}, 0},
	} {
		assert.Equal(t, c.want, scoreOf(t, c.spec, episode(turn, "Paris")).Total, "%+v", c.spec)
	}
	for reply, want := range map[string]float64{"<answer>Paris</answer>": 1, "": 0} {
		served := episode(reply, "")
		served.Messages[1].Reasoning = "Rome?"
		assert.Equal(t, want, scoreOf(t, Spec{Kind: "regex", Pattern: form}, served).Total, "a server parted %q from its thinking", reply)
	}
	assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "match"}, episode("Paris", "<think>Rome?</think>Paris")).Total, "an answer has its thinking apart too")
}
