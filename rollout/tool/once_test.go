package tool_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"hone/internal/failure"
	"hone/rollout/tool"
)

// mishaps are what a server may do once it has acted on a call.
var mishaps = map[string]http.HandlerFunc{
	"408":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestTimeout) },
	"500":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
	"503":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
	"hang up": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	"stall":   func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	"loop":    func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/", http.StatusTemporaryRedirect) },
	"half an answer": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", "99")
		_, _ = io.WriteString(w, "{")
	},
}

// intercept serves MCP, but for the requests whose body has "odd" in it and that handle takes.
func intercept(t *testing.T, handle func(http.ResponseWriter, *http.Request) (taken bool)) *httptest.Server {
	inner := newServer()
	usual := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return inner }, nil)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); !bytes.Contains(body, []byte(`"odd"`)) || !handle(w, r) {
			usual.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func TestACallThatReachedItsServerIsNotSentAgain(t *testing.T) {
	for name, mishap := range mishaps {
		for _, spec := range []tool.Spec{{Kind: "http", Name: "act"}, {Kind: "mcp"}} {
			t.Run(spec.Kind+" "+name, func(t *testing.T) {
				var calls atomic.Int32
				server := intercept(t, func(w http.ResponseWriter, r *http.Request) bool {
					calls.Add(1)
					mishap(w, r)
					return true
				})
				least := int32(1)
				if spec.URL = server.URL + "/"; name == "stall" {
					spec.TimeoutSeconds, least = 0.2, 0 // a slow machine may not get to send it
				}
				set := open(t, tool.Options{}, spec)
				require.Equal(t, "tool_error", failure.Reason(start(t, set).fails("act", `{"do":"odd"}`)))
				require.NoError(t, set.Close())
				server.Close()
				require.Contains(t, []int32{least, 1}, calls.Load())
			})
		}
	}
}

func TestACallThatWasTurnedAwayIsSentAgain(t *testing.T) {
	var calls atomic.Int32
	busy := intercept(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case calls.Add(1) == 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case r.URL.Path == "/":
			http.Redirect(w, r, "/moved", http.StatusPermanentRedirect)
		default:
			_, _ = io.WriteString(w, "done")
		}
		return true
	})
	require.Equal(t, "done", start(t, open(t, tool.Options{}, tool.Spec{Kind: "http", Name: "act", URL: busy.URL})).with("act", "do", "odd"))

	// The Python SDK words a session that it has forgotten as an error of JSON-RPC.
	var told atomic.Bool
	restarted := intercept(t, func(w http.ResponseWriter, _ *http.Request) bool {
		if told.Swap(true) {
			return false
		}
		http.Error(w, `{"jsonrpc":"2.0","id":"server-error","error":{"code":-32600,"message":"Session not found"}}`, http.StatusNotFound)
		return true
	})
	require.Equal(t, "odd", start(t, open(t, tool.Options{}, tool.Spec{Kind: "mcp", URL: restarted.URL})).with("act", "do", "odd"))
}

func TestACallThatKillsAnMCPCommandRunsOnce(t *testing.T) {
	program, err := os.Executable()
	require.NoError(t, err)
	var log strings.Builder
	set := open(t, tool.Options{Log: &log}, tool.Spec{Kind: "mcp", Command: []string{program, "serve-mcp"}})
	require.Equal(t, "tool_error", failure.Reason(start(t, set).fails("act", `{"do":"die"}`)))
	require.NoError(t, set.Close())
	require.Equal(t, "died.", log.String())
}
