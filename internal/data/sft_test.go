package data

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/usage"
	"hone/model/chat"
)

var auto = SFTOptions{Format: "auto"}

func input(name string) string { return filepath.Join(fixture.Root(), "testdata", "inputs", name) }

func write(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func problems(t *testing.T, err error) []Problem {
	t.Helper()
	var e *Error
	require.ErrorAs(t, err, &e)
	require.True(t, usage.Is(err))
	return e.Problems
}

// transcript writes messages as "role: content|...", with "(0)" after a role of weight 0 and reasoning in brackets.
func transcript(messages []chat.Message) string {
	var turns []string
	for _, m := range messages {
		if m.Weight != nil && *m.Weight == 0 {
			m.Role += "(0)"
		}
		if m.Reasoning != "" {
			m.Content = "[" + m.Reasoning + "] " + m.Content
		}
		turns = append(turns, m.Role+": "+m.Content)
	}
	return strings.Join(turns, "|")
}

func TestInputCases(t *testing.T) {
	raw, err := os.ReadFile(input("cases.json"))
	require.NoError(t, err)
	var cases []struct {
		File, Format string
		OK           bool
		Rows, Line   int
	}
	require.NoError(t, json.Unmarshal(raw, &cases))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		t.Run(c.File, func(t *testing.T) {
			rows, err := ReadSFT(input(c.File), SFTOptions{Format: c.Format})
			if !c.OK {
				assert.Nil(t, rows)
				for _, p := range problems(t, err) {
					t.Log(p.Message)
					assert.Equal(t, c.Line, p.Line)
				}
				return
			}
			require.NoError(t, err)
			assert.Len(t, rows, c.Rows)
			asAuto, err := ReadSFT(input(c.File), auto)
			require.NoError(t, err)
			assert.Equal(t, rows, asAuto, "auto reads what strict reads, alike")
		})
	}
}

func TestAutoReadsWhatTheFileSays(t *testing.T) {
	for _, c := range []struct {
		file      string
		row, line int
		want      string
	}{
		{"auto-ok-alpaca.jsonl", 0, 1, "user: Name the faulty part.\n\nThe pedals turn but the wheel does not.|assistant: The freehub."},
		{"auto-ok-alpaca.jsonl", 1, 2, "user: Give one winter riding tip.|assistant: Lower the tyre pressure a little."},
		{"auto-ok-array.json", 1, 14, "user: Do you buy used frames?|assistant: Only steel ones without dents."},
		{"auto-ok-openai-parts-names.jsonl", 0, 1, "system: Be brief.|user: My brake rubs. Can I ride home?|assistant: Yes, slowly."},
		{"auto-ok-sharegpt.jsonl", 0, 1, "system: Be brief.|user: Do you true wheels?|assistant: Yes."},
		{"auto-ok-quoted.csv", 1, 3, "user: Do you stock 26\" rims?|assistant: Yes:\n\nblack and silver."},
		{"auto-ok-quoted.csv", 2, 6, "user: Open today?|assistant: Yes."},
		{"auto-ok-tabs.tsv", 1, 4, "user: Do you stock 26\" rims?|assistant: Yes."},
		{"auto-ok-semicolon-title.csv", 0, 4, "user: What does a bell cost?|assistant: 6,50 euros"},
		{"strict-ok-unicode.jsonl", 1, 2, "user: Escaped bike: 🚲|assistant: Cafe\u0301 is next door."},
	} {
		rows, err := ReadSFT(input(c.file), auto)
		require.NoError(t, err)
		assert.Equal(t, c.want, transcript(rows[c.row].Messages))
		assert.Equal(t, c.line, rows[c.row].Line, c.file)
	}
}

func TestAutoLayouts(t *testing.T) {
	for content, want := range map[string]string{
		`{"question": "q", "answer": 1.50}`:                                             "user: q|assistant: 1.50",
		`{"instruction": "q", "output": "a", "system": "s", "history": [["q0", "a0"]]}`: "system: s|user: q0|assistant: a0|user: q|assistant: a",
		`{"prompt": [{"role": "user", "content": "q0"}, {"role": "assistant", "content": "a0"}, {"role": "user", "content": "q"}],
		  "completion": [{"role": "assistant", "content": "a"}]}`: "user: q0|assistant(0): a0|user: q|assistant: a",
		`{"messages": [{"role": "developer", "content": "s"}, {"role": "user", "content": "q", "tool_calls": null},
		  {"role": "assistant", "content": "a", "reasoning_content": "r", "weight": 1.0}]}`: "system: s|user: q|assistant: [r] a",
	} {
		rows, err := ReadSFT(write(t, "f.jsonl", strings.ReplaceAll(content, "\n", "")), auto)
		require.NoError(t, err)
		assert.Equal(t, want, transcript(rows[0].Messages))
	}
}

