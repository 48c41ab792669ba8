package data

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

func TestEveryLayoutGivesTheSameExamples(t *testing.T) {
	const first, second = `{"prompt": "a, \"b\"", "answer": "1.50"}`, `{"answer": "007", "prompt": "c"}`
	want, err := ReadExamples(write(t, "f.jsonl", first+"\n"+second), PromptOptions{})
	require.NoError(t, err)
	require.Equal(t, `user: a, "b"`, transcript(want[0].Messages))
	require.Equal(t, "007", want[1].Answer)
	for name, content := range map[string]string{
		"array.json":    "[" + first + ",\n" + second + "]",
		"jq.json":       "{\n  " + first[1:] + "\n{\n  " + second[1:],
		"plain.csv":     "prompt,answer\r\n\"a, \"\"b\"\"\",1.50\r\nc,007\r\n",
		"padded.csv":    "prompt , answer,,\n \"a, \"\"b\"\"\" , 1.50,,\n,,,\nc, 007\n",
		"pandas.csv":    ",prompt,answer\n0,\"a, \"\"b\"\"\",1.50\n1,c,007\n",
		"joined.csv":    "\ufeffprompt,answer\n\"a, \"\"b\"\"\",1.50\n\ufeffprompt,answer\nc,007\n",
		"excel.csv":     "sep=;\nSums, spring\nprompt;answer\n\"a, \"\"b\"\"\";1.50\nc;007\n",
		"unquoted.tsv":  "answer\tprompt\n1.50\ta, \"b\"\n007\tc",
		"misnamed.data": "prompt|answer\na, \"b\"|1.50\nc|007",
	} {
		got, err := ReadExamples(write(t, name, content), PromptOptions{})
		require.NoError(t, err, name)
		require.Len(t, got, 2, name)
		for i := range got {
			assert.JSONEq(t, string(want[i].Row), string(got[i].Row), name)
			got[i].Line, got[i].Row = want[i].Line, want[i].Row
		}
		assert.Equal(t, want, got, name)
	}
}

func TestPromptsAndAnswers(t *testing.T) {
	for _, c := range []struct {
		row            string
		options        PromptOptions
		prompt, answer string
	}{
		{`{"prompt": "q", "answer": 1.50}`, PromptOptions{System: "s"}, "system: s|user: q", "1.50"},
		{`{"prompt": "q", "answer": 12345678901234567890}`, PromptOptions{}, "user: q", "12345678901234567890"},
		{`{"prompt": "q", "answer": "no", "ground_truth": true}`, PromptOptions{}, "user: q", "true"},
		{`{"prompt": "q", "answer": null}`, PromptOptions{}, "user: q", ""},
		{`{"Question": "q", "label": 0}`, PromptOptions{Prompt: "question", Answer: "label"}, "user: q", "0"},
		{`{"prompt": "no", "prompt_messages": [{"role": "system", "content": "own"}, {"role": "user", "content": "q"}]}`,
			PromptOptions{System: "s"}, "system: own|user: q", ""},
		{`{"prompt": "[{\"role\": \"user\", \"content\": \"q\"}]"}`, PromptOptions{}, "user: q", ""},
		{`{"a": 2.0, "b c": "{a}"}`, PromptOptions{Template: `{a} and {b c} in \boxed{{}} or {{{a}}}`}, `user: 2.0 and {a} in \boxed{} or {2.0}`, ""},
	} {
		got, err := ReadExamples(write(t, "f.jsonl", c.row), c.options)
		require.NoError(t, err, c.row)
		assert.Equal(t, c.prompt, transcript(got[0].Messages))
		assert.Equal(t, c.answer, got[0].Answer)
		assert.Equal(t, c.answer != "", got[0].HasAnswer)
		assert.False(t, got[0].AnswerIsJSON)
		assert.JSONEq(t, c.row, string(got[0].Row))
	}
	got, err := ReadExamples(write(t, "f.jsonl", `{"prompt": "q", "answer": [1, 2]}`), PromptOptions{})
	require.NoError(t, err)
	assert.Equal(t, "[1,2]", got[0].Answer)
	assert.True(t, got[0].AnswerIsJSON)
}

