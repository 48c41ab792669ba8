package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

type (
	changeJSON   struct{ Old, New *float64 }
	rescoredJSON struct {
		Reward     changeJSON
		Components map[string]changeJSON
		Reused     []string
		Failed     int
		Ranking    struct{ Groups, Reordered, Pairs, Reversed, Tied, Split int }
		Rollouts   []struct {
			ID                string
			Reward, Advantage changeJSON
			Notes             map[string]string
		}
	}
)

// mockJudge is a local server that scores by a hash of the request. It returns how often each request came.
func mockJudge(t *testing.T) (url string, asked func() map[string]int) {
	var mu sync.Mutex
	counts := map[string]int{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		counts[string(body)]++
		verdict := fmt.Sprintf(`{"reasoning": "By lot.", "score": %v}`, float64(sha256.Sum256(body)[0])/256)
		_ = json.NewEncoder(w).Encode(map[string]any{"choices": []any{map[string]any{"message": map[string]any{"content": verdict}}}})
	}))
	t.Cleanup(server.Close)
	return server.URL, func() (since map[string]int) {
		mu.Lock()
		defer mu.Unlock()
		since, counts = counts, map[string]int{}
		return since
	}
}

func TestRescoreARunWithAMockJudge(t *testing.T) {
	t.Parallel()
	url, asked := mockJudge(t)
	u := honetest.Self(t).WithProject("grpo")
	u.Write("config.toml", honetest.Configs["grpo"]+fmt.Sprintf("[[reward]]\nkind = 'judge'\nrubric = 'Be right.'\nbase_url = %q\nmax_calls = 20\n", url))

	// The run stops at its limit on calls, and the resume pays for no verdict twice.
	_, stderr := u.Hone(1, "train", "config.toml", "--set", "name=r")
	assert.Contains(t, stderr, "--set reward.judge.max_calls=N")
	u.Hone(2, "resume", "r", "--set", "reward.judge.rubric=Be kind.")
	id := honetest.Ask[honetest.Run](u, 0, "resume", "r", "--set", "reward.judge.max_calls=100").ID
	requests := asked()
	assert.Greater(t, len(requests), 20)
	for body, count := range requests {
		assert.Equal(t, 1, count, body)
	}
	record := func() (files []string) {
		for _, name := range []string{"run.json", "run.db", "cache/judge-judge.jsonl"} {
			text, err := os.ReadFile(filepath.Join(u.Dir, "home", "runs", id, name))
			require.NoError(t, err)
			files = append(files, fmt.Sprintf("%x", sha256.Sum256(text)))
		}
		return files
	}
	before := record()

	same := honetest.Ask[rescoredJSON](u, 0, "rescore", "r")
	require.Len(t, same.Rollouts, 4*2*3)
	for _, o := range same.Rollouts {
		assert.Equal(t, o.Reward.Old, o.Reward.New)
		assert.Equal(t, "By lot.", o.Notes["judge"])
	}
	assert.Equal(t, []int{8, 24, 0}, []int{same.Ranking.Groups, same.Ranking.Pairs, same.Ranking.Reordered})

	negated := honetest.Ask[rescoredJSON](u, 0, "rescore", "r", "--set", "reward.judge.weight=-1", "--set", "reward.vowel.weight=-1", "--set", "reward.short.weight=-0.5")
	assert.Equal(t, -*same.Reward.Old, *negated.Reward.New)
	assert.Equal(t, []int{8, 24, 0, 0}, []int{negated.Ranking.Reordered, negated.Ranking.Reversed, negated.Ranking.Tied, negated.Ranking.Split})
	assert.Equal(t, -*negated.Rollouts[0].Advantage.Old, *negated.Rollouts[0].Advantage.New)
	assert.Equal(t, []string{"judge"}, negated.Reused)
	assert.Empty(t, asked())

	stdout, _ := u.Hone(0, "rescore", "r", "--step", "1", "--set", "reward.judge.rubric=Be kind.", "--set", "reward.varied.kind=diversity")
	assert.Regexp(t, `6 train rollouts rescored(?s:.*)reward/varied +- +\d`, stdout)
	assert.Len(t, asked(), 6)

	u.Write("schema.json", "\uFEFFfalse")
	u.Write("other.toml", "method = 'grpo'\n"+honetest.CommonConfig+"[[reward]]\nkind = 'json'\nschema = 'schema.json'\n"+
		"[[reward]]\nname = 'table'\nkind = 'json'\nschema = {type = 'object', required = ['absent']}")
	flat := honetest.Ask[rescoredJSON](u, 0, "rescore", "r", "other.toml", "--mode", "eval")
	assert.Equal(t, flat.Ranking.Pairs, flat.Ranking.Tied)
	assert.Equal(t, changeJSON{New: new(0.0)}, flat.Components["json"])
	assert.Nil(t, flat.Components["judge"].New)

	// The tiny model's random weights write no verdict.
	stdout, stderr = u.Hone(1, "rescore", "r", "--json", "--step", "1", "--set", "reward=[{kind='judge', rubric='Be right.', max_tokens=2}]")
	assert.Equal(t, 6, honetest.Decode[rescoredJSON](u, stdout).Failed)
	assert.Contains(t, stderr, "the base model answered, but the verdict cannot be read")

	for want, args := range map[string][]string{
		"can change only":  {"--set", "train.seed=1"},
		"did you mean":     {"--set", "reward.short.wieght=1"},
		"no scored train":  {"--step", "9"},
		"reference_chunks": {"--set", "reward.cites.kind=citation"},
	} {
		_, stderr := u.Hone(2, append([]string{"rescore", "r"}, args...)...)
		assert.Contains(t, stderr, want)
	}
	assert.Equal(t, before, record())
}

