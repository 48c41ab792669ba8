package tool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"hone/internal/failure"
	"hone/internal/sandbox"
	"hone/internal/secret"
	"hone/internal/suggest"
	"hone/internal/tether"
	"hone/internal/usage"
	"hone/internal/web"
)

// mcpServer is one MCP server, which all episodes share. A connection that breaks is replaced by the next call.
type mcpServer struct {
	spec    Spec
	options Options
	key     string

	turn    chan struct{} // held to read or replace session; unlike a mutex, waiting for it can be cancelled
	session *mcp.ClientSession
	closing sync.WaitGroup
}

func (set *Set) addMCP(ctx context.Context, spec Spec, o Options) error {
	key, err := web.Key(spec.APIKeyEnv)
	if err != nil {
		return err
	}
	server := &mcpServer{spec: spec, options: o, key: key, turn: make(chan struct{}, 1)}
	set.closers = append(set.closers, server.close)
	tools, err := server.list(ctx)
	if err != nil {
		return server.failure(err)
	}
	var names []string
	for _, t := range tools {
		names = append(names, t.Name)
		if len(spec.Only) > 0 && !slices.Contains(spec.Only, t.Name) {
			continue
		}
		call := func(ctx context.Context, s *Session, arguments json.RawMessage) (string, error) {
			return server.call(ctx, s.id, t.Name, arguments)
		}
		if err := set.add(spec, definition{t.Name, t.Description, encode(t.InputSchema)}, call); err != nil {
			return err
		}
	}
	if len(names) == 0 {
		return usage.Errorf("the MCP server offers no tools")
	}
	for _, name := range spec.Only {
		if !slices.Contains(names, name) {
			return usage.Errorf("only: the server has no tool %q%s; it has %s", name, suggest.Hint(name, names), strings.Join(names, ", "))
		}
	}
	return nil
}

// list returns the server's tools by name, since their order reaches the prompt and a run must repeat.
func (m *mcpServer) list(ctx context.Context) (tools []*mcp.Tool, _ error) {
	session, err := m.connect(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	for t, err := range session.Tools(ctx, nil) {
		if err != nil {
			return nil, err
		}
		tools = append(tools, t)
	}
	slices.SortFunc(tools, func(a, b *mcp.Tool) int { return strings.Compare(a.Name, b.Name) })
	return tools, nil
}

func (m *mcpServer) connect(ctx context.Context) (*mcp.ClientSession, error) {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if m.session != nil {
		return m.session, nil
	}
	ctx, cancel := context.WithTimeout(ctx, max(m.spec.timeout(0), defaultTimeout))
	defer cancel()
	stderr := &serverLog{log: m.options.Log, kept: sandbox.Output{Limit: 1000}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "hone", Version: "1"}, nil).Connect(ctx, m.transport(stderr), nil)
	if err != nil {
		return nil, fmt.Errorf("connecting to the MCP server: %w%s", err, stderr.quote())
	}
	m.session = session
	return session, nil
}