func TestIDsAreBenchmaxs(t *testing.T) {
	got, err := ReadExamples(write(t, "f.jsonl", `{"b":1,"a":"é<"}
{ "a": "\u00e9\u003c", "b": 1.0 }
{"b":"1","a":"é<"}`), PromptOptions{Prompt: "a"})
	require.NoError(t, err)
	assert.Equal(t, "dcd4a8f598b4618de4ace20775df79a9decfc109510b912e1c7042f28a473574", got[0].ID)
	assert.Equal(t, got[0].ID, got[1].ID)
	assert.NotEqual(t, got[0].ID, got[2].ID)
}

func TestExampleRefusals(t *testing.T) {
	const rows = `{"question": "q", "label": "a"}` + "\n" + `{"question": "r", "label": "b"}`
	for _, c := range []struct {
		name, content string
		options       PromptOptions
		want          string
	}{
		{"f.jsonl", rows, PromptOptions{}, `:1: no column "prompt_messages" or "prompt"; the columns are "question", "label"`},
		{"f.jsonl", rows, PromptOptions{Prompt: "question", Answer: "lable"}, `no column "lable" (did you mean "label"?)`},
		{"f.jsonl", rows, PromptOptions{Template: "{text}"}, `no column "text"`},
		{"f.jsonl", rows, PromptOptions{Template: `{question} \boxed{}`}, `stray "{}"`},
		{"f.jsonl", rows, PromptOptions{Template: "{{question}}"}, "names no column"},
		{"f.jsonl", `{"a": null, "b": " "}`, PromptOptions{Template: "{a} times {b}"}, ":1: every column that env.template names is empty"},
		{"f.jsonl", rows + "\n{}", PromptOptions{Prompt: "question"}, `:3: no column "question"`},
		{"f.jsonl", `{"prompt": " "}`, PromptOptions{}, `:1: the column "prompt" is empty`},
		{"f.jsonl", `{"prompt": [` + userTurn + "," + replyTurn + `]}`, PromptOptions{}, "ends with an assistant message"},
		{"f.csv", "Title\nquestion;label\nq;a\n", PromptOptions{}, `:2: no column "prompt_messages" or "prompt"; the columns are "question", "label"`},
		{"f.csv", "kind,text\nreply,a\nprompt,b\nprompt,c\n", PromptOptions{}, `:1: no column`},
	} {
		_, err := ReadExamples(write(t, c.name, c.content), c.options)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "\n", "said once")
		assert.True(t, usage.Is(err))
	}
}

func TestAColumnIsFoundInAnyCaseAndAnExactMatchWins(t *testing.T) {
	row := []byte(`{"Tests": 1, "Team": 2, "team": 3}`)
	for name, want := range map[string]string{"tests": "1", "Team": "2", "team": "3", "other": ""} {
		assert.Equal(t, want, string(Column(row, name)), name)
	}
}

func TestInputs(t *testing.T) {
	stdin, err := os.Open(write(t, "f", `{"ids": [0, 7], "note": 1}`+"\n\n"+`{"Text": " a\n", "ids": null}`+"\n"+
		row(`,"tools":[{"type":"function","function":{"name":"f"}}]`, userTurn)))
	require.NoError(t, err)
	original := os.Stdin
	os.Stdin = stdin
	t.Cleanup(func() {
		os.Stdin = original
		assert.NoError(t, stdin.Close())
	})
	got, err := ReadInputs("-")
	require.NoError(t, err)
	require.Len(t, got, 3)
	assert.Equal(t, []Input{{Line: 1, IDs: []int32{0, 7}}, {Line: 3, Text: new(" a\n")}}, got[:2])
	assert.Equal(t, "user: q", transcript(got[2].Conversation.Messages))
	assert.Len(t, got[2].Conversation.Tools, 1)

	for content, want := range map[string]string{
		`{"prompt": "q"}`:           `its fields are "prompt"`,
		`{"ids": [1], "text": "a"}`: "keep only one",
		`{"ids": []}`:               "ids is empty",
		`{"ids": [1, -1]}`:          "ids[1]",
		`{"ids": [1.5]}`:            "ids[0]",
		`{"ids": [4294967297]}`:     "ids[0]",
		`{"text": 1}`:               "text must be a string",
		`{"messages": []}`:          "messages is empty",
		"hello":                     "not valid JSON",
	} {
		_, err := ReadInputs(write(t, "f", content))
		assert.ErrorContains(t, err, want)
	}
}
