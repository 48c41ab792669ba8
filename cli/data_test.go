package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/corpus"
	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

func TestConvertWritesAllOrNothing(t *testing.T) {
	u := honetest.Self(t)
	u.Write("bad.csv", "prompt,completion\nQ,A\nQ,\n")
	assert.Equal(t, 3, honetest.Ask[dataReport](u, 2, "data", "convert", "bad.csv", "-o", "out.jsonl").Errors[0].Line)
	assert.NoFileExists(t, filepath.Join(u.Dir, "out.jsonl"))

	u.Write("good.csv", "prompt,completion\nQ,A\n")
	assert.Contains(t, honetest.Ask[dataReport](u, 2, "data", "check", "good.csv").Errors[0].Message, "hone data convert")
	assert.Equal(t, 1, honetest.Ask[dataReport](u, 0, "data", "convert", "good.csv", "-o", "out.jsonl").Rows)
	assert.True(t, honetest.Ask[dataReport](u, 0, "data", "check", "out.jsonl").OK)
	_, stderr := u.Hone(2, "data", "convert", "good.csv", "-o", "out.jsonl")
	assert.Contains(t, stderr, "--force")
}

func TestStatsAndShowAgreeWithScore(t *testing.T) {
	u, model := honetest.Self(t), fixture.Path("qwen2", "model")
	const long = `{"messages": [{"role": "user", "content": "Count to four, slowly."}, {"role": "assistant", "content": "1 2 3 4"}]}` + "\n"
	u.Write("one.jsonl", long)
	u.Write("three.jsonl", `{"prompt": "Q", "completion": "A"}`+"\n\n"+long+long)
	scored := honetest.Ask[struct{ IDs, Mask []int }](u, 0, "score", "--model", model, "--device", "cpu", "one.jsonl")
	trained := 0
	for _, m := range scored.Mask {
		trained += m
	}
	one := honetest.Ask[tokenStats](u, 0, "data", "stats", "--model", model, "one.jsonl")
	assert.Equal(t, []int{len(scored.IDs), trained}, []int{one.Tokens, one.TrainedTokens})
	three := honetest.Ask[tokenStats](u, 0, "data", "stats", "--model", model, "three.jsonl")
	assert.Equal(t, []int{one.Tokens, three.Tokens - 2*one.Tokens, 3}, []int{three.Length.Median, three.Length.Min, three.LongestLine})

	stdout, _ := u.Hone(0, "data", "show", "--model", model, "--line", "2", "three.jsonl")
	assert.Contains(t, stdout, "=== line 3,")
	assert.Contains(t, stdout, "<|im_start|>assistant\n⟦1 2 3 4<|im_end|>⟧")
}

func TestIndexThenSearch(t *testing.T) {
	u := honetest.Self(t)
	require.NoError(t, os.Mkdir(filepath.Join(u.Dir, "docs"), 0o700))
	u.Write("docs/gear.md", "# Helmets\nFive sizes.\n# Bells\nBrass.\n")
	u.Write("docs/logo.png", "")
	u.Write("config.toml", "[corpus]\npath = 'chunks.jsonl'\n")
	assert.Equal(t, indexReport{1, 2, []string{"logo.png"}, corpus.Loaded{Written: 2}}, honetest.Ask[indexReport](u, 0, "data", "index", "docs", "-o", "chunks.jsonl"))
	found := honetest.Ask[[]corpus.Chunk](u, 0, "data", "search", "docs", "Which bell?")
	require.Len(t, found, 1)
	assert.Equal(t, "Bells\n\nBrass.", found[0].Text)
	assert.Equal(t, found, honetest.Ask[[]corpus.Chunk](u, 0, "data", "search", "config.toml", "Which bell?"))
}

func TestCheckAndConvertCountTheRowsThatTheyLeaveOut(t *testing.T) {
	u := honetest.Self(t)
	u.Write("marked.csv", "prompt,completion,label\nQ,Bad,false\nQ,Good,true\n")
	stdout, _ := u.Hone(0, "data", "check", "--format", "auto", "marked.csv")
	assert.Contains(t, stdout, "left out: 1 row marked as not to be trained")
	report := honetest.Ask[dataReport](u, 0, "data", "convert", "marked.csv", "-o", "out.jsonl")
	assert.Equal(t, [2]int{1, 1}, [2]int{report.Rows, report.Skipped})
}
