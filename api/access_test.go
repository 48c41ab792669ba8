package api

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/runs"
)

const goodRow = `{"prompt": "1 + 1", "answer": 2}` + "\n"

// A site is a server in a new working folder, with a new home. It can start no worker; cli's tests cover those.
type site struct {
	testing.TB
	handler http.Handler
	dir     string
}

func newSite(t testing.TB, allow ...string) site {
	s := site{TB: t, dir: t.TempDir()}
	t.Setenv("HONE_HOME", t.TempDir())
	t.Chdir(s.dir)
	require.NoError(t, os.WriteFile("train.jsonl", []byte(goodRow), 0o600))
	var err error
	s.handler, err = New(t.Context(), Options{
		Token: "full", ReadToken: "reader", Hosts: []string{"gpu.test"}, Allow: allow, MaxUpload: 100_000, Program: filepath.Join(s.dir, "none"),
	})
	require.NoError(t, err)
	return s
}

// do sends the full token, unless header, which is names and values in turn, says otherwise.
func (s site) do(method, path, body string, header ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, path, strings.NewReader(body))
	for pair := range slices.Chunk(append([]string{"Host", "127.0.0.1:8700", "Authorization", "Bearer full", "Content-Type", "application/json"}, header...), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response := httptest.NewRecorder()
	s.handler.ServeHTTP(response, request)
	return response
}

func decode[T any](t testing.TB, response *httptest.ResponseRecorder) (value T) {
	t.Helper()
	require.Less(t, response.Code, 300, response.Body.String())
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &value))
	return value
}

func TestEveryRouteNeedsATokenAndOnlyOneWrites(t *testing.T) {
	s := newSite(t)
	paths := decode[struct{ Paths map[string]map[string]any }](t, s.do("GET", "/openapi.json", "")).Paths
	require.Contains(t, paths["/v1/runs"], "post")
	for _, path := range []string{"/metrics", "/openapi.json", "/v1/unknown"} {
		paths[path] = map[string]any{"get": nil}
	}
	for _, path := range []string{"/v1/runs/{id}/playground/prompts", "/v1/runs/{id}/playground/turn"} {
		require.NotContains(t, paths, path, "it is the dashboard's own")
		paths[path] = map[string]any{"post": nil}
	}
	for path, operations := range paths {
		for method := range operations {
			method, path := strings.ToUpper(method), strings.NewReplacer("{", "", "}", "").Replace(path)
			for _, wrong := range []string{"", "Bearer ", "Bearer ful", "Basic full", "full"} {
				assert.Equal(t, 401, s.do(method, path, "", "Authorization", wrong).Code, "%s %s %q", method, path, wrong)
			}
			assert.Equal(t, method != "GET", s.do(method, path, "", "Authorization", "Bearer reader").Code == 403, "%s %s", method, path)
		}
	}
	for _, path := range []string{"/", "/healthz"} {
		response := s.do("GET", path, "", "Authorization", "")
		assert.Equal(t, 200, response.Code)
		assert.Contains(t, response.Header().Get("Content-Security-Policy"), "default-src 'none'")
		assert.NotContains(t, response.Header().Get("Content-Security-Policy"), "unsafe")
	}
}

func TestHostAndOrigin(t *testing.T) {
	s := newSite(t)
	for header, status := range map[[2]string]int{
		{"Host", "localhost:1"}: 200, {"Host", "[::1]:8700"}: 200, {"Host", "GPU.test:443"}: 200, {"Host", "other.test"}: 403, {"Host", "localhost.other.test"}: 403,
		{"Origin", "http://127.0.0.1:8700"}: 200, {"Origin", "https://gpu.test"}: 200,
		{"Origin", "http://127.0.0.1:9"}: 403, {"Origin", "https://other.test"}: 403, {"Origin", "null"}: 403,
	} {
		assert.Equal(t, status, s.do("GET", "/v1/runs", "", header[:]...).Code, header)
	}
}

func TestMetricsHoldNothingThatAClientChose(t *testing.T) {
	s := newSite(t)
	for _, path := range []string{"/chosen", "/v1/runs/chosen", "/v1//chosen", "/v1/runs/chosen/logs/"} {
		s.do("GET", path, "")
		s.do("CHOSEN", path, "")
	}
	metrics := s.do("GET", "/metrics", "").Body.String()
	assert.Contains(t, metrics, `hone_http_requests_total{code="404",route="GET /v1/runs/{id}"} 1`)
	assert.NotContains(t, strings.ToLower(metrics), "chosen")
}

