package tool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/corpus"
	"hone/internal/data"
	"hone/internal/failure"
	"hone/internal/testkit/sandboxtest"
	"hone/internal/usage"
	"hone/rollout/tool"
)

func open(t *testing.T, o tool.Options, specs ...tool.Spec) *tool.Set {
	t.Helper()
	set, err := tool.Open(t.Context(), specs, o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, set.Close()) })
	return set
}

type episode struct {
	*testing.T
	*tool.Session
}

func start(t *testing.T, set *tool.Set) episode {
	s := set.Start(data.Example{Row: json.RawMessage(`{"city":"Oslo"}`)})
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return episode{t, s}
}

func (e episode) call(name, arguments string) string {
	e.Helper()
	text, err := e.Call(e.Context(), name, json.RawMessage(arguments))
	require.NoError(e, err)
	return text
}

func (e episode) with(name, key, value string) string {
	e.Helper()
	arguments, _ := json.Marshal(map[string]string{key: value})
	return e.call(name, string(arguments))
}

func (e episode) fails(name, arguments string) error {
	e.Helper()
	_, err := e.Call(e.Context(), name, json.RawMessage(arguments))
	require.Equal(e, "tool_error", failure.Reason(err), "%v", err)
	return err
}

func write(t *testing.T, name, text string) (dir string) {
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	return dir
}

func TestCheckNamesEachMistake(t *testing.T) {
	const url = "http://127.0.0.1/x"
	for want, spec := range map[string]tool.Spec{
		"kind is missing":                        {},
		`did you mean "search"`:                  {Kind: "serch"},
		"hits does not apply to the kind python": {Kind: "python", Hits: 3},
		"hits must be above 0":                   {Kind: "search", Hits: -1},
		"a name may hold only":                   {Kind: "shell", Name: "a b"},
		"mounts must be absolute":                {Kind: "shell", Mounts: []string{"data"}},
		`as in "tools.py:lookup"`:                {Kind: "function", Function: "lookup"},
		"needs a name and a url":                 {Kind: "http", URL: url},
		"not the key itself":                     {Kind: "http", Name: "a", URL: url, APIKeyEnv: "sk-123"},
		`type = "object"`:                        {Kind: "http", Name: "a", URL: url, Parameters: map[string]any{"city": "string"}},
		"no URLLoader":                           {Kind: "http", Name: "a", URL: url, Parameters: map[string]any{"type": "object", "$ref": "file://" + write(t, "s.json", "{}") + "/s.json"}},
		"either url or command":                  {Kind: "mcp"},
		"the same name":                          {Kind: "calculator"},
	} {
		err := tool.Check([]tool.Spec{{Kind: "calculator"}, spec})
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "tool 2 ")
		require.NotContains(t, err.Error(), "sk-123")
		require.True(t, usage.Is(err))
	}
}

func TestMistakesGoBackToTheModel(t *testing.T) {
	echo := tool.Func{
		Name:       "echo",
		Parameters: json.RawMessage(`{"type":"object","properties":{"n":{"type":"integer","maximum":9}},"required":["n"],"additionalProperties":false}`),
		Call: func(_ context.Context, _ data.Example, arguments json.RawMessage) (string, error) {
			return string(arguments), nil
		},
	}
	e := start(t, open(t, tool.Options{Go: []tool.Func{echo}}, tool.Spec{Kind: "calculator"}))
	require.Equal(t, `Error: there is no tool named "eco"; the tools are: calculator, echo`, e.call("eco", `{}`))
	for arguments, want := range map[string]string{
		``:                    "missing property 'n'",
		`[1]`:                 "they must be a JSON object",
		`{"n":1} x`:           "they must be a JSON object",
		`{"n":"1"}`:           "n: got string, want integer",
		`{"n":10}`:            "n: maximum: got 10, want 9",
		`{"n":1e999999}`:      "a number is out of range",
		`{"c":1,"b":1,"a":1}`: "additional properties 'a', 'b', 'c' not allowed; missing property 'n'",
	} {
		require.Equal(t, "Error: bad arguments for echo: "+want, e.call("echo", arguments))
	}
	require.Equal(t, `{"n":1}`, e.call("echo", `"{\"n\":1}"`))
}

func TestSearchShowsEveryIDWithinItsLimit(t *testing.T) {
	var rows string
	for i := range 5 {
		rows += fmt.Sprintf(`{"id":"c%d","text":"otter %s"}`+"\n", i, strings.Repeat("é ", 200))
	}
	dir := write(t, "chunks.jsonl", rows+`{"id":"b","text":"Beavers build dams."}`)
	t.Setenv("HONE_HOME", t.TempDir())
	store, err := corpus.Open(t.Context(), corpus.Config{Path: filepath.Join(dir, "chunks.jsonl")})
	require.NoError(t, err)
	defer func() { _ = store.Close() }()
	e := start(t, open(t, tool.Options{Corpus: store}, tool.Spec{Kind: "search"}, tool.Spec{Kind: "search", Name: "wide", Hits: 5, MaxOutput: 300}))
	require.Equal(t, "[b] Beavers build dams.", e.with("search", "query", `"dams (`))
	require.Equal(t, "No results.", e.with("search", "query", "zebra"))
	require.Equal(t, 3, strings.Count(e.with("search", "query", "otter"), "[c"))
	wide := e.with("wide", "query", "otter")
	require.Equal(t, 5, strings.Count(wide, "] otter"))
	require.InDelta(t, 290, len(wide), 10)

	_, err = tool.Open(t.Context(), []tool.Spec{{Kind: "search"}}, tool.Options{})
	require.ErrorContains(t, err, "[corpus]")
}

