package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/failure"
	"hone/model/chat"
)

func TestAHistoryMayBeExtendedButNotRewritten(t *testing.T) {
	first := multiply
	first.Message.Content = "<think>\nHm.\n</think>\n\nOne moment."
	type edit = func(*chat.Conversation)
	for _, c := range []struct {
		refusal string
		edit    edit
	}{
		{"", func(*chat.Conversation) {}},
		{"", func(c *chat.Conversation) { c.Messages[1].Content = "One moment." }},
		{"", func(c *chat.Conversation) { c.Tools = []json.RawMessage{[]byte(`{"b":2,"a":1}`)} }},
		{"", func(c *chat.Conversation) {
			c.Messages[1].ToolCalls = calls("calculator", `"{\"expression\":\"6*7\"}"`).Message.ToolCalls
		}},
		{"changed the tools", func(c *chat.Conversation) { c.Tools = nil }},
		{"rewrote message 1", func(c *chat.Conversation) { c.Messages[0].Content += "!" }},
		{"rewrote message 2", func(c *chat.Conversation) { c.Messages[1].Content = "Two moments." }},
		{"rewrote message 2", func(c *chat.Conversation) { c.Messages[1].ToolCalls[0].Function.Arguments = []byte(`{}`) }},
		{"whole history", func(c *chat.Conversation) { c.Messages = c.Messages[:1] }},
		{"did not write", func(c *chat.Conversation) { c.Messages[2].Role = "assistant" }},
	} {
		s := scripted([]Reply{first, says("42")}).Open(Sampling{MaxNewTokens: 10})
		conversation := chat.Conversation{Messages: slices.Clone(question.Messages), Tools: []json.RawMessage{[]byte(`{"a": 1, "b": 2}`)}}
		reply, err := s.Reply(t.Context(), conversation)
		require.NoError(t, err)
		conversation.Messages = append(conversation.Messages, reply.Message, chat.Message{Role: "tool", Content: "42"})
		c.edit(&conversation)
		if _, err = s.Reply(t.Context(), conversation); c.refusal == "" {
			require.NoError(t, err)
			require.Equal(t, first.Message.Content, s.Trace().Conversation.Messages[1].Content)
		} else {
			require.ErrorIs(t, err, ErrContract)
			require.ErrorContains(t, err, c.refusal)
		}
	}
}

func TestASessionTakesOneReplyAtATime(t *testing.T) {
	var s *Session
	s = Scripted(func(ctx context.Context, _ Sampling, c chat.Conversation) (Reply, error) { return s.Reply(ctx, c) }).Open(Sampling{})
	_, err := s.Reply(t.Context(), chat.Conversation{Messages: question.Messages})
	require.ErrorIs(t, err, ErrContract)
}

// The server is a mock.
func TestARemoteModelPlaysByTheSameRules(t *testing.T) {
	reply := func(message, finish string, promptTokens int) string {
		return fmt.Sprintf(`{"choices": [{"message": %s, "finish_reason": %q}], "usage": {"prompt_tokens": %d, "completion_tokens": 4}}`, message, finish, promptTokens)
	}
	const call = `{"role": "assistant", "content": null, "tool_calls": [{"id": "x9", "type": "function", "function": {"name": "calculator", "arguments": "{\"expression\": \"6*7\"}"}}]}`
	const answer = `{"role": "assistant", "content": "42"}`
	run := func(status int, bodies ...string) (r Rollout, requests []string) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			requests = append(requests, string(body))
			w.WriteHeader(status)
			_, _ = io.WriteString(w, bodies[len(requests)-1])
		}))
		defer server.Close()
		rollouts, err := group(t.Context(), newLoop(t, Extension{}), Remote{BaseURL: server.URL, Model: "m"}, question, 1)
		require.NoError(t, err)
		return rollouts[0], requests
	}

	r, requests := run(200, reply(call, "tool_calls", 90), reply(answer, "stop", 95))
	require.Equal(t, Finished, r.Reason)
	require.Equal(t, 1.0, r.Score.Total)
	require.Contains(t, requests[0], `"name":"calculator"`)
	require.Contains(t, requests[1], `"tool_call_id":"x9"`)
	require.Contains(t, requests[1], `"max_tokens":6`) // what is left of 100

	r, _ = run(200, reply(answer, "length", 20))
	require.Equal(t, OutputExceeded, r.Reason)
	r, _ = run(200, reply(call, "tool_calls", 96))
	require.Equal(t, ContextExceeded, r.Reason)
	r, _ = run(400, `{"error": {"code": "context_length_exceeded"}}`)
	require.Equal(t, ContextExceeded, r.Reason)
	r, _ = run(401, `{}`)
	require.Equal(t, "model_error", r.Reason)
	require.Nil(t, r.Score)
	require.True(t, failure.IsRejected(r.Err))
}
