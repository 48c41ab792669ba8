package openai

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/model/chat"
)

// mock returns a client of a local server that expects one request, unless that is empty, and gives one response.
func mock(t *testing.T, route, request, response string) Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/v1/"+route, r.URL.Path)
		assert.Equal(t, "Bearer secret", r.Header.Get("Authorization"))
		if body, _ := io.ReadAll(r.Body); request != "" {
			assert.JSONEq(t, request, string(body))
		}
		_, _ = io.WriteString(w, response)
	}))
	t.Cleanup(server.Close)
	return Client{BaseURL: server.URL + "/v1/", Model: "m", APIKey: "secret"}
}

func TestChatWithAMockServer(t *testing.T) {
	c := mock(t, "chat/completions", `{"model": "m", "max_completion_tokens": 9, "messages": [
		{"role": "assistant", "content": "", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"a\": 1}"}}]}]}`,
		`{"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": null, "reasoning": "hm"}}], "usage": {"completion_tokens": 2}}`)
	c.Params = map[string]any{"max_completion_tokens": 9, "temperature": nil}
	calls := []chat.ToolCall{{ID: "1", Function: chat.Function{Name: "f", Arguments: json.RawMessage(`{"a": 1}`)}}}
	got, err := c.Chat(t.Context(), Request{Messages: Messages{{Role: "assistant", ToolCalls: calls, Weight: new(0)}}, MaxTokens: 5, Temperature: new(1.0)})
	require.NoError(t, err)
	assert.Equal(t, Response{Choices: []Choice{{Message: Message{Role: "assistant", Reasoning: "hm"}, FinishReason: "stop"}}, Usage: Usage{CompletionTokens: 2}}, got)
	assert.JSONEq(t, `{"a": 1}`, string(calls[0].Function.Arguments), "the caller's messages are left alone")

	_, err = mock(t, "chat/completions", "", `{"error": {"message": "secret has no credit"}}`).Chat(t.Context(), Request{})
	assert.ErrorContains(t, err, "[key] has no credit")
}

func TestEmbedWithAMockServer(t *testing.T) {
	const response = `{"data": [{"index": 1, "embedding": [3, 4]}, {"index": 0, "embedding": [1, 2]}]}`
	got, err := mock(t, "embeddings", `{"model": "m", "input": ["a", "b"]}`, response).Embed(t.Context(), []string{"a", "b"})
	require.NoError(t, err)
	assert.Equal(t, [][]float32{{1, 2}, {3, 4}}, got)
	_, err = mock(t, "embeddings", "", response).Embed(t.Context(), []string{"a", "b", "c"})
	assert.ErrorContains(t, err, "text 3 of 3 is missing")
}

func TestRequestsAreReadInEachOfTheirForms(t *testing.T) {
	var r Request
	require.NoError(t, json.Unmarshal([]byte(`{"stop": "x", "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]}`), &r))
	assert.Equal(t, Request{Stop: Stop{"x"}, Messages: Messages{{Role: "user", Content: "ab"}}}, r)
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"messages": [{"content": [{"type": "image_url"}]}]}`), &r), "only text")
}
