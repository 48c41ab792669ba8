package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

func TestARunsModelStaysAtItsCommit(t *testing.T) {
	t.Parallel()
	u, cache := honetest.Self(t).WithProject("grpo"), tinyModelsAs(t, "made/up")
	u.Env = []string{"HF_HUB_CACHE=" + cache}
	run := honetest.Ask[honetest.Run](u, 0, "train", "config.toml", "--set", "model=made/up", "--set", "train.max_steps=1")

	// The name now stands for a commit that cannot be had.
	require.NoError(t, os.WriteFile(filepath.Join(cache, "models--made--up", "refs", "main"), []byte(strings.Repeat("b", 40)), 0o600))
	u.Write("rows.jsonl", `{"text": "Hi there"}`)
	_, stderr := u.Hone(2, "score", "--device", "cpu", "--model", "made/up", "rows.jsonl")
	require.Contains(t, stderr, "has no complete copy")

	u.Hone(0, "score", "--device", "cpu", "--adapter", run.ID, "rows.jsonl")
	u.Hone(0, "generate", "--device", "cpu", "--adapter", run.ID, "--max-new-tokens", "1", "rows.jsonl")
	// The tiny model gives no verdict, but it is asked.
	_, stderr = u.Hone(1, "rescore", run.ID, "--set", "reward.judge.kind=judge", "--set", "reward.judge.rubric=Be right.", "--set", "reward.judge.max_tokens=1")
	assert.Contains(t, stderr, "got no new reward")
}