func TestAContextJoinsItsQuestion(t *testing.T) {
	for content, want := range map[string]string{
		`{"context": "c", "question": "q", "answer": "a"}`:        "q\n\nc",
		`{"context": ["c", "d"], "question": "q", "answer": "a"}`: "q\n\n" + `["c","d"]`,
		`{"context": null, "question": "q", "answer": "a"}`:       "q",
		`{"context": [], "question": "q", "answer": "a"}`:         "q",
		"Question,Context,Answer\nq,c,a\n":                        "q\n\nc",
		"Question,Context,Answer\nq,,a\n":                         "q",
	} {
		path := write(t, "rows", content)
		rows, err := ReadSFT(path, auto)
		require.NoError(t, err)
		assert.Equal(t, "user: "+want+"|assistant: a", transcript(rows[0].Messages))
		rows, err = ReadSFT(path, SFTOptions{Prompt: "question", Answer: "answer"})
		require.NoError(t, err)
		assert.Equal(t, "user: "+want+"|assistant: a", transcript(rows[0].Messages), "named columns too")
	}
	pairs, err := ReadPairs(write(t, "pairs.csv", "Question,Context,Chosen,Rejected\nq,c,a,b\n"), PairOptions{})
	require.NoError(t, err)
	assert.Equal(t, "user: q\n\nc|assistant: b", transcript(pairs[0].Rejected.Messages))
}

func TestToolCallsKeepTheirSpellingAndGainIDs(t *testing.T) {
	rows, err := ReadSFT(write(t, "f.jsonl", `{"messages": [{"role": "user", "content": "q"}, `+
		`{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"b": 1.0, "a": "<"}}}]}, `+
		`{"role": "tool", "content": {"n": 4}}, {"role": "assistant", "content": "a"}], `+
		`"tools": [{"type": "function", "function": {"name": "f", "description": "d"}}]}`), auto)
	require.NoError(t, err)
	call, result := rows[0].Messages[1].ToolCalls[0], rows[0].Messages[2]
	assert.Equal(t, `{"b":1.0,"a":"<"}`, string(call.Function.Arguments))
	assert.Equal(t, `{"n":4}`, result.Content)
	assert.NotEmpty(t, call.ID)
	assert.Equal(t, call.ID, result.ToolCallID)
	assert.Equal(t, `{"type":"function","function":{"name":"f","description":"d"}}`, string(rows[0].Tools[0]))
}

const (
	userTurn  = `{"role":"user","content":"q"}`
	replyTurn = `{"role":"assistant","content":"a"}`
)

func row(extra string, messages ...string) string {
	return `{"messages":[` + strings.Join(messages, ",") + `]` + extra + "}\n"
}

