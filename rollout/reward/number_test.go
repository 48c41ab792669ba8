package reward

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/testkit/fixture"
)

func TestNumberSendsAFormulaToMath(t *testing.T) {
	const answer = `3\sqrt{13}`
	s := newSet(t, Options{}, Spec{Kind: "number"})
	assert.ErrorContains(t, s.CheckExample(episode("", answer).Example), `is not one plain number; use kind = "math"`)
	assert.ErrorContains(t, s.CheckExample(episode("", "B").Example), `has no number; use kind = "math"`)
	assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "math"}, episode(`\boxed{\sqrt{117}}`, answer)).Total)
	assert.Equal(t, 0.0, scoreOf(t, Spec{Kind: "math"}, episode(`\boxed{13}`, answer)).Total)
}

func TestAStoredRunComparesWhatNumberNowRefusesByValue(t *testing.T) {
	s := newSet(t, Options{Legacy: true}, Spec{Kind: "number"})
	for answer, c := range map[string]struct{ right, wrong string }{
		`3\sqrt{13}`:         {`\boxed{\sqrt{117}}`, `\boxed{13}`},
		`(3, \frac{\pi}{2})`: {`\boxed{(3, \pi/2)}`, `\boxed{2}`},
		"She sold 72 clips.": {"It is 72.", "It is 48."},
		"Half of 48 is 24, so altogether she sold 48 + 24 = 72 clips in April and May.": {"It is 72.", "It is 24."},
		"72": {"It is 72.", `\boxed{36 \cdot 2}`},
	} {
		require.NoError(t, s.CheckExample(episode("", answer).Example), answer)
		for reply, want := range map[string]float64{c.right: 1, c.wrong: 0} {
			score, err := s.Score(t.Context(), episode(reply, answer))
			require.NoError(t, err)
			assert.Equal(t, want, score.Total, "%s for %s", reply, answer)
		}
	}
}

func TestACutOffReplyIsNotPaidForItsLastNumeral(t *testing.T) {
	for _, kind := range []string{"number", "math"} {
		e := episode("In May she sold 72", "72")
		assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: kind}, e).Total)
		e.Truncated = true
		assert.Equal(t, 0.0, scoreOf(t, Spec{Kind: kind}, e).Total)
	}
}

func TestEveryGSM8KAnswerIsRead(t *testing.T) {
	fixture.Slow(t)
	for _, name := range []string{"train.jsonl", "test.jsonl"} {
		examples, err := data.ReadExamples(fixture.Shared(t, "data", "gsm8k", name), data.PromptOptions{Prompt: "question"})
		require.NoError(t, err)
		for _, e := range examples {
			_, want, _ := strings.Cut(e.Answer, "\n#### ")
			want = strings.ReplaceAll(want, ",", "")
			assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "number"}, episode(want, e.Answer)).Total, "line %d as the answer", e.Line)
			assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "math"}, episode(e.Answer, want)).Total, "line %d as the reply", e.Line)
		}
	}
}
