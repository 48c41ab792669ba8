package traces

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"hone/internal/data"
	"hone/internal/datagen"
	"hone/internal/usage"
)

func options(t *testing.T, from, as string) Options {
	return Options{Options: datagen.Options{Dir: t.TempDir(), Seed: 42, Similarity: 0.8}, From: from, As: as, Relay: 0.8, JudgeThreshold: 0.6}
}

func lines(t *testing.T, path string) []string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

// convert returns the training rows and what each filter dropped. SFT rows must pass the strict reader.
func convert(t *testing.T, source string, o Options) (rows []string, dropped map[string]int) {
	t.Helper()
	m, err := Run(t.Context(), source, o)
	require.NoError(t, err)
	if o.As == "sft" {
		_, err := data.ReadSFT(filepath.Join(o.Dir, "train.jsonl"), data.SFTOptions{})
		require.NoError(t, err)
	}
	dropped = map[string]int{}
	for _, stage := range m.Funnel {
		if stage.Dropped > 0 {
			dropped[stage.Filter] = stage.Dropped
			require.NotEmpty(t, stage.Examples[0])
		}
	}
	return lines(t, filepath.Join(o.Dir, "train.jsonl")), dropped
}

const (
	system   = `{"role":"system","content":"You are a shop's assistant."}`
	asked    = system + `,{"role":"user","content":"Where is my order? I am [EMAIL_1]."}`
	called   = `{"role":"assistant","content":"","tool_calls":[{"id":"c1","type":"function","function":{"name":"find_order","arguments":"{\"email\":\"[EMAIL_1]\"}"}}]}`
	answered = asked + `,` + called + `,{"role":"tool","content":"{\"owner\":\"[EMAIL_1]\",\"eta\":\"Friday\"}","tool_call_id":"c1"}`
	tools    = `"tools":[{"type":"function","function":{"name":"find_order","description":"Find an order.","parameters":{"type":"object","properties":{"email":{"type":"string"}}}}}]`
	socks    = system + `,{"role":"user","content":"Can I return socks?"}`
	good     = `{"role":"assistant","content":"Yes, unworn and within 30 days."}`
	bad      = `{"role":"assistant","content":"I have no idea."}`
)

// wanted is what each file in testdata gives.
var wanted = map[string][]string{
	"sft": {
		`{"messages":[` + answered + `,{"role":"assistant","content":"It should reach you on Friday, café and all."}],` + tools + `,"metadata":{"trace_id":"t1"}}`,
		`{"messages":[` + socks + `,` + good + `],"metadata":{"trace_id":"t2"}}`,
		`{"messages":[` + socks + `,` + bad + `],"metadata":{"trace_id":"t3"}}`,
	},
	"grpo": {
		`{"prompt_messages":[` + asked + `],"ground_truth":` + called + `,` + tools + `,"metadata":{"trace_id":"t1"}}`,
		`{"prompt_messages":[` + answered + `],"ground_truth":{"role":"assistant","content":"It should reach you on Friday, café and all."},` + tools + `,"metadata":{"trace_id":"t1"}}`,
		`{"prompt_messages":[` + socks + `],"ground_truth":` + good + `,"metadata":{"trace_id":"t2"}}`,
		`{"prompt_messages":[` + socks + `],"ground_truth":` + bad + `,"metadata":{"trace_id":"t3"}}`,
	},
	"dpo": {
		`{"prompt":[` + socks + `],"chosen":[` + good + `],"rejected":[` + bad + `],` +
			`"metadata":{"chosen_score":1,"rejected_score":0,"rejected_trace_id":"t3","trace_id":"t2"}}`,
	},
}

// asTable saves records as a CSV export does, with JSON in its cells.
func asTable(t *testing.T, records []string) []byte {
	columns := map[string]gjson.Result{}
	for _, record := range records {
		maps.Copy(columns, gjson.Parse(record).Map())
	}
	table := [][]string{slices.Sorted(maps.Keys(columns))}
	for _, record := range records {
		var cells []string
		for _, column := range table[0] {
			cells = append(cells, gjson.Get(record, column).String())
		}
		table = append(table, cells)
	}
	for i, column := range table[0] {
		table[0][i] = strings.ToUpper(strings.ReplaceAll(column, "Id", "_id"))
	}
	b := *bytes.NewBufferString("An export\n")
	require.NoError(t, csv.NewWriter(&b).WriteAll(table))
	return b.Bytes()
}