func TestRescoreKeepsWhatAnEnvironmentGave(t *testing.T) {
	t.Parallel()
	python, u := fixture.Benchmax(t), honetest.Self(t)
	u.Write("task.py", `
from benchmax.envs import BaseEnv, Example, JsonlDataset

class Task(BaseEnv):
    async def create_dataset(self, split, base_dir, *, max_examples=None):
        return JsonlDataset(base_dir / f"{split}.jsonl", row_to_example=lambda row: Example(str(row), row))

    async def compute_reward(self, rollout):
        return {"half": 0.5, "gated": 4, "unlisted": 10}
`)
	u.Write("train.jsonl", `{"prompt_messages": [{"role": "user", "content": "Hello."}]}`)
	config := fmt.Sprintf("method = 'grpo'\nmodel = %q\nenv = {benchmax = 'task.py:Task', python = %q, args.max_turns = 1}\n"+
		"[[reward]]\nname = 'half'\nkind = 'given'\n", honetest.TinyModel, python)
	u.Write("config.toml", config+"[[reward]]\nname = 'gated'\nkind = 'given'\ngate = 'half'\nweight = 3\n")
	run, _, _ := trainTiny(u, "config.toml")
	u.Write("train.jsonl", `{"prompt_messages": [{"role": "user", "content": "Edited."}]}`)

	const stored = 0.5 + 3*(0.5*4) + 10
	same := honetest.Ask[rescoredJSON](u, 0, "rescore", run.ID, "config.toml")
	assert.Equal(t, changeJSON{new(stored), new(stored)}, same.Reward)
	changed := honetest.Ask[rescoredJSON](u, 0, "rescore", run.ID, "--set", "reward.gated.weight=1", "--set", "reward.unlisted.kind=given", "--set", "reward.unlisted.gate=half")
	assert.Equal(t, 0.5+0.5*4+0.5*10, *changed.Reward.New)

	// Without its gate the component would be 4, which the run did not store.
	u.Write("dropped.toml", config)
	for _, args := range [][]string{{"dropped.toml"}, {"--set", "reward.gated.gate="}} {
		_, stderr := u.Hone(2, append([]string{"rescore", run.ID}, args...)...)
		assert.Contains(t, stderr, "only times their gate")
	}
}