func TestCodeKeepsFilesWithinAnEpisodeOnly(t *testing.T) {
	sandboxtest.Need(t)
	set := open(t, tool.Options{}, tool.Spec{Kind: "python"}, tool.Spec{Kind: "shell", MaxOutput: 400}, tool.Spec{Kind: "shell", Name: "brief", TimeoutSeconds: 0.1})
	first, second := start(t, set), start(t, set)
	require.Equal(t, "(no output)", first.with("shell", "command", "cat\necho 21 >n"))
	require.Equal(t, "a\n42", first.with("python", "code", "print('a')\nint(open('n').read()) * 2"))
	require.Equal(t, "cat: n: No such file or directory\n(exit code 1)", second.with("shell", "command", "cat n"))
	require.Regexp(t, `(?s)^Traceback[^\n]*\n  File "<code>", line 2.*ZeroDivisionError.*exit code 1\)$`, first.with("python", "code", "x = 0\n1 / x"))
	require.Equal(t, "(stopped at the time limit)", first.with("brief", "command", "sleep 100"))
	require.Regexp(t, `(?s)^1\n2\n[\d\n]*\[588595 bytes cut\][\d\n]*100000$`, first.with("shell", "command", "seq 100000"))
	require.Equal(t, "ok", first.with("shell", "command", "#"+strings.Repeat("x", 200_000)+"\necho ok"))

	_, err := tool.Open(t.Context(), []tool.Spec{{Kind: "python", Interpreter: "/opt/none/python"}}, tool.Options{})
	require.ErrorContains(t, err, "does not start in the sandbox")
}

func TestCodeIsRefusedWithoutASandbox(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := tool.Open(t.Context(), []tool.Spec{{Kind: "shell"}}, tool.Options{})
	require.ErrorContains(t, err, "install bubblewrap")
	require.True(t, usage.Is(err))
}

func TestAPythonFunction(t *testing.T) {
	dir := write(t, "tools.py", `
import os
def forecast(days: int, *, example):
    """Say the weather."""
    if days < 0:
        raise ValueError("days cannot be negative")
    if days == 13:
        os._exit(1)
    return f"{example['city']}: {10 // days} mm"
`)
	set := open(t, tool.Options{Dir: dir}, tool.Spec{Kind: "function", Function: "tools.py:forecast"})
	require.JSONEq(t, `{"type":"function","function":{"name":"forecast","description":"Say the weather.",
		"parameters":{"type":"object","properties":{"days":{"type":"integer"}},"required":["days"]}}}`, string(set.Definitions()[0]))
	e := start(t, set)
	require.Equal(t, "Error: days cannot be negative", e.call("forecast", `{"days":-1}`))
	require.Regexp(t, "^Error: .*hours", e.call("forecast", `{"days":1,"hours":2}`))
	require.ErrorContains(t, e.fails("forecast", `{"days":0}`), "ZeroDivisionError")
	require.Error(t, e.fails("forecast", `{"days":13}`))
	require.Equal(t, "Oslo: 5 mm", e.call("forecast", `{"days":2}`))
}

func TestAnHTTPTool(t *testing.T) {
	const key = "a-key-of-some-length"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var status struct{ Code int }
		switch _ = json.Unmarshal(body, &status); {
		case r.Header.Get("Authorization") != "Bearer "+key:
			http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
		case status.Code != 0:
			w.Header().Set("Retry-After", "0")
			http.Error(w, "no such order", status.Code)
		default:
			_, _ = fmt.Fprintf(w, "%q", r.Header.Get("Hone-Episode")+" "+key)
		}
	}))
	defer server.Close()
	spec := tool.Spec{Kind: "http", Name: "order", URL: server.URL, APIKeyEnv: "ORDER_KEY"}
	_, err := tool.Open(t.Context(), []tool.Spec{spec}, tool.Options{})
	require.ErrorContains(t, err, "ORDER_KEY")

	t.Setenv("ORDER_KEY", key)
	set := open(t, tool.Options{}, spec)
	e := start(t, set)
	require.NotContains(t, e.call("order", `{}`), key)
	require.Equal(t, e.call("order", `{}`), e.call("order", `{}`))
	require.NotEqual(t, e.call("order", `{}`), start(t, set).call("order", `{}`))
	require.Equal(t, "Error: no such order", e.call("order", `{"code":422}`))
	require.ErrorContains(t, e.fails("order", `{"code":404}`), "404")

	t.Setenv("ORDER_KEY", "a-key-that-is-wrong")
	err = start(t, open(t, tool.Options{}, spec)).fails("order", `{}`)
	require.True(t, failure.IsRejected(err))
	require.NotContains(t, err.Error(), "a-key-that-is-wrong")
}
