package api

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/runs"
)

func TestALaunchThatFailsLeavesNoRun(t *testing.T) {
	s := newSite(t)
	require.NoError(t, os.Mkdir("model", 0o700))
	for name, content := range map[string]string{"unanswered.jsonl": goodRow + `{"prompt": "2 + 2"}`, "model/config.json": `{"model_type": "bert"}`} {
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
	const grpo = `"method": "grpo", "reward": [{"name": "r", "kind": "regex", "pattern": "."}, {"kind": "number", "gate": "r"}], `
	for config, want := range map[string]string{
		`"method": "sft", "data": {"train": "train.jsonl"}`:                   "train.jsonl:1",
		`"method": "dpo", "data": {"train": "train.jsonl"}`:                   "train.jsonl:1",
		grpo + `"data": {"train": "train.jsonl", "eval": "unanswered.jsonl"}`: "unanswered.jsonl:2",
		grpo + `"data": {"train": "train.jsonl"}, "model": "model"`:           "bert",
	} {
		response := s.do("POST", "/v1/runs", `{"config": {`+config+`}}`, "Idempotency-Key", "once")
		assert.Equal(t, 422, response.Code, config)
		assert.Contains(t, response.Body.String(), want, config)
	}
	// No worker can start here. The key stays free, even for another request.
	for _, name := range []string{"a", "a", "b"} {
		response := s.do("POST", "/v1/runs", `{"config": {`+grpo+`"data": {"train": "train.jsonl"}, "name": "`+name+`"}}`, "Idempotency-Key", "once")
		assert.Equal(t, 500, response.Code)
		assert.Contains(t, response.Body.String(), "ended without a result")
	}
	assert.Empty(t, decode[[]runs.Summary](t, s.do("GET", "/v1/runs", "")))
}

func TestTheKeyOfADeletedRunLaunchesNothing(t *testing.T) {
	s := newSite(t)
	server := &server{home: os.Getenv("HONE_HOME"), dir: s.dir, roots: []string{s.dir}}
	const body = `{"config": {"method": "grpo", "data": {"train": "train.jsonl"}, "reward": [{"kind": "regex", "pattern": "."}]}}`
	request := &launchRequest{Key: "once"}
	require.NoError(t, json.Unmarshal([]byte(body), &request.Body))
	run, err := server.create(t.Context(), request)
	require.NoError(t, err)
	require.NoError(t, run.Delete())

	// This is the type that `curl -d` sends.
	response := s.do("POST", "/v1/runs", body, "Idempotency-Key", "once", "Content-Type", "application/x-www-form-urlencoded")
	assert.Equal(t, 409, response.Code)
	assert.Contains(t, response.Body.String(), run.ID()+", which has been deleted")
}

func TestADamagedEvalIsLeftOutOfTheList(t *testing.T) {
	s := newSite(t)
	dir := filepath.Join(os.Getenv("HONE_HOME"), "evals", "damaged")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "eval.json"), []byte("{"), 0o600))
	assert.JSONEq(t, "[]", s.do("GET", "/v1/evals", "").Body.String())
	assert.Contains(t, s.do("GET", "/v1/evals/damaged", "").Body.String(), "is damaged")
}
