package hub

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/usage"
)

var wanted = []string{configFile, tokenizerFile, indexFile, shard, "model-2.safetensors"}

func read(t *testing.T, parts ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(parts...))
	require.NoError(t, err)
	return string(data)
}

// resolve expects a snapshot with the right weights.
func resolve(t *testing.T, name string) (dir, progress string) {
	t.Helper()
	var out strings.Builder
	dir, err := Resolve(t.Context(), name, &out)
	require.NoError(t, err)
	require.Equal(t, weights, read(t, dir, shard))
	return dir, out.String()
}

func TestFolders(t *testing.T) {
	h := newMockHub(t)
	t.Chdir(t.TempDir())
	require.NoError(t, writeFile(model+"/"+configFile, "{}"))
	dir, err := Resolve(t.Context(), model, nil)
	require.NoError(t, err)
	assert.Equal(t, model, dir)

	for _, name := range []string{"./gone", "/gone", "../gone", "~/gone", "a/b/c", "gone/", `a\b`, "a--b", "", model + "@../../x"} {
		_, err := Resolve(t.Context(), name, nil)
		assert.ErrorContains(t, err, "does not exist", name)
		assert.True(t, usage.Is(err))
	}
	_, err = Resolve(t.Context(), model+"/"+configFile, nil)
	assert.ErrorContains(t, err, "is a file")
	assert.Empty(t, h.tokens, "nothing is asked of the hub")
}

func TestMockHubFillsTheStandardCache(t *testing.T) {
	h := newMockHub(t)
	dir, progress := resolve(t, model)
	assert.Equal(t, filepath.Join(h.root, "snapshots", h.commit), dir)
	assert.Equal(t, wanted, h.takeDownloads())
	assert.Contains(t, progress, "Downloading acme/tiny/model-1.safetensors (9.8 KiB)\n")
	assert.Equal(t, h.commit, read(t, h.root, "refs", "main"))
	assert.Empty(t, read(t, dir, "chat_template.jinja"))
	assert.FileExists(t, filepath.Join(h.root, ".no_exist", h.commit, "generation_config.json"))
	target, err := os.Readlink(filepath.Join(dir, configFile))
	require.NoError(t, err)
	assert.Equal(t, "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a", target, "git hash-object")

	_, progress = resolve(t, model)
	assert.Empty(t, progress)

	require.NoError(t, os.Remove(filepath.Join(h.root, "blobs", sha256Of(weights))))
	resolve(t, model)
	assert.Equal(t, []string{shard}, h.takeDownloads())

	h.change(func() { h.commit, h.files[configFile] = strings.Repeat("b", 40), "new" })
	dir, _ = resolve(t, model)
	assert.Equal(t, "new", read(t, dir, configFile))
	assert.Equal(t, []string{configFile}, h.takeDownloads())

	resolve(t, model+"@refs/pr/1")
	assert.Equal(t, h.commit, read(t, h.root, "refs", "refs", "pr", "1"))
	old, _ := resolve(t, model+"@"+strings.Repeat("a", 40))
	assert.Equal(t, "hello\n", read(t, old, configFile))
}

func TestMockHubWithOneWeightsFile(t *testing.T) {
	h := newMockHub(t)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	delete(h.files, indexFile)
	_, err := Resolve(t.Context(), model, nil)
	assert.ErrorContains(t, err, "has no file model.safetensors")

	h.change(func() { h.files[weightsFile] = "all" })
	dir, err := Resolve(t.Context(), model, nil)
	require.NoError(t, err)
	assert.Equal(t, "all", read(t, dir, weightsFile))
	assert.True(t, strings.HasPrefix(dir, os.Getenv("HF_HUB_CACHE")))
}

func TestMockHubAloneGetsTheToken(t *testing.T) {
	h := newMockHub(t)
	require.NoError(t, writeFile(filepath.Join(os.Getenv("HF_HOME"), "token"), "saved\r\n"))
	resolve(t, model)
	t.Setenv("HF_TOKEN", "set")
	resolve(t, model)
	assert.Equal(t, map[string]bool{"hub Bearer saved": true, "hub Bearer set": true, "storage ": true}, h.tokens)
}

