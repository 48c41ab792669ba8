package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	model = "acme/tiny"
	shard = "model-1.safetensors"
)

var weights = strings.Repeat("0123456789", 1000)

// mockHub serves one model. As on the real hub, weights redirect to storage on another host.
type mockHub struct {
	*httptest.Server
	root string // the cache

	mu        sync.Mutex
	commit    string
	files     map[string]string
	downloads []string        // each GET of content, as "FILE" or "FILE RANGE"
	tokens    map[string]bool // "hub HEADER" and "storage HEADER"
	// intercept may answer a request in the hub's or the storage's place.
	intercept func(w http.ResponseWriter, r *http.Request) bool
}

func newMockHub(t *testing.T) *mockHub {
	h := &mockHub{commit: strings.Repeat("a", 40), tokens: map[string]bool{}, files: map[string]string{
		configFile:               "hello\n",
		tokenizerFile:            "{}",
		"chat_template.jinja":    "",
		indexFile:                `{"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors", "c": "model-1.safetensors"}}`,
		shard:                    weights,
		"model-2.safetensors":    "more",
		"unlisted.safetensors":   "unwanted",
		"onnx/model.safetensors": "unwanted",
	}}
	serve := func(host string, handle func(http.ResponseWriter, *http.Request)) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.tokens[host+" "+r.Header.Get("Authorization")] = true
			if h.intercept == nil || !h.intercept(w, r) {
				handle(w, r)
			}
		}))
		t.Cleanup(server.Close)
		return server
	}
	storage := serve("storage", h.serveContent)
	h.Server = serve("hub", func(w http.ResponseWriter, r *http.Request) { h.serveHub(w, r, storage.URL) })

	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_ENDPOINT", h.URL+"/")
	h.root = os.Getenv("HF_HOME") + "/hub/models--acme--tiny"
	firstWait = time.Millisecond
	return h
}

func (h *mockHub) serveHub(w http.ResponseWriter, r *http.Request, storage string) {
	if strings.HasPrefix(r.URL.Path, "/api/resolve-cache/") {
		h.serveContent(w, r)
		return
	}
	rest, isModel := strings.CutPrefix(r.URL.EscapedPath(), "/"+model+"/resolve/")
	revision, file, _ := strings.Cut(rest, "/")
	content, isFile := h.files[file]
	switch {
	case !isModel:
		fail(w, http.StatusUnauthorized, "RepoNotFound")
	case revision != "main" && revision != "refs%2Fpr%2F1" && revision != h.commit:
		fail(w, http.StatusNotFound, "RevisionNotFound")
	case !isFile:
		fail(w, http.StatusNotFound, "EntryNotFound")
	case strings.HasSuffix(file, ".safetensors"):
		w.Header().Set("X-Repo-Commit", h.commit)
		w.Header().Set("X-Linked-Etag", `"`+sha256Of(content)+`"`)
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, storage+"/storage/"+file, http.StatusFound)
	default:
		w.Header().Set("X-Repo-Commit", h.commit)
		http.Redirect(w, r, "/api/resolve-cache/"+file, http.StatusTemporaryRedirect)
	}
}

func (h *mockHub) serveContent(w http.ResponseWriter, r *http.Request) {
	file := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/api/resolve-cache/"), "/storage/")
	if r.Method == http.MethodGet {
		h.downloads = append(h.downloads, strings.TrimSpace(file+" "+r.Header.Get("Range")))
	}
	content := h.files[file]
	w.Header().Set("ETag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
}

// onShard lets handle answer the storage's requests for the first shard.
func (h *mockHub) onShard(handle func(w http.ResponseWriter, r *http.Request) bool) {
	h.change(func() {
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path == "/storage/"+shard && handle(w, r)
		}
	})
}

func (h *mockHub) change(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

// takeDownloads returns those since the last call.
func (h *mockHub) takeDownloads() (downloads []string) {
	h.change(func() { downloads, h.downloads = h.downloads, nil })
	return downloads
}

func fail(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

// sendPart promises the whole shard, and sends its first bytes.
func sendPart(w http.ResponseWriter, size int) {
	w.Header().Set("Content-Length", strconv.Itoa(len(weights)))
	_, _ = w.Write([]byte(weights[:size]))
	w.(http.Flusher).Flush()
}

func sha256Of(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }
