package honetest

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/require"
)

// The tokens that every user has.
const (
	Token     = "the-token-that-may-write"
	ReadToken = "the-token-that-only-reads"
)

// A Host is a user who runs a server.
type Host struct {
	User
	URL, Token string
	cmd        *exec.Cmd
}

// Serve starts a server of the TinyModel, and waits for its address. The end of the test stops it, and its runs.
func (u User) Serve(address string, args ...string) Host {
	h := Host{User: u, cmd: u.Command(append([]string{"serve", "--json", "--listen", address, "--model", TinyModel}, args...)...)}
	stdout, err := h.cmd.StdoutPipe()
	require.NoError(u, err)
	h.cmd.Stderr = os.Stderr
	require.NoError(u, h.cmd.Start())
	u.Cleanup(func() {
		h.Kill()
		for _, run := range Ask[[]Run](u, 0, "runs", "list") { // a worker outlives the server
			if !slices.Contains([]string{"stopped", "failed", "completed"}, run.Status) {
				u.Hone(0, "stop", run.ID)
			}
		}
	})
	var ready struct{ URL, Token string }
	require.NoError(u, json.NewDecoder(stdout).Decode(&ready))
	require.NotEqual(u, Token, ready.Token, "a token that was given is not printed")
	h.URL, h.Token = ready.URL, cmp.Or(ready.Token, Token)
	return h
}

// Kill ends the server alone.
func (h Host) Kill() { _, _ = h.cmd.Process.Kill(), h.cmd.Wait() }

// Call sends a request with any body as JSON, requires its status, and returns the reply. header has names and values in turn.
func (h Host) Call(status int, method, path string, body any, header ...string) string {
	h.Helper()
	var in io.Reader
	if body != nil {
		text, err := json.Marshal(body)
		require.NoError(h, err)
		in = strings.NewReader(string(text))
	}
	request, err := http.NewRequest(method, h.URL+path, in)
	require.NoError(h, err)
	for pair := range slices.Chunk(append(header, "Authorization", "Bearer "+h.Token, "Content-Type", "application/json"), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(h, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	require.NoError(h, err)
	require.Equal(h, status, response.StatusCode, string(text))
	return string(text)
}

// Get decodes the reply to a request for a path.
func Get[T any](h Host, path string) T {
	h.Helper()
	return Decode[T](h, h.Call(http.StatusOK, http.MethodGet, path, nil))
}

// Posting returns the project's config as a request's body, with no model, and with these keys of [train].
func (h Host) Posting(method string, train map[string]any) map[string]any {
	var config map[string]any
	require.NoError(h, toml.Unmarshal([]byte(Configs[method]), &config))
	delete(config, "model")
	for key, value := range train {
		config["train"].(map[string]any)[key] = value
	}
	return map[string]any{"config": config}
}

// Launch posts a run, and returns its id.
func (h Host) Launch(body any, header ...string) string {
	return Decode[Run](h, h.Call(http.StatusCreated, http.MethodPost, "/v1/runs", body, header...)).ID
}

// Await waits until a run has a status, at a step or later.
func (h Host) Await(id, status string, step int) (run Summary) {
	h.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(20 * time.Millisecond) {
		if run = Get[Summary](h, "/v1/runs/"+id); run.Status == status && run.Step >= step {
			return run
		}
		require.True(h, time.Now().Before(deadline) && (run.Status != "failed" || status == "failed"), "waiting for %s: %+v", status, run)
	}
}
