package reward

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/lib/fixture"
)

func TestNumberSendsAFormulaToMath(t *testing.T) {
	const answer = `3\sqrt{13}`
	assert.ErrorContains(t, checkNumber(answer), `is not one plain number; use kind = "math"`)
	assert.ErrorContains(t, checkNumber("B"), `has no number; use kind = "math"`)
	assert.Equal(t, 1.0, scoreOf(t, Spec{Kind: "math"}, episode(`\boxed{\sqrt{117}}`, answer)).Total)
	assert.Equal(t, 0.0, scoreOf(t, Spec{Kind: "math"}, episode(`\boxed{13}`, answer)).Total)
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
			assert.True(t, rightNumber(want, false, e.Answer, 0), "line %d as the answer", e.Line)
			assert.True(t, rightMath(e.Answer, false, want, 0), "line %d as the reply", e.Line)
		}
	}
}
