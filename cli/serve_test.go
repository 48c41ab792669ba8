package cli

import (
	"bufio"
	"crypto/x509"
	"database/sql"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/runs"
	"hone/internal/testkit/fixture"
)

const (
	testToken     = "the-token-that-may-write"
	testReadToken = "the-token-that-only-reads"
)

// A host is a user who runs a server.
type host struct {
	user
	cmd *exec.Cmd
	url string
}

func (u user) serve(address string, args ...string) host {
	h := host{user: u, cmd: u.command(append([]string{"serve", "--json", "--listen", address, "--model", tinyModel}, args...)...)}
	stdout, err := h.cmd.StdoutPipe()
	require.NoError(u, err)
	h.cmd.Stderr = os.Stderr
	require.NoError(u, h.cmd.Start())
	u.Cleanup(func() {
		h.kill()
		for _, run := range ask[[]runJSON](u, 0, "runs", "list") {
			if !runs.Status(run.Status).Ended() {
				u.hone(0, "stop", run.ID)
			}
		}
	})
	var ready struct{ URL, Token string }
	require.NoError(u, json.NewDecoder(stdout).Decode(&ready))
	require.Empty(u, ready.Token, "a token that was given is not printed")
	h.url = ready.URL
	return h
}

func (h host) kill() { _, _ = h.cmd.Process.Kill(), h.cmd.Wait() }