func TestAConfigNamesOnlyAllowedFiles(t *testing.T) {
	allowed, outside := t.TempDir(), t.TempDir()
	s := newSite(t, allowed)
	file := filepath.Join(outside, "file.json")
	require.NoError(t, os.WriteFile(file, []byte("private words"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(allowed, "eval.jsonl"), []byte(goodRow), 0o600))
	require.NoError(t, os.Mkdir("documents", 0o700))
	require.NoError(t, os.Symlink(file, "documents/link.txt"))
	relative, err := filepath.Rel(s.dir, file)
	require.NoError(t, err)
	launch := func(part string) *httptest.ResponseRecorder {
		config := map[string]any{"method": "grpo", "data": map[string]any{"train": "train.jsonl"}, "reward": []any{map[string]any{"kind": "number"}}}
		require.NoError(t, json.Unmarshal([]byte("{"+part+"}"), &config))
		body, err := json.Marshal(map[string]any{"config": config})
		require.NoError(t, err)
		return s.do("POST", "/v1/runs", string(body))
	}
	for _, part := range []string{
		`"data": {"train": "FILE"}`, `"data": {"train": "FILE.absent"}`, `"data": {"train": "` + relative + `"}`, `"data": {"train": "documents/link.txt"}`,
		`"model": "DIR"`, `"adapter": "DIR"`, `"corpus": {"path": "DIR"}`, `"corpus": {"path": "documents"}`, `"env": {"python": "FILE"}`,
		`"env": {"include": ["documents"]}`, `"reward": [{"kind": "json", "schema": "FILE"}]`, `"reward": [{"kind": "python", "function": "DIR/r.py:f"}]`,
		`"tool": [{"kind": "shell", "mounts": ["DIR"]}]`,
	} {
		response := launch(strings.NewReplacer("FILE", file, "DIR", outside).Replace(part))
		assert.Equal(t, 422, response.Code, part)
		assert.Contains(t, response.Body.String(), "outside the folders", part)
		assert.NotContains(t, response.Body.String(), "private words", part)
	}
	assert.Contains(t, launch(`"train": {"max_step": 1}`).Body.String(), "did you mean max_steps?")
	assert.Equal(t, 413, launch(`"name": "`+strings.Repeat("x", 2<<20)+`"`).Code)
	assert.Contains(t, launch(fmt.Sprintf(`"data": {"train": %q}`, filepath.Join(allowed, "eval.jsonl"))).Body.String(), "ended without a result", "it got as far as its worker")
	all, err := runs.List()
	require.NoError(t, err)
	assert.Empty(t, all)
}

func tarball(t *testing.T, headers ...tar.Header) string {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	w := tar.NewWriter(zipped)
	for _, h := range headers {
		require.NoError(t, w.WriteHeader(&h))
		_, err := w.Write(make([]byte, h.Size))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	require.NoError(t, zipped.Close())
	return out.String()
}

func TestUploadsAreWholeBoundedAndConfined(t *testing.T) {
	s := newSite(t)
	good := tarball(t, tar.Header{Name: "./data/train.jsonl", Size: 9})
	for name, c := range map[string]struct {
		query, body string
		status      int
	}{
		"above":        {"", tarball(t, tar.Header{Name: "../x"}), 422},
		"absolute":     {"", tarball(t, tar.Header{Name: filepath.Join(s.dir, "x")}), 422},
		"link":         {"", tarball(t, tar.Header{Name: "x", Typeflag: tar.TypeSymlink, Linkname: s.dir}), 422},
		"twice":        {"", tarball(t, tar.Header{Name: "x"}, tar.Header{Name: "x"}), 422},
		"cut":          {"", good[:len(good)-4], 422},
		"empty":        {"", "", 422},
		"no archive":   {"", "{}\n", 422},
		"swelling":     {"", tarball(t, tar.Header{Name: "x", Size: 200_000}), 413},
		"large":        {"?name=x", strings.Repeat("x", 100_001), 413},
		"name of path": {"?name=../x", "x", 422},
	} {
		assert.Equal(t, c.status, s.do("POST", "/v1/uploads"+c.query, c.body).Code, name)
	}
	assert.Empty(t, decode[[]upload](t, s.do("GET", "/v1/uploads", "")))

	assert.FileExists(t, filepath.Join(decode[upload](t, s.do("POST", "/v1/uploads", good)).Path, "data", "train.jsonl"))
	one := decode[upload](t, s.do("POST", "/v1/uploads?name=rows.csv", "a,b\r\n"))
	content, err := os.ReadFile(one.Path)
	require.NoError(t, err)
	assert.Equal(t, "a,b\r\n", string(content))
	assert.Equal(t, 404, s.do("DELETE", "/v1/uploads/%2E%2E", "").Code)
	assert.Equal(t, 204, s.do("DELETE", "/v1/uploads/"+one.ID, "").Code)
	assert.NoFileExists(t, one.Path)
}
