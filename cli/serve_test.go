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
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/api/client"
	"hone/internal/runs"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

var withoutEnd = map[string]any{"max_steps": 1000000, "eval_interval": 1000000, "save_interval": 50}

// asking is a chat request that a model answers as Generated does.
func asking(model string) map[string]any {
	return map[string]any{"model": model, "temperature": 0, "max_completion_tokens": 12, "messages": []any{map[string]any{"role": "user", "content": honetest.Question}}}
}

func TestEveryRunCommandGivesTheSameFromALaptop(t *testing.T) {
	t.Parallel()
	h, laptop := honetest.Self(t).Serve("127.0.0.1:0"), honetest.Self(t).WithProject("grpo")
	remote := func(args ...string) []string { return append(args, "--server", h.URL) }
	elsewhere := honetest.Self(t).WithProject("grpo")
	moved := "--set=data.eval=" + filepath.Join(elsewhere.Dir, "eval.jsonl")

	assert.Equal(t, true, honetest.Ask[map[string]any](laptop, 0, remote("validate", "config.toml", "--examples=1")...)["ok"])
	run := honetest.Ask[honetest.Run](laptop, 0, remote("train", "config.toml", moved, "--set=name=2024")...)
	require.Equal(t, "completed", run.Status)
	assert.JSONEq(t, "[]", h.Call(200, "GET", "/v1/uploads", nil))

	fetched := honetest.Ask[struct{ Path string }](laptop, 0, remote("runs", "download", "2024@last", "-o", "fetched")...)
	assert.Equal(t, filepath.Join(laptop.Dir, "fetched"), fetched.Path)
	weights := func(dir string) []byte {
		content, err := os.ReadFile(filepath.Join(dir, "adapter_model.safetensors"))
		require.NoError(t, err)
		return content
	}
	assert.Equal(t, weights(honetest.Ask[honetest.Run](laptop, 0, "train", "config.toml").Adapter), weights(filepath.Join(laptop.Dir, "fetched")))

	for _, command := range []string{"list", "status 2024@best", "scalars 2024", "scalars 2024 --mode eval --follow", "logs 2024", "logs 2024 --follow",
		"rollouts 2024 --min-reward 0.5 --sort -reward --limit 5", "rollouts 2024 --mode eval --step 0", "rollout 2024 train-1-0"} {
		args := strings.Fields("runs --json " + command)
		there, _ := h.Hone(0, args...)
		here, _ := laptop.Hone(0, remote(args...)...)
		assert.Greater(t, len(here), 50, command)
		assert.Equal(t, there, here, command)
	}
	chart, _ := laptop.Hone(0, remote("runs", "scalars", run.ID, "--chart", "reward", "--follow")...)
	assert.Regexp(t, `train/reward\n.*[┤┼]`, chart)

	longer := honetest.Ask[honetest.Run](laptop, 0, remote("resume", run.ID, "--set=train.max_steps=5")...)
	assert.Equal(t, []int{4, 5}, []int{*longer.ResumedFrom, longer.Step})
	warm := honetest.Ask[honetest.Run](laptop, 0, remote("train", "config.toml", "--set=adapter=fetched", "--set=train.max_steps=1")...)
	assert.Equal(t, "completed", warm.Status)
	h.Write(filepath.Join("home", "runs", warm.ID, "run.db"), "damaged")
	assert.Equal(t, warm.ID, honetest.Ask[struct{ Deleted string }](laptop, 0, remote("runs", "delete", warm.ID)...).Deleted)

	laptop.Write("train.jsonl", "{oops\n")
	_, stderr := laptop.Hone(2, remote("train", "config.toml")...)
	assert.Contains(t, stderr, "train.jsonl:1")
	laptop.Hone(0, remote("runs", "delete", run.ID)...)
	laptop.Hone(2, remote("runs", "status", run.ID)...)
	assert.NoDirExists(t, filepath.Join(h.Dir, "home", "runs", run.ID))
}