func (h host) call(status int, method, path string, body any, header ...string) string {
	h.Helper()
	var in io.Reader
	if body != nil {
		text, err := json.Marshal(body)
		require.NoError(h, err)
		in = strings.NewReader(string(text))
	}
	request, err := http.NewRequest(method, h.url+path, in)
	require.NoError(h, err)
	for pair := range slices.Chunk(append(header, "Authorization", "Bearer "+testToken, "Content-Type", "application/json"), 2) {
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

// posting is the project's config as a request's body, with no model, and with these keys of [train].
func (h host) posting(method string, train map[string]any) map[string]any {
	var config map[string]any
	require.NoError(h, toml.Unmarshal([]byte(configs[method]), &config))
	delete(config, "model")
	for key, value := range train {
		config["train"].(map[string]any)[key] = value
	}
	return map[string]any{"config": config}
}

var withoutEnd = map[string]any{"max_steps": 1000000, "eval_interval": 1000000, "save_interval": 50}

func (h host) launch(body any, header ...string) string {
	return decode[runJSON](h.user, h.call(201, "POST", "/v1/runs", body, header...)).ID
}

func (h host) await(id, status string, step int) (run runs.Summary) {
	h.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if run = decode[runs.Summary](h.user, h.call(200, "GET", "/v1/runs/"+id, nil)); string(run.Status) == status && run.Step >= step {
			return run
		}
		require.True(h, time.Now().Before(deadline) && (run.Status != runs.Failed || status == "failed"), "waiting for %s: %+v", status, run)
	}
}

func TestEveryRunCommandGivesTheSameFromALaptop(t *testing.T) {
	t.Parallel()
	h, laptop := newUser(t).serve("127.0.0.1:0"), newUser(t).withProject("grpo")
	remote := func(args ...string) []string { return append(args, "--server", h.url) }
	elsewhere := newUser(t).withProject("grpo")
	moved := "--set=data.eval=" + filepath.Join(elsewhere.dir, "eval.jsonl")

	assert.Equal(t, true, ask[map[string]any](laptop, 0, remote("validate", "config.toml", "--examples=1")...)["ok"])
	run := ask[runJSON](laptop, 0, remote("train", "config.toml", moved, "--set=name=2024")...)
	require.Equal(t, "completed", run.Status)
	assert.JSONEq(t, "[]", h.call(200, "GET", "/v1/uploads", nil))

	fetched := ask[struct{ Path string }](laptop, 0, remote("runs", "download", "2024@last", "-o", "fetched")...)
	assert.Equal(t, filepath.Join(laptop.dir, "fetched"), fetched.Path)
	weights := func(dir string) []byte {
		content, err := os.ReadFile(filepath.Join(dir, "adapter_model.safetensors"))
		require.NoError(t, err)
		return content
	}
	assert.Equal(t, weights(ask[runJSON](laptop, 0, "train", "config.toml").Adapter), weights(filepath.Join(laptop.dir, "fetched")))

	for _, command := range []string{"list", "status 2024@best", "scalars 2024", "scalars 2024 --mode eval --follow", "logs 2024", "logs 2024 --follow",
		"rollouts 2024 --min-reward 0.5 --sort -reward --limit 5", "rollouts 2024 --mode eval --step 0", "rollout 2024 train-1-0"} {
		args := strings.Fields("runs --json " + command)
		there, _ := h.hone(0, args...)
		here, _ := laptop.hone(0, remote(args...)...)
		assert.Greater(t, len(here), 50, command)
		assert.Equal(t, there, here, command)
	}
	chart, _ := laptop.hone(0, remote("runs", "scalars", run.ID, "--chart", "reward", "--follow")...)
	assert.Regexp(t, `train/reward\n.*│.*[⠁-⣿]`, chart)

	longer := ask[runJSON](laptop, 0, remote("resume", run.ID, "--set=train.max_steps=5")...)
	assert.Equal(t, []int{4, 5}, []int{*longer.ResumedFrom, longer.Step})
	warm := ask[runJSON](laptop, 0, remote("train", "config.toml", "--set=adapter=fetched", "--set=train.max_steps=1")...)
	assert.Equal(t, "completed", warm.Status)
	h.write(filepath.Join("home", "runs", warm.ID, "run.db"), "damaged")
	assert.Equal(t, warm.ID, ask[struct{ Deleted string }](laptop, 0, remote("runs", "delete", warm.ID)...).Deleted)

	laptop.write("train.jsonl", "{oops\n")
	_, stderr := laptop.hone(2, remote("train", "config.toml")...)
	assert.Contains(t, stderr, "train.jsonl:1")
	laptop.hone(0, remote("runs", "delete", run.ID)...)
	laptop.hone(2, remote("runs", "status", run.ID)...)
	assert.NoDirExists(t, filepath.Join(h.dir, "home", "runs", run.ID))
}

func TestAKilledServerLosesNothingAndEndsNoRun(t *testing.T) {
	t.Parallel()
	h := newUser(t).withProject("sft").serve("127.0.0.1:0")
	first := h.launch(h.posting("sft", withoutEnd), "Idempotency-Key", "once")
	second := h.launch(h.posting("sft", nil))
	third := ask[runJSON](h.user, 0, "train", "config.toml", "--detach") // the CLI shares the queue
	require.Equal(t, "pending", third.Status)
	dropped := h.launch(h.posting("sft", nil))
	assert.Contains(t, h.await(dropped, "pending", 0).Waiting, first+" holds; number 3")
	assert.Equal(t, "stopped", decode[runJSON](h.user, h.call(200, "POST", "/v1/runs/"+dropped+"/stop", nil)).Status)

	follower := h.command("runs", "scalars", first, "--follow", "--json", "--server", h.url)
	stream, err := follower.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, follower.Start())
	lines := bufio.NewReader(stream)
	_, err = lines.Peek(1)
	require.NoError(t, err)
	seen := make(chan []byte)
	go func() { text, _ := io.ReadAll(lines); seen <- text }()

	before := h.await(first, "running", 1).Step
	assert.Subset(t, strings.Split(h.call(200, "GET", "/metrics", nil), "\n"), []string{
		`hone_queue_length{device="cpu"} 2`, `hone_runs{status="pending"} 2`, `hone_runs{status="running"} 1`,
		`hone_http_requests_total{code="201",route="POST /v1/runs"} 3`})
	assert.Regexp(t, `(?s)hone_device_memory_bytes{device="cpu"} [1-9].*hone_step_seconds{device="cpu"} \d`, h.call(200, "GET", "/metrics", nil))
	h.kill()
	for ask[runJSON](h.user, 0, "runs", "status", first).Step < before+5 {
		require.Equal(t, "running", ask[runJSON](h.user, 0, "runs", "status", first).Status)
	}
	h = h.serve(strings.TrimPrefix(h.url, "http://"))

	assert.Equal(t, first, h.launch(h.posting("sft", withoutEnd), "Idempotency-Key", "once"))
	h.call(409, "POST", "/v1/runs", h.posting("sft", nil), "Idempotency-Key", "once")
	h.call(409, "POST", "/v1/runs/"+first+"/resume", nil)
	h.call(409, "DELETE", "/v1/runs/"+second, nil)
	stopped := decode[runJSON](h.user, h.call(200, "POST", "/v1/runs/"+first+"/stop", nil))
	assert.False(t, h.await(third.ID, "completed", 4).Updated.Before(h.await(second, "completed", 4).Updated))
	assert.Len(t, ask[[]runJSON](h.user, 0, "runs", "list"), 4)

	step := 0
	for line := range strings.Lines(string(<-seen)) {
		if e := decode[runs.Event](h.user, line); e.Kind == "scalars" {
			step++
			require.Equal(t, step, e.Step, "each step comes once, across the restart")
		}
	}
	assert.Equal(t, stopped.Step, step)
	assert.NoError(t, follower.Wait())
}

