package tool_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"hone/rollout/tool"
)

func TestAnMCPServerCannotRedirectItsKeyToAnother(t *testing.T) {
	var reached atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer other.Close()
	server := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	defer server.Close()
	t.Setenv("MCP_KEY", "secret")
	_, err := tool.Open(t.Context(), []tool.Spec{{Kind: "mcp", URL: server.URL, APIKeyEnv: "MCP_KEY"}}, tool.Options{})
	assert.ErrorContains(t, err, "Temporary Redirect")
	assert.False(t, reached.Load())
}
