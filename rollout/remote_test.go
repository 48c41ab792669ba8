package rollout

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// The server is a mock that, like Gemini, refuses a call that comes back without its signature.
func TestACallGoesBackWithWhatTheServerAttached(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		message := `{"role": "assistant", "content": "42"}`
		if call := gjson.GetBytes(body, "messages.1.tool_calls.0"); !call.Exists() {
			message = `{"role": "assistant", "tool_calls": [{"id": "", "type": "function", "extra_content": {"google": {"thought_signature": "c2ln"}},
				"function": {"name": "calculator", "arguments": "{\"expression\": \"6*7\"}"}}]}`
		} else if call.Get("extra_content.google.thought_signature").Str != "c2ln" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = io.WriteString(w, `{"choices": [{"message": `+message+`}]}`)
	}))
	defer server.Close()
	rollouts, err := group(t.Context(), newLoop(t, Extension{}), Remote{BaseURL: server.URL, Model: "m"}, question, 1)
	require.NoError(t, err)
	require.NoError(t, rollouts[0].Err)
	require.Equal(t, "uata", roles(rollouts[0].Messages))
}