func TestDeadAndSilentWorkersShowAndResume(t *testing.T) {
	t.Parallel()
	h := newUser(t).withProject("sft").serve("127.0.0.1:0")
	start := func(args ...string) *process {
		return h.startUntil("step 2/", append(args, "--set=train.max_steps=1000000")...)
	}
	worker := start("train", "config.toml", "--set=name=frail", "--set=train.save_interval=1000000", "--set=train.eval_interval=1000000")
	waiting := h.launch(h.posting("sft", nil))
	worker.signal(syscall.SIGKILL)
	worker.wait()
	run := h.await("frail", "failed", 0)
	h.await(waiting, "completed", 4) // the device is free again

	// The worker is frozen outside a transaction, and its last write is made old.
	worker = start("resume", "frail")
	db, err := sql.Open("sqlite", filepath.Join(run.Dir, "run.db"))
	require.NoError(t, err)
	defer func() { _ = db.Close() }()
	require.Eventually(t, func() bool {
		tx, err := db.Begin()
		if !assert.NoError(t, err) {
			return true
		}
		if _, err := tx.Exec("UPDATE run SET updated = 0"); err != nil {
			return tx.Rollback() != nil
		}
		worker.signal(syscall.SIGSTOP)
		var status syscall.WaitStatus
		_, _ = syscall.Wait4(worker.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
		return assert.NoError(t, tx.Commit())
	}, patience, time.Millisecond)
	manifest := filepath.Join(run.Dir, "run.json")
	text, err := os.ReadFile(manifest)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(manifest, []byte(strings.Replace(string(text), `"created": "20`, `"created": "19`, 1)), 0o600))
	h.await("frail", "stalled", 0)
	assert.Contains(t, h.call(503, "POST", "/v1/chat/completions", greedy("frail@live")), "is stalled")
	h.call(200, "POST", "/v1/chat/completions", greedy("frail@base"))

	h.call(422, "POST", "/v1/runs/frail/resume", map[string]any{"set": []string{"train.seed=1"}})
	h.call(200, "POST", "/v1/runs/frail/resume", map[string]any{"set": []string{"train.max_steps=3"}})
	assert.Equal(t, -1, worker.wait())
	assert.Equal(t, 3, h.await("frail", "completed", 3).Step)
}

func TestAHundredReadersOfALiveRun(t *testing.T) {
	fixture.Slow(t)
	t.Parallel()
	h := newUser(t).withProject("grpo").serve("127.0.0.1:0")
	id := h.launch(h.posting("grpo", withoutEnd))
	h.await(id, "running", 1)
	var readers, streams sync.WaitGroup
	for range 100 {
		c := &client{h.url, testReadToken, newConsole(os.Stderr)}
		readers.Add(1)
		streams.Go(func() {
			connected, step := sync.OnceFunc(readers.Done), 0
			defer connected()
			assert.NoError(t, c.events(t.Context(), runPath(id)+"/events", func(kind string, data []byte) (bool, error) {
				connected()
				var e struct {
					Mode, Status string
					Step         int
				}
				err := json.Unmarshal(data, &e)
				if e.Mode == "train" {
					step++
				}
				if e.Mode == "train" || e.Status == "stopped" {
					assert.Equal(t, step, e.Step)
				}
				return kind == "status" && e.Status != "running", err
			}))
		})
		readers.Go(func() {
			for _, path := range []string{"", "/scalars?points=10", "/rollouts?sort=-reward&limit=10", "/rollouts/train-1-0", "/logs"} {
				assert.NoError(t, c.call(t.Context(), "GET", runPath(id)+path, nil, new(any)))
			}
		})
	}
	readers.Wait()
	assert.Equal(t, "stopped", decode[runJSON](h.user, h.call(200, "POST", runPath(id)+"/stop", nil)).Status)
	streams.Wait()
	assert.NotRegexp(t, `code="[45]`, h.call(200, "GET", "/metrics", nil))
}

func TestAConfigCannotReadTheTokens(t *testing.T) {
	t.Parallel()
	h := newUser(t).withProject("grpo").serve("127.0.0.1:0")
	judge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NotContains(t, r.Header.Get("Authorization"), "the-token")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer judge.Close()
	for _, variable := range []string{tokenVariable, readTokenVariable} {
		body := h.posting("grpo", nil)
		body["config"].(map[string]any)["reward"] = []any{map[string]any{"kind": "http", "url": judge.URL, "api_key_env": variable}}
		assert.Regexp(t, variable+".* not set", h.call(200, "POST", "/v1/validate", body))
	}
}