func (m *mcpServer) transport(stderr io.Writer) mcp.Transport {
	if m.spec.URL != "" {
		client := &http.Client{Transport: bearer(m.key), CheckRedirect: web.StayOnHost}
		return &mcp.StreamableClientTransport{Endpoint: m.spec.URL, HTTPClient: client, DisableStandaloneSSE: true}
	}
	cmd := tether.Command(m.spec.Command[0], m.spec.Command[1:]...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = m.options.Dir, stderr, time.Second
	return pipes{&mcp.CommandTransport{Command: cmd, TerminateDuration: 2 * time.Second}}
}

// pipes is a command's transport that, like web.Once, notes each message which reaches the server.
type pipes struct{ mcp.Transport }

func (p pipes) Connect(ctx context.Context) (mcp.Connection, error) {
	connection, err := p.Transport.Connect(ctx)
	return pipe{connection}, err
}

type pipe struct{ mcp.Connection }

func (p pipe) Write(ctx context.Context, message jsonrpc.Message) error {
	err := p.Connection.Write(ctx, message)
	if err == nil {
		web.Deliver(ctx)
	}
	return err
}

// drop retires a session, unless another call has already. Calls that are still running on it may finish.
func (m *mcpServer) drop(session *mcp.ClientSession) {
	m.turn <- struct{}{}
	defer func() { <-m.turn }()
	if session != nil && m.session == session {
		m.session = nil
		m.closing.Go(func() { _ = session.Close() })
	}
}

func (m *mcpServer) close() error {
	m.drop(m.session)
	m.closing.Wait()
	return nil
}

// call tries a second time only if the first cannot have run: the server had died or forgotten the session before it.
func (m *mcpServer) call(ctx context.Context, episode, name string, arguments json.RawMessage) (string, error) {
	timeout := m.spec.timeout(m.options.Timeout)
	for attempt := 1; ; attempt++ {
		session, err := m.connect(ctx)
		if err != nil {
			return "", m.failure(err)
		}
		callCtx, cancel := context.WithTimeout(ctx, timeout)
		callCtx, delivery := web.Watch(callCtx)
		result, err := session.CallTool(callCtx, &mcp.CallToolParams{Meta: mcp.Meta{"hone/episode": episode}, Name: name, Arguments: arguments})
		timedOut := callCtx.Err() != nil
		cancel()
		answer, answered := errors.AsType[*jsonrpc.Error](err)
		switch {
		case err == nil:
			return m.redact(contentText(result)), nil
		case ctx.Err() != nil:
			return "", ctx.Err()
		case answered && answer.Code == jsonrpc.CodeInvalidParams:
			return mistake("%s", m.redact(answer.Message))
		case answered && delivery.Delivered() && !slices.Contains(brokenCodes, answer.Code):
			return "", m.failure(err)
		}
		m.drop(session)
		if timedOut {
			return "", m.failure(fmt.Errorf("the MCP server did not answer in %v", timeout))
		} else if delivery.Delivered() || attempt == 2 {
			return "", m.failure(err)
		}
	}
}

// brokenCodes are the errors that the SDK itself gives for a connection that is closing or refused.
var brokenCodes = []int64{-32003, -32004, -32005}

func (m *mcpServer) redact(text string) string { return web.Client{Key: m.key}.Redact(text) }

func (m *mcpServer) failure(err error) error {
	redacted := errors.New(m.redact(err.Error()))
	if code, _ := errors.AsType[httpStatus](err); code == http.StatusUnauthorized || code == http.StatusForbidden {
		return failure.Rejected("tool_error", redacted)
	}
	return failure.New("tool_error", redacted)
}

func contentText(result *mcp.CallToolResult) string {
	var parts []string
	for _, content := range result.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			parts = append(parts, text.Text)
		} else if file, ok := content.(*mcp.EmbeddedResource); ok && file.Resource != nil && file.Resource.Text != "" {
			parts = append(parts, file.Resource.Text)
		} else if link, ok := content.(*mcp.ResourceLink); ok {
			parts = append(parts, link.URI)
		} else {
			parts = append(parts, "(content that is not text)")
		}
	}
	if len(parts) == 0 && result.StructuredContent != nil {
		parts = []string{string(encode(result.StructuredContent))}
	}
	text := strings.Join(parts, "\n")
	if result.IsError && !strings.HasPrefix(text, "Error") {
		return "Error: " + text
	}
	return text
}

// bearer sends its key, and keeps the status of a refusal or an outage, which the SDK's errors lose.
type bearer string

type httpStatus int

func (s httpStatus) Error() string { return fmt.Sprintf("HTTP %d %s", int(s), http.StatusText(int(s))) }

func (key bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	if key != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+string(key))
	}
	response, err := web.Once.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if code := response.StatusCode; code == http.StatusUnauthorized || code == http.StatusForbidden || code >= http.StatusTooManyRequests {
		_ = response.Body.Close()
		return nil, httpStatus(code)
	}
	if kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); kind != "text/event-stream" || response.StatusCode >= http.StatusMultipleChoices {
		response.Body = http.MaxBytesReader(nil, response.Body, mcp.DefaultMaxEventSize) // the SDK bounds only events
	}
	return response, nil
}

// serverLog passes on what a server prints, and keeps enough to say why it did not start.
type serverLog struct {
	mu   sync.Mutex
	log  io.Writer
	kept sandbox.Output
}

func (l *serverLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.log != nil {
		_, _ = l.log.Write(p)
	}
	return l.kept.Write(p)
}

func (l *serverLog) quote() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if text := strings.TrimSpace(l.kept.String()); text != "" {
		return "; it printed: " + secret.Hide(text)
	}
	return ""
}