func TestEveryExportGivesTheSameRows(t *testing.T) {
	for from := range providers {
		records := lines(t, "testdata/"+from+".jsonl")
		for name, content := range map[string][]byte{
			"a.jsonl":   []byte(strings.Join(records, "\r\n")),
			"a.json":    []byte("\uFEFF[" + strings.Join(records, ",\n") + "]"),
			"page.json": []byte(`{"data":[` + strings.Join(records, ",") + "]}"),
			"a.csv":     asTable(t, records),
			"b.jsonl":   []byte(strings.NewReplacer(`"llm"`, `" LLM "`, `"GENERATION"`, `" Generation "`).Replace(strings.Join(records, "\n"))),
		} {
			dir := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
			for as, want := range wanted {
				rows, _ := convert(t, dir, options(t, from, as))
				assert.Equal(t, want, rows, "%s %s %s", from, name, as)
			}
		}
	}
}

// export saves each conversation as Langfuse generations, one for each reply. A conversation is
// turns of user and assistant in turn, where "call" is a tool call and the text after it its result.
func export(t *testing.T, session func(i int) string, conversations ...[]string) string {
	var b bytes.Buffer
	for i, texts := range conversations {
		var messages []any
		role := "user"
		for j, text := range texts {
			m := map[string]any{"role": role, "content": text}
			if text == "call" {
				m = map[string]any{"role": role, "tool_calls": []any{map[string]any{"function": map[string]any{"name": "look", "arguments": `{"n":1}`}}}}
			}
			if role == "assistant" {
				require.NoError(t, json.NewEncoder(&b).Encode(map[string]any{
					"id": "g", "traceId": fmt.Sprintf("t%03d-%02d", i, j), "sessionId": session(i), "type": "GENERATION", "input": messages, "output": m,
				}))
			}
			messages = append(messages, m)
			if role != "assistant" {
				role = "assistant"
			} else if role = "user"; text == "call" {
				role = "tool"
			}
		}
	}
	path := filepath.Join(t.TempDir(), "export.jsonl")
	require.NoError(t, os.WriteFile(path, b.Bytes(), 0o600))
	return path
}

func noSession(int) string { return "" }

func weights(row string) (all []int64) {
	for _, m := range gjson.Get(row, `messages.#(role=="assistant")#`).Array() {
		all = append(all, first(gjson.Parse(`{"m":`+m.Raw+`,"default":1}`), "m.weight", "default").Int())
	}
	return all
}

func TestFiltersWeighTurnsAndDeleteNone(t *testing.T) {
	long := []string{"Hi", "Hello! How can I help you today?", "Is it raining?", "call", "heavy rain in Oslo until noon",
		"Heavy rain in Oslo until noon.", "Should I cycle, bo@example.com asks?", "No.", "Book a taxi", "call"}
	o := options(t, "langfuse", "sft")
	rows, dropped := convert(t, export(t, noSession, long, long,
		[]string{"What is your address?", "Write to help@example.com, any time."},
		[]string{"what is your address", "Write to desk@example.com any time!"},
		[]string{"Thanks", "You're welcome!"},
	), o)
	require.Len(t, rows, 2)
	assert.Equal(t, []int64{0, 1, 0, 1}, weights(rows[0]))
	assert.Equal(t, `{"name":"look","parameters":{"properties":{"n":{"type":"number"}},"type":"object"}}`, gjson.Get(rows[0], "tools.0.function").Raw)
	assert.Equal(t, map[string]int{"exact duplicate": 5, "last call has no result": 1, "trivial": 2, "relays a tool result": 1, "near duplicate": 1}, dropped)
	assert.NotContains(t, strings.Join(lines(t, filepath.Join(o.Dir, "manifest.json")), ""), "@example.com")
}

func TestASessionAndSimilarPromptsStayOnOneSide(t *testing.T) {
	var conversations [][]string
	for i := range 60 { // three to a session, and two sessions to a prompt
		conversations = append(conversations, []string{fmt.Sprintf("q%dx%d", i/6, i%3), fmt.Sprint("a", i), fmt.Sprint("more", i), fmt.Sprint("b", i)})
	}
	o := options(t, "langfuse", "grpo")
	o.EvalFraction = 0.2
	convert(t, export(t, func(i int) string { return fmt.Sprint(i / 3) }, conversations...), o)
	held := map[string]int{}
	for _, row := range lines(t, filepath.Join(o.Dir, "eval.jsonl")) {
		require.Equal(t, gjson.String, gjson.Get(row, "ground_truth").Type, "no turn calls a tool")
		held[gjson.Get(row, "prompt_messages.0.content").Str[:2]]++
	}
	assert.Equal(t, []int{12, 12}, slices.Collect(maps.Values(held)))
}

