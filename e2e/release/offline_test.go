package release

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

// serveModel stands in for the hub.
func serveModel(w http.ResponseWriter, r *http.Request) {
	content, err := os.ReadFile(filepath.Join(shelf, "model", path.Base(r.URL.Path)))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

// attemptsToLeave is the kernel's count of the namespace's datagrams, such as name lookups, and of its packets with no route.
func attemptsToLeave(t *testing.T) (total int) {
	text, err := os.ReadFile("/proc/net/snmp")
	require.NoError(t, err)
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		for _, counter := range []string{"OutDatagrams", "OutNoRoutes"} {
			if column := slices.Index(strings.Fields(line), counter); column >= 0 {
				n, err := strconv.Atoi(strings.Fields(lines[i+1])[column])
				require.NoError(t, err)
				total += n
			}
		}
	}
	return total
}

// serve starts a server, and returns a user of it and a way to end it.
func (u user) serve() (client user, stop func()) {
	u = u.with("HONE_TOKEN=a-token-for-this-test")
	cmd := u.command("serve --listen 127.0.0.1:0 --json")
	stdout, err := cmd.StdoutPipe()
	require.NoError(u, err)
	require.NoError(u, cmd.Start())
	var ready struct{ URL string }
	require.NoError(u, json.NewDecoder(stdout).Decode(&ready))
	return u.with("HONE_SERVER=" + ready.URL), func() {
		require.NoError(u, cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(u, cmd.Wait())
	}
}

func TestWithNoNetwork(t *testing.T) {
	if !isolate(t) {
		return
	}
	u, connected := newUser(t), newUser(t)
	hub := httptest.NewServer(http.HandlerFunc(serveModel))
	pulled := connected.with("HF_ENDPOINT=" + hub.URL).ask("pull acme/tiny -o carried")
	hub.Close()
	assert.Equal(t, strings.Repeat("a", 40), pulled["revision"])
	require.NoError(t, os.Rename(pulled["path"].(string), filepath.Join(u.Dir, "tiny")))
	require.NoError(t, os.RemoveAll(connected.Dir))

	u.writeProject()
	honetest.WriteFiles(t, u.Dir, map[string]string{
		"pairs.csv":       "question,answer\nSay 1.,1\nSay 2.,2\n",
		"sft.toml":        "name = 'sft'\nmethod = 'sft'\n" + strings.NewReplacer("train.jsonl", "sft.jsonl", "eval.jsonl", "sft.jsonl").Replace(commonConfig),
		"handbook/one.md": "# Helmets\nThere are five sizes.\n",
	})
	assert.Equal(t, true, u.ask("doctor")["ok"])
	u.ask("data convert pairs.csv -o sft.jsonl")
	assert.EqualValues(t, 2, u.ask("data check sft.jsonl")["rows"])
	assert.EqualValues(t, 1, u.ask("data index handbook -o chunks.jsonl")["chunks"])
	assert.Equal(t, "completed", u.ask("train sft.toml")["status"])
	assert.Equal(t, "completed", u.ask("train grpo.toml --set adapter=sft")["status"])
	assert.Len(t, u.ask("eval grpo")["models"], 3, "base, start and trained")
	u.ask("export grpo -o adapter")
	u.ask("export grpo --merged -o merged")
	honetest.WriteFiles(t, u.Dir, map[string]string{"ask.jsonl": `{"text": "Say"}`})
	assert.Len(t, u.ask("generate --model merged --max-new-tokens 3 --ignore-eos ask.jsonl")["ids"], 3)
	u.demo(filepath.Join(u.Dir, "tiny"))

	// Under the shipped unit, a restart is a SIGTERM to the server alone.
	client, stop := u.serve()
	id := client.ask("train sft.toml --detach --set train.max_steps=1000000")["id"].(string)
	stop()
	client, stop = u.serve()
	status := func() map[string]any { return client.ask("runs status " + id) }
	for step := status()["step"]; ; time.Sleep(20 * time.Millisecond) {
		now := status()
		require.Contains(t, []any{"pending", "running"}, now["status"])
		if now["step"] != step {
			break
		}
	}
	assert.Equal(t, "stopped", client.ask("stop " + id)["status"])
	stop()
	require.Zero(t, attemptsToLeave(t), "nothing above may look for another host")

	// A missing model costs one lookup, as a command that makes one request does.
	_, code := u.with("HONE_TOKEN=any").try("runs list --server https://server.hone.test")
	require.Equal(t, 1, code)
	lookup := attemptsToLeave(t)
	require.Positive(t, lookup)
	out, code := u.try("train sft.toml --set model=acme/absent")
	assert.Equal(t, 1, code)
	assert.Contains(t, out, "hone pull acme/absent -o DIR")
	assert.Equal(t, 2*lookup, attemptsToLeave(t))

	out, code = u.with("HF_HUB_OFFLINE=1").try("train sft.toml --set model=acme/absent")
	assert.Equal(t, 2, code)
	assert.Contains(t, out, "hone pull acme/absent -o DIR")
	assert.Equal(t, 2*lookup, attemptsToLeave(t))
}
