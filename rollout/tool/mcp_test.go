package tool_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/failure"
	"hone/rollout/tool"
)

// TestMain lets the test binary be an MCP server over stdio.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "serve-mcp" {
		_ = newServer().Run(context.Background(), &mcp.StdioTransport{})
		return
	}
	os.Exit(m.Run())
}

func newServer() *mcp.Server {
	type action struct {
		Do string `json:"do"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	for _, name := range []string{"act", "other"} {
		mcp.AddTool(server, &mcp.Tool{Name: name, Description: "Acts."}, func(ctx context.Context, r *mcp.CallToolRequest, a action) (*mcp.CallToolResult, any, error) {
			switch a.Do {
			case "refuse":
				return nil, nil, errors.New("not that")
			case "die":
				_, _ = fmt.Fprint(os.Stderr, "died.")
				os.Exit(1)
			case "hang":
				<-ctx.Done()
			case "episode":
				a.Do = fmt.Sprint(r.Params.Meta["hone/episode"])
			case "pid":
				a.Do = fmt.Sprint(os.Getpid())
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: a.Do}}}, nil, nil
		})
	}
	return server
}

func TestAnMCPCommandIsRestarted(t *testing.T) {
	program, err := os.Executable()
	require.NoError(t, err)
	set := open(t, tool.Options{}, tool.Spec{Kind: "mcp", Command: []string{program, "serve-mcp"}, Only: []string{"act"}, TimeoutSeconds: 1})
	require.Len(t, set.Definitions(), 1)
	e := start(t, set)
	require.Equal(t, "Error: not that", e.with("act", "do", "refuse"))
	require.Contains(t, e.call("act", `{}`), "missing property 'do'")

	pid, err := strconv.Atoi(e.with("act", "do", "pid"))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	for syscall.Kill(pid, 0) == nil { // A call that reached it as it died would not be sent again.
		time.Sleep(time.Millisecond)
	}
	var calls sync.WaitGroup
	pids := make([]string, 8)
	for i := range pids {
		other := start(t, set)
		calls.Go(func() {
			var err error
			pids[i], err = other.Call(t.Context(), "act", []byte(`{"do":"pid"}`))
			assert.NoError(t, err)
		})
	}
	calls.Wait()
	for _, each := range pids {
		require.Equal(t, pids[0], each, "one new server takes all the calls")
	}

	require.Error(t, e.fails("act", `{"do":"die"}`))
	require.ErrorContains(t, e.fails("act", `{"do":"hang"}`), "did not answer")
	pid, err = strconv.Atoi(e.with("act", "do", "pid"))
	require.NoError(t, err)
	require.NoError(t, set.Close())
	require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
}

func TestAnMCPCommandThatCannotStartIsQuoted(t *testing.T) {
	_, err := tool.Open(t.Context(), []tool.Spec{{Kind: "mcp", Command: []string{"sh", "-c", "echo no database >&2"}}}, tool.Options{})
	require.ErrorContains(t, err, "no database")
}

func TestAnMCPServerOverHTTP(t *testing.T) {
	var handler atomic.Pointer[mcp.StreamableHTTPHandler]
	restart := func() {
		server := newServer()
		handler.Store(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	}
	restart()
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer open-sesame" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if code := status.Load(); code != 0 {
			w.WriteHeader(int(code))
		} else {
			handler.Load().ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	spec := tool.Spec{Kind: "mcp", URL: server.URL}
	_, err := tool.Open(t.Context(), []tool.Spec{spec}, tool.Options{})
	require.True(t, failure.IsRejected(err), "%v", err)

	t.Setenv("MCP_KEY", "open-sesame")
	spec.APIKeyEnv = "MCP_KEY"
	set := open(t, tool.Options{}, spec)
	e := start(t, set)
	require.Equal(t, "<é>", e.with("act", "do", "<é>"))
	require.Equal(t, e.with("act", "do", "episode"), e.with("act", "do", "episode"))
	require.NotEqual(t, e.with("act", "do", "episode"), start(t, set).with("act", "do", "episode"))
	restart()
	require.Equal(t, "again", e.with("other", "do", "again"))
	status.Store(http.StatusServiceUnavailable)
	require.ErrorContains(t, e.fails("act", `{"do":"x"}`), "503")
	status.Store(http.StatusForbidden)
	require.True(t, failure.IsRejected(e.fails("act", `{"do":"x"}`)))
	status.Store(0)
	require.Equal(t, "back", e.with("act", "do", "back"))

	_, err = tool.Open(t.Context(), []tool.Spec{spec, spec}, tool.Options{})
	require.ErrorContains(t, err, `two tools are named "act"`)
	spec.Only = []string{"othr"}
	_, err = tool.Open(t.Context(), []tool.Spec{spec}, tool.Options{})
	require.ErrorContains(t, err, `did you mean "other"`)
}