func TestEvaluatesARunAndAConfig(t *testing.T) {
	t.Parallel()
	h := newUser(t).withProject("grpo").serve("127.0.0.1:0")
	run := ask[runJSON](h.user, 0, "train", "config.toml", "--set=train.max_steps=1")
	report := ask[struct {
		ID     string
		Models []struct{ Name string }
	}](h.user, 0, "eval", run.ID, "--server", h.url)
	require.Len(t, report.Models, 2)
	here, _ := h.hone(0, "eval", report.ID, "--transcripts")
	there, _ := h.hone(1, "eval", report.ID, "--transcripts", "--fail-under=99", "--server", h.url)
	assert.Equal(t, here, there)
	assert.Contains(t, h.call(200, "POST", "/v1/evals", h.posting("grpo", nil)), `"name":"base"`)
	h.call(422, "POST", "/v1/evals", map[string]any{"run": run.ID, "set": []string{"data.eval=../other.jsonl"}})

	laptop := newUser(t)
	laptop.write("task.toml", "[data]\neval = 'rows.csv'\n[train]\nmax_new_tokens = 3\n[[reward]]\nname = 'mine'\nkind = 'number'\n")
	laptop.write("rows.csv", "prompt,answer\nOne?,1\n")
	for models, args := range [][]string{{"task.toml"}, {run.ID, "task.toml"}} {
		got := ask[struct {
			ID     string
			Models []struct{ Rewards map[string]float64 }
		}](laptop, 0, append([]string{"eval", "--server", h.url, "--set=eval.samples=2", "--html=report.html"}, args...)...)
		require.Len(t, got.Models, models+1)
		assert.Contains(t, got.Models[models].Rewards, "mine")
		h.hone(0, "eval", got.ID, "--html=report.html")
		want, err := os.ReadFile(filepath.Join(h.dir, "report.html"))
		require.NoError(t, err)
		page, err := os.ReadFile(filepath.Join(laptop.dir, "report.html"))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(page))
	}
}

func TestNoReplyQuotesASecretThatTheUsersCodeRaises(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("needs python3")
	}
	t.Setenv("JUDGE_KEY", "a-secret-of-some-length")
	h := newUser(t).withProject("grpo").serve("127.0.0.1:0")
	h.write("reward.py", "import os\ndef score(messages, example):\n    raise KeyError(os.environ['JUDGE_KEY'])\n")
	body := h.posting("grpo", nil)
	body["config"].(map[string]any)["reward"] = []any{
		map[string]any{"kind": "python", "function": "reward.py:score"},
		map[string]any{"kind": "judge", "rubric": "Is it kind?", "base_url": h.url, "model": "m", "api_key_env": "JUDGE_KEY", "gate": "python"},
	}
	for _, reply := range []string{h.call(200, "POST", "/v1/validate", body), h.call(500, "POST", "/v1/evals", body)} {
		assert.Contains(t, reply, "$JUDGE_KEY")
		assert.NotContains(t, reply, "a-secret")
	}
}

func TestServesTLS(t *testing.T) {
	t.Parallel()
	u, source := newUser(t), httptest.NewTLSServer(nil) // for its certificate
	source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	u.write("cert.pem", "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw})))
	u.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	h := u.serve("127.0.0.1:0", "--tls-cert=cert.pem", "--tls-key=key.pem")
	response, err := source.Client().Get(h.url + "/healthz")
	require.NoError(t, err)
	assert.Equal(t, 200, response.StatusCode)
	assert.NoError(t, response.Body.Close())
	_, stderr := u.hone(1, "runs", "list", "--server", h.url)
	assert.Contains(t, stderr, "certificate")
}

func TestChartDrawsARiseAsADiagonal(t *testing.T) {
	var out text
	describeChart(&out, "x", []runs.Point{{Step: 1, Value: 0}, {Step: 100, Value: 2}})
	lines := strings.Split(out.done.String(), "\n")
	assert.Regexp(t, `^ +2 │⠀{50,}[⠁-⣿]+$`, lines[1])
	assert.Regexp(t, `^ +0 │[⠁-⣿]{1,8}$`, lines[chartRows])
	assert.Regexp(t, `step  1 +100$`, lines[chartRows+2])
}