func TestLimitsAreExact(t *testing.T) {
	for _, c := range []struct {
		limit int
		row   func(n int) string
		want  string
	}{
		{1 << 20, func(n int) string {
			n -= len(row("", userTurn, replyTurn)) - len("\n")
			// Spacing and escapes do not count: é is two bytes.
			return row("   ", userTurn, `{"role":"assistant","content":"a\u00e9`+strings.Repeat("a", n-2)+`"}`)
		}, "1 MiB"},
		{1024, func(n int) string { return row("", strings.Repeat(userTurn+",", n-1)+replyTurn) }, "1025 messages"},
		{128, func(n int) string {
			var tools []string
			for i := range n {
				tools = append(tools, fmt.Sprintf(`{"type":"function","function":{"name":"f%d"}}`, i))
			}
			return row(`,"tools":[`+strings.Join(tools, ",")+`]`, userTurn, replyTurn)
		}, "129 tools"},
		{64, func(n int) string {
			return row(`,"metadata":{"a":`+strings.Repeat("[", n-2)+strings.Repeat("]", n-2)+`}`, userTurn, replyTurn)
		}, "nested"},
	} {
		for _, format := range []string{"strict", "auto"} {
			_, err := ReadSFT(write(t, "f.jsonl", c.row(c.limit)+c.row(c.limit+1)), SFTOptions{Format: format})
			got := problems(t, err)
			require.Len(t, got, 1)
			assert.Equal(t, 2, got[0].Line)
			assert.Contains(t, got[0].Message, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	const call = `{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{}"}}]}`
	good := row("", userTurn, replyTurn)
	for _, c := range []struct{ format, name, content, want string }{
		{"strict", "f.jsonl", row("", userTurn, call, `{"role":"tool","tool_call_id":"c","content":""}`), `:1: messages[1] calls "f", which "tools" does not define`},
		{"strict", "f.jsonl", row(`,"metadata":{"a":"`+strings.Repeat("a", 64<<10)+`"}`, userTurn, replyTurn), "64 KiB"},
		{"strict", "f.jsonl", row(`,"metadata":{"_castform_x":1}`, userTurn, replyTurn), "reserved"},
		{"strict", "f.jsonl", row(`,"metadata":{"a":1e999}`, userTurn, replyTurn), "finite"},
		{"strict", "f.jsonl", row(`,"\u001b[2J":1`, userTurn, replyTurn), `"\x1b[2J"`},
		{"strict", "f.csv", "prompt,completion\nq,a\n", `:1: this is a table or plain text, and the format "strict"`},
		{"auto", "f.jsonl", row("", userTurn, `{"role":"assistant","content":"a","masked":true}`), `unknown field "masked"`},
		{"auto", "f.jsonl", row(`,"images":["a.png"]`, userTurn, replyTurn), `"images"`},
		{"auto", "f.jsonl", good + "[1]\n", ":2: a row must be a JSON object"},
		{"auto", "f.json", "[\n" + good + ",{\n\"a\": nope}\n]", ":4: not valid JSON"},
		{"auto", "f.json", "[\n" + good + good + "]", ":3: not valid JSON"},
		{"auto", "f.json", "[\n" + good, "cut short"},
		{"auto", "f.json", "[" + good + "]\n[" + good + "]", ":3: not valid JSON"},
		{"auto", "f.csv", "text,category\nq,a\n", `:1: no "messages", nor a pair of columns such as "prompt" and "completion"; the columns are "text", "category"`},
		{"auto", "f.csv", "prompt,completion\nq,\"a\nq2,a2\n", ":2: a cell opens a quote"},
		{"auto", "f.csv", "prompt,completion\nq, and more,a\n", ":2: the row has 3 cells"},
		{"auto", "f.csv", "prompt,completion,prompt\nq,a,b\n", "appears twice"},
		{"auto", "f.csv", "prompt,completion\nq,a\ncaf\xe9,a\n", ":3: the text is not valid UTF-8"},
		{"auto", "f.csv", "prompt,completion\n", "f.csv: the file has no rows"},
		{"auto", "f.xlsx", "PK\x03\x04", "save it as CSV"},
		{"jsonl", "f.jsonl", good, `must be "strict" or "auto"`},
	} {
		_, err := ReadSFT(write(t, c.name, c.content), SFTOptions{Format: c.format})
		assert.ErrorContains(t, err, c.want)
		assert.True(t, usage.Is(err))
	}
}

func TestEveryProblemIsListedAndFiftyArePrinted(t *testing.T) {
	_, err := ReadSFT(write(t, "f.jsonl", strings.Repeat("\xff\n{\n"+row("", userTurn), 20)), SFTOptions{})
	got := problems(t, err)
	require.Len(t, got, 60)
	for i, p := range got {
		assert.Equal(t, i+1, p.Line)
	}
	lines := strings.Split(err.Error(), "\n")
	require.Len(t, lines, 51)
	assert.Contains(t, lines[49], "f.jsonl:50: ")
	assert.Contains(t, lines[50], "and 10 more")
}

// FuzzReaders runs its seeds as a test: any bytes give rows or an Error, and never a panic.
func FuzzReaders(f *testing.F) {
	paths, err := filepath.Glob(input("*-ok-*"))
	require.NoError(f, err)
	for _, path := range paths {
		raw, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(raw)
		f.Add(raw[:len(raw)/2])
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		path := write(t, "f", string(raw))
		check := func(rows int, err error) {
			if rows == 0 {
				require.NotEmpty(t, problems(t, err))
			}
		}
		for _, format := range []string{"strict", "auto"} {
			rows, err := ReadSFT(path, SFTOptions{Format: format})
			check(len(rows), err)
		}
		examples, err := ReadExamples(path, PromptOptions{})
		check(len(examples), err)
		inputs, err := ReadInputs(path)
		check(len(inputs), err)
	})
}