func TestAKilledServerLosesNothingAndEndsNoRun(t *testing.T) {
	t.Parallel()
	h := honetest.Self(t).WithProject("sft").Serve("127.0.0.1:0")
	first := h.Launch(h.Posting("sft", withoutEnd), "Idempotency-Key", "once")
	second := h.Launch(h.Posting("sft", nil))
	third := honetest.Ask[honetest.Run](h.User, 0, "train", "config.toml", "--detach") // the CLI shares the queue
	require.Equal(t, "pending", third.Status)
	dropped := h.Launch(h.Posting("sft", nil))
	assert.Contains(t, h.Await(dropped, "pending", 0).Waiting, first+" holds; number 3")
	assert.Equal(t, "stopped", honetest.Decode[honetest.Run](h.User, h.Call(200, "POST", "/v1/runs/"+dropped+"/stop", nil)).Status)

	follower := h.Command("runs", "scalars", first, "--follow", "--json", "--server", h.URL)
	stream, err := follower.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, follower.Start())
	lines := bufio.NewReader(stream)
	_, err = lines.Peek(1)
	require.NoError(t, err)
	seen := make(chan []byte)
	go func() { text, _ := io.ReadAll(lines); seen <- text }()

	before := h.Await(first, "running", 1).Step
	assert.Subset(t, strings.Split(h.Call(200, "GET", "/metrics", nil), "\n"), []string{
		`hone_queue_length{device="cpu"} 2`, `hone_runs{status="pending"} 2`, `hone_runs{status="running"} 1`,
		`hone_http_requests_total{code="201",route="POST /v1/runs"} 3`})
	assert.Regexp(t, `(?s)hone_device_memory_bytes{device="cpu"} [1-9].*hone_step_seconds{device="cpu"} \d`, h.Call(200, "GET", "/metrics", nil))
	h.Kill()
	for honetest.Ask[honetest.Run](h.User, 0, "runs", "status", first).Step < before+5 {
		require.Equal(t, "running", honetest.Ask[honetest.Run](h.User, 0, "runs", "status", first).Status)
	}
	h = h.Serve(strings.TrimPrefix(h.URL, "http://"))

	assert.Equal(t, first, h.Launch(h.Posting("sft", withoutEnd), "Idempotency-Key", "once"))
	h.Call(409, "POST", "/v1/runs", h.Posting("sft", nil), "Idempotency-Key", "once")
	h.Call(409, "POST", "/v1/runs/"+first+"/resume", nil)
	h.Call(409, "DELETE", "/v1/runs/"+second, nil)
	stopped := honetest.Decode[honetest.Run](h.User, h.Call(200, "POST", "/v1/runs/"+first+"/stop", nil))
	assert.False(t, h.Await(third.ID, "completed", 4).Updated.Before(h.Await(second, "completed", 4).Updated))
	assert.Len(t, honetest.Ask[[]honetest.Run](h.User, 0, "runs", "list"), 4)

	step := 0
	for line := range strings.Lines(string(<-seen)) {
		if e := honetest.Decode[runs.Event](h.User, line); e.Kind == "scalars" {
			step++
			require.Equal(t, step, e.Step, "each step comes once, across the restart")
		}
	}
	assert.Equal(t, stopped.Step, step)
	assert.NoError(t, follower.Wait())
}

func TestDeadAndSilentWorkersShowAndResume(t *testing.T) {
	t.Parallel()
	h := honetest.Self(t).WithProject("sft").Serve("127.0.0.1:0")
	start := func(args ...string) *process {
		return startUntil(h.User, "step 2/", append(args, "--set=train.max_steps=1000000")...)
	}
	worker := start("train", "config.toml", "--set=name=frail", "--set=train.save_interval=1000000", "--set=train.eval_interval=1000000")
	waiting := h.Launch(h.Posting("sft", nil))
	worker.signal(syscall.SIGKILL)
	worker.wait()
	run := h.Await("frail", "failed", 0)
	h.Await(waiting, "completed", 4) // the device is free again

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
	}, honetest.Patience, time.Millisecond)
	manifest := filepath.Join(run.Dir, "run.json")
	text, err := os.ReadFile(manifest)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(manifest, []byte(strings.Replace(string(text), `"created": "20`, `"created": "19`, 1)), 0o600))
	h.Await("frail", "stalled", 0)
	assert.Contains(t, h.Call(503, "POST", "/v1/chat/completions", asking("frail@live")), "is stalled")
	h.Call(200, "POST", "/v1/chat/completions", asking("frail@base"))

	h.Call(422, "POST", "/v1/runs/frail/resume", map[string]any{"set": []string{"train.seed=1"}})
	h.Call(200, "POST", "/v1/runs/frail/resume", map[string]any{"set": []string{"train.max_steps=3"}})
	assert.Equal(t, -1, worker.wait())
	assert.Equal(t, 3, h.Await("frail", "completed", 3).Step)
}