func TestMockHubTakesFilesSavedOnWindows(t *testing.T) {
	h := newMockHub(t)
	h.files[indexFile] = "\ufeff" + h.files[indexFile]
	require.NoError(t, writeFile(filepath.Join(os.Getenv("HF_HOME"), "token"), "\xff\xfeh\x00f\x00\r\x00\n\x00"))
	dir, _ := resolve(t, model)
	assert.FileExists(t, filepath.Join(dir, shard))
	assert.True(t, h.tokens["hub Bearer hf"])
}

func TestMockHubDownOrOffline(t *testing.T) {
	h := newMockHub(t)
	h.onShard(func(w http.ResponseWriter, _ *http.Request) bool { fail(w, http.StatusBadGateway, ""); return true })
	_, err := Resolve(t.Context(), model, nil)
	assert.ErrorContains(t, err, "model-1.safetensors: HTTP 502")
	assert.False(t, usage.Is(err))

	h.change(func() { h.intercept = nil })
	t.Setenv("HF_HUB_OFFLINE", "true")
	for _, name := range []string{model, model + "@" + h.commit} {
		_, err = Resolve(t.Context(), name, nil)
		assert.ErrorContains(t, err, "no complete copy")
	}
	t.Setenv("HF_HUB_OFFLINE", "0")
	want, _ := resolve(t, model)

	h.change(func() {
		h.intercept = func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) }
	})
	dir, progress := resolve(t, model)
	assert.Equal(t, want, dir)
	assert.Contains(t, progress, "Using the cached copy")

	t.Setenv("HF_HUB_OFFLINE", "1")
	dir, progress = resolve(t, model)
	assert.Equal(t, want, dir)
	assert.Empty(t, progress)
}

func TestMockHubDownloadsResume(t *testing.T) {
	for _, how := range []string{"cut", "stalled"} {
		t.Run(how, func(t *testing.T) {
			h := newMockHub(t)
			t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")
			h.onShard(func(w http.ResponseWriter, r *http.Request) bool {
				h.intercept = nil
				sendPart(w, 3000)
				if how == "stalled" {
					<-r.Context().Done()
				}
				return true
			})
			resolve(t, model)
			assert.Contains(t, h.takeDownloads(), shard+" bytes=3000-")
		})
	}
	for _, c := range []struct {
		name, partial string
		ignoreRange   bool
		want          []string
	}{
		{name: "earlier run", partial: weights[:7], want: []string{shard + " bytes=7-"}},
		{name: "all there", partial: weights, want: []string{}},
		{name: "damaged", partial: "bad", want: []string{shard + " bytes=3-", shard}},
		{name: "too long", partial: weights + "!", want: []string{shard}},
		{name: "range ignored", partial: weights[:7], ignoreRange: true, want: []string{shard}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newMockHub(t)
			partial := filepath.Join(h.root, "blobs", sha256Of(weights)+".incomplete")
			require.NoError(t, writeFile(partial, c.partial))
			if c.ignoreRange {
				h.onShard(func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("Range"); return false })
			}
			resolve(t, model)
			downloads := h.takeDownloads()
			assert.Equal(t, c.want, downloads[3:len(downloads)-1])
			assert.NoFileExists(t, partial)
		})
	}
}

func TestMockHubDownloadIsCancelled(t *testing.T) {
	h := newMockHub(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h.onShard(func(w http.ResponseWriter, r *http.Request) bool {
		sendPart(w, 10)
		cancel()
		<-r.Context().Done()
		return true
	})
	_, err := Resolve(ctx, model, nil)
	assert.ErrorIs(t, err, context.Canceled)
	assert.FileExists(t, filepath.Join(h.root, "blobs", sha256Of(weights)+".incomplete"))
}

func TestMockHubContentIsVerified(t *testing.T) {
	for _, file := range []string{configFile, shard} {
		h := newMockHub(t)
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, file) {
				return false
			}
			_, _ = w.Write([]byte(strings.Repeat("x", len(h.files[file]))))
			return true
		}
		_, err := Resolve(t.Context(), model, nil)
		assert.ErrorContains(t, err, file+": the download does not match its checksum")
		assert.NoFileExists(t, filepath.Join(h.root, "snapshots", h.commit, file))
		h.change(func() { h.intercept = nil })
		resolve(t, model)
	}
}

func TestMockHubConcurrentFetchesDownloadOnce(t *testing.T) {
	h := newMockHub(t)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			_, err := Resolve(t.Context(), model, nil)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	resolve(t, model)
	assert.Equal(t, wanted, h.takeDownloads())
}

