package examples

import (
	"os"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/model/chat"
	"hone/rollout/reward"
)

func TestAShortWrongAnswerNeverBeatsARightOne(t *testing.T) {
	for path, c := range map[string]struct {
		answer, right string
		wrong         []string
	}{
		"demo/config.toml":       {"payment", "Payment.", []string{"account", "payment account"}},
		"banking77/grpo.toml":    {"refund", "Refund.", []string{"cash", "cash refund"}},
		"calculator/config.toml": {"18", strings.Repeat("So. ", 99) + "18", []string{"1"}},
		"mcp/config.toml":        {"18", strings.Repeat("So. ", 99) + "18", []string{"1"}},
		"xquad/grpo.toml":        {"the Denver Broncos team", "The Denver Broncos team.", []string{"No [c1]", "[c1]", "Denver Broncos [c1]"}},
		"gsm8k/config.toml":      {"9 * 2\n#### 18", strings.Repeat("So. ", 999) + `\boxed{18}`, []string{"1", `\boxed{1}`, `\boxed{1 or 18}`}},
	} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		var config struct{ Reward []reward.Spec }
		require.NoError(t, toml.Unmarshal(text, &config))
		rewards, err := reward.New(config.Reward, reward.Options{})
		require.NoError(t, err)
		total := func(reply string, tokens int) float64 {
			score, err := rewards.Score(t.Context(), reward.Episode{
				Example:  data.Example{Answer: c.answer, HasAnswer: true, Row: []byte(`{"reference_chunks": ["c1"]}`)},
				Messages: []chat.Message{{Role: "assistant", Content: reply}}, Tokens: tokens, MaxTokens: 4096,
			})
			require.NoError(t, err)
			return score.Total
		}
		for _, wrong := range append(c.wrong, "", "<think>"+c.right) {
			assert.Less(t, total(wrong, 1), total(c.right, 4096), "%s: %.40q", path, wrong)
		}
	}
}