func TestAHundredReadersOfALiveRun(t *testing.T) {
	fixture.Slow(t)
	t.Parallel()
	h := honetest.Self(t).WithProject("grpo").Serve("127.0.0.1:0")
	id := h.Launch(h.Posting("grpo", withoutEnd))
	h.Await(id, "running", 1)
	var readers, streams sync.WaitGroup
	for range 100 {
		c := &client.Client{URL: h.URL, Token: honetest.ReadToken, Notef: t.Logf}
		readers.Add(1)
		streams.Go(func() {
			connected, step := sync.OnceFunc(readers.Done), 0
			defer connected()
			assert.NoError(t, c.Events(t.Context(), runPath(id)+"/events", func(kind string, data []byte) (bool, error) {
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
				assert.NoError(t, c.Call(t.Context(), "GET", runPath(id)+path, nil, new(any)))
			}
		})
	}
	readers.Wait()
	assert.Equal(t, "stopped", honetest.Decode[honetest.Run](h.User, h.Call(200, "POST", runPath(id)+"/stop", nil)).Status)
	streams.Wait()
	assert.NotRegexp(t, `code="[45]`, h.Call(200, "GET", "/metrics", nil))
}

func TestAConfigCannotReadTheTokens(t *testing.T) {
	t.Parallel()
	h := honetest.Self(t).WithProject("grpo").Serve("127.0.0.1:0")
	judge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NotContains(t, r.Header.Get("Authorization"), "the-token")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer judge.Close()
	for _, variable := range []string{tokenVariable, readTokenVariable} {
		body := h.Posting("grpo", nil)
		body["config"].(map[string]any)["reward"] = []any{map[string]any{"kind": "http", "url": judge.URL, "api_key_env": variable}}
		assert.Regexp(t, variable+".* not set", h.Call(200, "POST", "/v1/validate", body))
	}
}

func TestEvaluatesARunAndAConfig(t *testing.T) {
	t.Parallel()
	h := honetest.Self(t).WithProject("grpo").Serve("127.0.0.1:0")
	run := honetest.Ask[honetest.Run](h.User, 0, "train", "config.toml", "--set=train.max_steps=1")
	report := honetest.Ask[struct {
		ID     string
		Models []struct{ Name string }
	}](h.User, 0, "eval", run.ID, "--server", h.URL)
	require.Len(t, report.Models, 2)
	here, _ := h.Hone(0, "eval", report.ID, "--transcripts")
	there, _ := h.Hone(1, "eval", report.ID, "--transcripts", "--fail-under=99", "--server", h.URL)
	assert.Equal(t, here, there)
	assert.Contains(t, h.Call(200, "POST", "/v1/evals", h.Posting("grpo", nil)), `"name":"base"`)
	h.Call(422, "POST", "/v1/evals", map[string]any{"run": run.ID, "set": []string{"data.eval=../other.jsonl"}})

	laptop := honetest.Self(t)
	laptop.Write("task.toml", "[data]\neval = 'rows.csv'\n[train]\nmax_new_tokens = 3\n[[reward]]\nname = 'mine'\nkind = 'number'\n")
	laptop.Write("rows.csv", "prompt,answer\nOne?,1\n")
	for models, args := range [][]string{{"task.toml"}, {run.ID, "task.toml"}} {
		got := honetest.Ask[struct {
			ID     string
			Models []struct{ Rewards map[string]float64 }
		}](laptop, 0, append([]string{"eval", "--server", h.URL, "--set=eval.samples=2", "--html=report.html"}, args...)...)
		require.Len(t, got.Models, models+1)
		assert.Contains(t, got.Models[models].Rewards, "mine")
		h.Hone(0, "eval", got.ID, "--html=report.html")
		want, err := os.ReadFile(filepath.Join(h.Dir, "report.html"))
		require.NoError(t, err)
		page, err := os.ReadFile(filepath.Join(laptop.Dir, "report.html"))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(page))
	}
}

func TestNoReplyQuotesASecretThatTheUsersCodeRaises(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("needs python3")
	}
	t.Setenv("JUDGE_KEY", "a-secret-of-some-length")
	h := honetest.Self(t).WithProject("grpo").Serve("127.0.0.1:0")
	h.Write("reward.py", "import os\ndef score(messages, example):\n    raise KeyError(os.environ['JUDGE_KEY'])\n")
	body := h.Posting("grpo", nil)
	body["config"].(map[string]any)["reward"] = []any{
		map[string]any{"kind": "python", "function": "reward.py:score"},
		map[string]any{"kind": "judge", "rubric": "Is it kind?", "base_url": h.URL, "model": "m", "api_key_env": "JUDGE_KEY", "gate": "python"},
	}
	for _, reply := range []string{h.Call(200, "POST", "/v1/validate", body), h.Call(500, "POST", "/v1/evals", body)} {
		assert.Contains(t, reply, "$JUDGE_KEY")
		assert.NotContains(t, reply, "a-secret")
	}
}

func TestServesTLS(t *testing.T) {
	t.Parallel()
	u, source := honetest.Self(t), httptest.NewTLSServer(nil) // for its certificate
	source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	u.Write("cert.pem", "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw})))
	u.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	h := u.Serve("127.0.0.1:0", "--tls-cert=cert.pem", "--tls-key=key.pem")
	response, err := source.Client().Get(h.URL + "/healthz")
	require.NoError(t, err)
	assert.Equal(t, 200, response.StatusCode)
	assert.NoError(t, response.Body.Close())
	_, stderr := u.Hone(1, "runs", "list", "--server", h.URL)
	assert.Contains(t, stderr, "certificate")
}
