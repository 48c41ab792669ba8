package pipeline

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/model/chat"
)

func TestAReplyIsReusedOnlyFromTheSameServer(t *testing.T) {
	calls := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls++
		_, _ = fmt.Fprintf(w, `{"choices": [{"message": {"content": "%d"}}]}`, calls)
	}))
	defer server.Close()
	dir := t.TempDir()
	var replies []string
	for _, path := range []string{"/small", "/large", "/small"} {
		job, err := Start("test", Options{Dir: dir, Similarity: 1})
		require.NoError(t, err)
		require.NoError(t, job.WithModel(t.Context(), ModelOptions{BaseURL: server.URL + path, Model: "default"}, func(ctx context.Context, m *Model) error {
			reply, err := m.Ask(ctx, []chat.Message{{Role: "user", Content: "Hi"}}, 1, 0)
			replies = append(replies, reply)
			return err
		}))
		job.Close()
	}
	require.Equal(t, []string{"1", "2", "1"}, replies)
}

func TestAManifestHasNoSecretOfAnAddress(t *testing.T) {
	job, err := Start("test", Options{Dir: t.TempDir(), Similarity: 1})
	require.NoError(t, err)
	defer job.Close()
	job.Settings, job.Sources = ModelOptions{BaseURL: "http://writer/v1?key=made-up-1"}, []File{{Name: "postgres://app:made-up-2@db/docs"}}
	_, err = job.WriteManifest()
	require.NoError(t, err)
	text, err := os.ReadFile(job.Path(manifestFile))
	require.NoError(t, err)
	require.Contains(t, string(text), `"base_url": "http://writer/v1?key=[secret]"`)
	require.Contains(t, string(text), "postgres://app:[secret]@db/docs")
}
