package openai

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/web"
)

const fine = `{"choices": [{"message": {"role": "assistant", "content": "ok"}}]}`

// scripted returns a client of a mock that answers by rule, and the requests that the mock has had.
func scripted(t *testing.T, answer func(request map[string]any) (status int, body string)) (Client, *[]map[string]any) {
	var requests []map[string]any
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request map[string]any
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&request))
		requests = append(requests, request)
		status, body := answer(request)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return Client{BaseURL: server.URL, Model: "m", Web: web.Client{Backoff: 1}}, &requests
}

func reasoningModel(request map[string]any) (int, string) {
	switch {
	case request["max_tokens"] != nil:
		return 400, `{"error": {"message": "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."}}`
	case request["temperature"] != nil:
		return 400, `{"error": {"message": "Unsupported value: 'temperature' does not support 0 with this model."}}`
	}
	return 200, fine
}

func TestAReasoningModelGetsTheLimitByTheNameItTakes(t *testing.T) {
	c, requests := scripted(t, reasoningModel)
	request := Request{MaxTokens: 7, Temperature: new(0.0)}
	_, err := c.Chat(t.Context(), request)
	require.ErrorContains(t, err, "'temperature'", "a temperature that matters is not dropped")

	c.Dialect, *requests = &Dialect{AnyTemperature: true}, nil
	for range 2 {
		_, err = c.Chat(t.Context(), request)
		require.NoError(t, err)
	}
	require.Len(t, *requests, 4, "each refusal is met once")
	assert.Equal(t, map[string]any{"model": "m", "messages": []any{}, "max_completion_tokens": 7.0}, (*requests)[3])
}

func TestASeedIsLeftOutForAServerThatHasNone(t *testing.T) {
	for status, refusal := range map[int]string{
		400: `[{"error": {"message": "Invalid JSON payload received. Unknown name \"seed\": Cannot find field."}}]`,
		422: `{"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}}`,
	} {
		c, requests := scripted(t, func(request map[string]any) (int, string) {
			if request["seed"] != nil {
				return status, refusal
			}
			return 200, fine
		})
		_, err := c.Chat(t.Context(), Request{Seed: new(int64(7))})
		require.NoError(t, err)
		assert.Len(t, *requests, 2)
	}
}

func TestRefusalsAreToldApart(t *testing.T) {
	for _, c := range []struct {
		status            int
		message           string
		rejected, tooLong bool
		requests          int
	}{
		{400, "API key not valid. Please pass a valid API key.", true, false, 1},
		{429, "insufficient_quota", true, false, 1},
		{429, "You exceeded your current quota. Please retry in 2s.", false, false, 4},
		{400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", false, true, 1},
		{400, "'max_tokens' or 'max_completion_tokens' is too large. This model's maximum context length is 8 tokens.", false, true, 1},
		{422, "`inputs` tokens + `max_new_tokens` must be <= 8", false, true, 1},
		{400, "max_completion_tokens must be at least 16", false, false, 2},
	} {
		client, requests := scripted(t, func(map[string]any) (int, string) { return c.status, `[{"error": {"message": "` + c.message + `"}}]` })
		_, err := client.Chat(t.Context(), Request{MaxTokens: 7})
		assert.Equal(t, []any{c.rejected, c.tooLong, c.requests}, []any{web.IsRejected(err), IsTooLong(err), len(*requests)}, c.message)
	}
}

func TestThinkingPartsAreTheReasoning(t *testing.T) {
	for _, thinking := range []string{`"hm"`, `[{"type": "text", "text": "h"}, {"type": "reference", "reference_ids": [1]}, {"type": "text", "text": "m"}]`} {
		var m Message
		require.NoError(t, json.Unmarshal([]byte(`{"content": [{"type": "thinking", "thinking": `+thinking+`}, {"type": "text", "text": "4"}]}`), &m))
		assert.Equal(t, Message{Content: "4", Reasoning: "hm"}, m)
	}
}