func TestMockHubDownloadsWithoutLocks(t *testing.T) {
	h := newMockHub(t)
	tryLock = func(*flock.Flock) (bool, error) { return false, syscall.ENOSYS }
	t.Cleanup(func() { tryLock = (*flock.Flock).TryLock })
	h.onShard(func(w http.ResponseWriter, _ *http.Request) bool { sendPart(w, 10); return true })
	_, err := Resolve(t.Context(), model, nil)
	require.ErrorContains(t, err, "broke off")

	h.change(func() { h.intercept = nil })
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			_, err := Resolve(t.Context(), model, nil)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.Equal(t, weights, read(t, h.root, "snapshots", h.commit, shard))
	left, _ := filepath.Glob(filepath.Join(h.root, "blobs", "*.incomplete"))
	assert.Empty(t, left)
}

func TestMockHubStrayNotFoundIsNotBelieved(t *testing.T) {
	const template = "chat_template.jinja"
	for strays, foundAtOnce := range map[int]bool{1: true, 2: false} {
		h := newMockHub(t)
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if strays == 0 || !strings.HasSuffix(r.URL.Path, template) {
				return false
			}
			strays--
			fail(w, http.StatusNotFound, "")
			return true
		}
		dir, _ := resolve(t, model)
		assert.Equal(t, foundAtOnce, exists(filepath.Join(dir, template)))
		assert.NoFileExists(t, filepath.Join(h.root, ".no_exist", h.commit, template))
		resolve(t, model+"@"+h.commit)
		assert.FileExists(t, filepath.Join(dir, template))

		h.change(func() { clear(h.tokens) })
		resolve(t, model+"@"+h.commit)
		assert.Empty(t, h.tokens, "a commit whose files are all known needs no request")
	}
}

func TestMockHubMendsAFalseMarkOfAnEarlierRelease(t *testing.T) {
	h := newMockHub(t)
	mark := filepath.Join(h.root, ".no_exist", h.commit, "chat_template.jinja")
	require.NoError(t, writeFile(mark, ""))
	dir, _ := resolve(t, model)
	assert.FileExists(t, filepath.Join(dir, "chat_template.jinja"))
	assert.NoFileExists(t, mark, "transformers would still believe it")

	h.change(func() {
		h.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
			assert.Equal(t, configFile, filepath.Base(r.URL.Path), "a mark that the hub confirmed is not checked again")
			return false
		}
	})
	resolve(t, model)
}

func TestMockHubNamesCannotLeaveTheCache(t *testing.T) {
	for want, spoil := range map[string]func(*mockHub){
		"not a safetensors file beside it": func(h *mockHub) { h.files[indexFile] = `{"weight_map": {"a": "../../x.safetensors"}}` },
		"names no commit":                  func(h *mockHub) { h.commit = "../../x" },
		"not a content hash": func(h *mockHub) {
			h.intercept = func(w http.ResponseWriter, _ *http.Request) bool { w.Header().Set("ETag", `"../../x"`); return true }
		},
	} {
		spoil(newMockHub(t))
		_, err := Resolve(t.Context(), model, nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestMockHubRefusalsAreExplained(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, want string
	}{
		{401, "", "no such model, or it is private; check the name, or set HF_TOKEN"},
		{403, "GatedRepo", "accept its terms"},
		{403, "", "HTTP 403 Forbidden: access is refused"},
		{404, "RepoNotFound", "no such model"},
		{404, "RevisionNotFound", "no such revision"},
		{404, "EntryNotFound", "has no file config.json"},
	} {
		newMockHub(t).intercept = func(w http.ResponseWriter, _ *http.Request) bool { fail(w, c.status, c.code); return true }
		_, err := Resolve(t.Context(), model, nil)
		assert.ErrorContains(t, err, c.want)
		assert.ErrorContains(t, err, model)
		assert.True(t, usage.Is(err))
	}
}

func TestMockHubRateLimitIsRetried(t *testing.T) {
	for _, c := range []struct{ header, value, want string }{
		{"RateLimit", `"api";r=0;t=1`, "waiting 1s"},
		{"Retry-After", "0.02", "waiting 20ms"},
	} {
		h := newMockHub(t)
		h.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
			h.intercept = nil
			w.Header().Set(c.header, c.value)
			fail(w, http.StatusTooManyRequests, "")
			return true
		}
		_, progress := resolve(t, model)
		assert.Contains(t, progress, c.want)
	}
}