func TestJudgeRepeatsNoCallAndSeesNoSecret(t *testing.T) {
	var calls atomic.Int32
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.NotContains(t, string(body), "@example.com")
		turn := gjson.Get(gjson.GetBytes(body, "messages.1.content").Str, "turn.content").Str
		if turn == "fair" && down.Load() {
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		calls.Add(1)
		reply := map[string]string{"strong": `<think>score: 0</think>{"score": 0.9}`, "fair": "0.6", "weak": "Score: 0.5.", "odd": "Score: 1/10"}[turn]
		_, _ = fmt.Fprintf(w, `{"choices":[{"message":{"role":"assistant","content":%q}}]}`, reply)
	}))
	defer server.Close()
	source := export(t, noSession, []string{"I am ana@example.com", "strong", "b", "weak", "c", "fair", "d", "odd"})
	o := options(t, "langfuse", "sft")
	o.Judge, o.JudgeModel = "pivot", datagen.ModelOptions{BaseURL: server.URL, Model: "judge", Concurrency: 1}
	down.Store(true)
	_, err := Run(t.Context(), source, o)
	require.ErrorContains(t, err, "402")
	require.NoFileExists(t, filepath.Join(o.Dir, "train.jsonl"))
	down.Store(false)
	rows, dropped := convert(t, source, o)
	assert.Equal(t, []int64{1, 0, 1, 0}, weights(rows[0]))
	assert.Equal(t, map[string]int{"judge": 1, "judge gave no score": 1}, dropped)
	assert.EqualValues(t, 5, calls.Load(), "one for each turn, and a second try for the odd one")
}

func TestRecordedScoresFilter(t *testing.T) {
	o := options(t, "braintrust", "sft")
	o.MinScore = new(0.5)
	rows, dropped := convert(t, "testdata/braintrust.jsonl", o)
	assert.Equal(t, wanted["sft"][1:2], rows)
	assert.Equal(t, map[string]int{"no score": 2, "low score": 1}, dropped)
}

func TestMistakesAreNamed(t *testing.T) {
	for want, change := range map[string]func(*Options){
		`"run_type" is "llm"`:    func(o *Options) { o.From = "langsmith" },
		"the scores are helpful": func(o *Options) { o.Score = "helpfull" },
		"in no pair: dropped 2":  func(o *Options) { o.Margin = 1 },
		"--since and --until":    func(o *Options) { o.Since = parseTime("2026-03-02") },
		"--redact":               func(o *Options) { o.Redact = []string{"("} },
		"no model is named":      func(o *Options) { o.Judge = "pivot" },
	} {
		o := options(t, "braintrust", "dpo")
		change(&o)
		_, err := Run(t.Context(), "testdata/braintrust.jsonl", o)
		assert.ErrorContains(t, err, want)
		assert.True(t, usage.Is(err), err)
	}
	_, err := Run(t.Context(), "missing.jsonl", options(t, "braintrust", "sft"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestAPromptThatTheJudgeAlwaysRefusesCostsOnlyItsTurn(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch gjson.Get(gjson.GetBytes(body, "messages.1.content").Str, "turn.content").Str {
		case "long":
			http.Error(w, `{"error":{"code":"context_length_exceeded"}}`, http.StatusBadRequest)
		case "huge":
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		case "rude":
			http.Error(w, `{"error":{"code":"content_filter"}}`, http.StatusBadRequest)
		case "cut":
			_, _ = io.WriteString(w, `{"choices":[{"finish_reason":"length","message":{"content":"Score: 1"}}]}`)
		default:
			_, _ = io.WriteString(w, `{"choices":[{"message":{"content":"1"}}]}`)
		}
	}))
	defer server.Close()
	o := options(t, "langfuse", "sft")
	o.Judge, o.JudgeModel = "pivot", datagen.ModelOptions{BaseURL: server.URL, Model: "judge", Concurrency: 2}
	rows, dropped := convert(t, export(t, noSession, []string{"a", "long", "b", "huge", "c", "rude", "d", "cut", "e", "fine"}), o)
	assert.Equal(t, []int64{0, 0, 0, 0, 1}, weights(rows[0]))
	assert.Equal(t, map[string]int{"judge gave no score": 4}, dropped)
}

func TestWhatIsPassedOverIsCounted(t *testing.T) {
	dir, call := t.TempDir(), `{"id":"%s","type":"GENERATION","startTime":"%[1]s","input":"Which day?","output":"It is %[1]s."}`+"\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.jsonl"), []byte(fmt.Sprintf(call, "2026-01-01")+fmt.Sprintf(call, "2026-03-01")), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "b.jsonl.zst"), nil, 0o600))
	o := options(t, "langfuse", "sft")
	o.Since = parseTime("2026-02-01")
	_, dropped := convert(t, dir, o)
	assert.Equal(t, map[string]int{"outside the dates": 1}, dropped)
	assert.Contains(t, strings.Join(lines(t, filepath.Join(o.Dir, "manifest.json")), ""), "b.jsonl.zst")
}
