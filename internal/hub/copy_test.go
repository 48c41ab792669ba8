package hub

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

func TestACopyNeedsNoCacheAndReplacesNothing(t *testing.T) {
	h := newMockHub(t)
	h.files["LICENSE"], h.files["additional_chat_templates/tool_use.jinja"] = "terms", "tools"
	dir, _ := resolve(t, model)
	require.NoError(t, FetchCompanions(t.Context(), model, dir))
	names, err := Files(dir)
	require.NoError(t, err)
	assert.Len(t, names, len(h.files)-2, "all but the unwanted")

	to := filepath.Join(t.TempDir(), "new", "model")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, Copy(cancelled, dir, names, to), context.Canceled)
	require.NoError(t, Copy(t.Context(), dir, names[:1], to))
	require.NoError(t, Copy(t.Context(), dir, names, to), "it continues")
	require.NoError(t, Copy(t.Context(), dir, names, to), "it repeats")

	for _, name := range []string{configFile, "notes.txt"} {
		other := t.TempDir()
		require.NoError(t, writeFile(filepath.Join(other, name), "mine"))
		err := Copy(t.Context(), dir, names, other)
		assert.ErrorContains(t, err, name)
		assert.True(t, usage.Is(err))
		assert.Equal(t, "mine", read(t, other, name))
		assert.NoFileExists(t, filepath.Join(other, shard))
	}

	require.NoError(t, os.RemoveAll(h.root))
	for _, name := range names {
		assert.Equal(t, h.files[name], read(t, to, name))
	}
}

func TestMockHubGivesTheConfigAlone(t *testing.T) {
	h := newMockHub(t)
	dir, err := ResolveConfig(t.Context(), model)
	require.NoError(t, err)
	assert.Equal(t, "hello\n", read(t, dir, configFile))
	assert.Equal(t, []string{configFile}, h.takeDownloads())
	resolve(t, model)
}

func TestMockHubBreaksEachDownloadAndNoByteIsLost(t *testing.T) {
	h := newMockHub(t)
	h.onShard(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Range") != "" {
			w.Header().Set("Content-Range", "bytes 3000-9999/10000")
			w.WriteHeader(http.StatusPartialContent)
			return true
		}
		sendPart(w, 3000)
		return true
	})
	_, err := Resolve(t.Context(), model, nil)
	assert.ErrorContains(t, err, shard+": the download broke off")
	assert.ErrorContains(t, err, "run again to resume it")
	assert.NoFileExists(t, filepath.Join(h.root, "snapshots", h.commit, shard))

	h.takeDownloads()
	h.change(func() { h.intercept = nil })
	resolve(t, model)
	assert.Equal(t, []string{shard + " bytes=3000-", "model-2.safetensors"}, h.takeDownloads())
}

func TestMockHubThatCannotBeReachedIsNotWaitedFor(t *testing.T) {
	newMockHub(t).Close()
	firstWait = 1 << 50 // a second attempt would outlast the test
	_, err := Resolve(t.Context(), model, nil)
	assert.ErrorContains(t, err, "connection refused")
	assert.ErrorContains(t, err, "hone pull acme/tiny -o DIR")
}
