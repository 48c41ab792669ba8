package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

type manifestJSON struct {
	Kind   string
	Counts map[string]int
}

func TestTracesGiveAFileThatPassesTheCheck(t *testing.T) {
	u := honetest.Self(t)
	export := filepath.Join(fixture.Root(), "internal", "datagen", "traces", "testdata", "langsmith.jsonl")
	args := []string{"data", "traces", "--from", "langsmith", export, "--as", "sft", "--since", "2026-03-01", "-o", "out"}
	m := honetest.Ask[manifestJSON](u, 0, args...)
	assert.Equal(t, []int{2, 1}, []int{m.Counts["train"], m.Counts["eval"]})
	u.Hone(0, "data", "check", "out/train.jsonl")
	_, stderr := u.Hone(2, args...)
	assert.Contains(t, stderr, "--force")
	stdout, _ := u.Hone(0, "data", "split", "out/train.jsonl", "-o", "again")
	assert.Contains(t, stdout, "near duplicate")
}

// The config is the one on the page, with a scripted writer and a tiny model.
func TestTheQuestionsPageLeadsToARunAndAnEval(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(fixture.Root(), "docs", "data.md"))
	require.NoError(t, err)
	u := honetest.Self(t)
	u.Write("config.toml", string(regexp.MustCompile("(?s)```toml file=config.toml\n(.*?)```").FindSubmatch(page)[1]))
	require.NoError(t, os.Mkdir(filepath.Join(u.Dir, "docs"), 0o700))
	for i := range 5 {
		u.Write(fmt.Sprintf("docs/%d.md", i), strings.Repeat(fmt.Sprintf("ship%d reached port%[1]d. ", i), 12))
	}
	writer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		reply := fmt.Sprintf("Question: Where is %s?\nAnswer: at sea", regexp.MustCompile(`ship\d`).Find(body))
		if strings.Contains(string(body), "yes or no") {
			reply = "yes"
		} else if strings.Contains(string(body), "Label this") {
			reply = "single-hop"
		}
		_, _ = fmt.Fprintf(w, `{"choices":[{"message":{"role":"assistant","content":%q}}]}`, reply)
	}))
	defer writer.Close()
	with := func(args string, sets ...string) []string {
		all := strings.Fields(args)
		for _, set := range sets {
			all = append(all, "--set", set)
		}
		return all
	}

	m := honetest.Ask[manifestJSON](u, 0, with("data questions config.toml -o data",
		"questions.count=5", "questions.mix={single_hop=1}", "questions.base_url="+writer.URL, "questions.model=writer")...)
	assert.Equal(t, []int{4, 1}, []int{m.Counts["train"], m.Counts["eval"]})
	m = honetest.Ask[manifestJSON](u, 0, "data", "classify", "data/train.jsonl", "-o", "labelled", "--base-url", writer.URL, "--model", "m", "--mix", "single-hop=1")
	assert.Equal(t, 4, m.Counts["single_hop"])
	run := honetest.Ask[honetest.Run](u, 0, with("train config.toml", "model="+honetest.TinyModel, "device=cpu", "train.max_steps=1",
		"train.global_batch_size=1", "train.group_size=2", "train.max_new_tokens=4", "eval.samples=1")...)
	assert.Equal(t, "completed", run.Status)
	assert.Contains(t, honetest.Ask[honetest.Scalars](u, 0, "runs", "scalars", "docs", "--mode", "eval"), "eval/reward/retrieval")
	e := honetest.Ask[evalJSON](u, 0, "eval", "docs")
	require.Len(t, e.Models, 2)
	for i, name := range []string{"base", "docs@1"} {
		assert.Equal(t, name, e.Models[i].Name)
		assert.NotNil(t, e.Models[i].Reward)
		assert.Zero(t, e.Models[i].Failed)
	}
}
