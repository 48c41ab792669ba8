package datagen

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/eval/results"
	"hone/internal/runs"
	"hone/lora"
	"hone/model/chat"
)

// storedEval has two models on two prompts. Each prompt holds an assistant turn of its own.
func storedEval(t *testing.T) string {
	t.Setenv("HONE_HOME", t.TempDir())
	w, err := results.Open(results.Eval{Models: []results.Model{{Name: "base"}, {Name: "teacher"}}}, results.ReuseNever)
	require.NoError(t, err)
	defer w.Close()
	var rollouts []results.Rollout
	add := func(model string, prompt int, reward *float64, reason, reply string) {
		messages := []chat.Message{
			{Role: "user", Content: "Ready?"}, {Role: "assistant", Content: "Yes."},
			{Role: "user", Content: []string{"Name a colour.", "Count to three."}[prompt]}, {Role: "assistant", Content: reply},
		}
		rollouts = append(rollouts, results.Rollout{
			Place: results.Place{Model: model, Split: "eval", Prompt: prompt}, Turns: 1,
			Rollout: runs.Rollout{Sample: len(rollouts), Reward: reward, TerminationReason: reason, Messages: messages},
		})
	}
	add("base", 0, new(0.5), "finished", "reddish")
	add("base", 0, new(0.1), "finished", "seven")
	add("base", 0, nil, "judge_error", "unjudged")
	add("base", 0, new(3.0), "output_exceeded", "red red red")
	add("base", 1, new(0.0), "finished", "no")
	add("teacher", 0, new(2.0), "finished", "")
	add("teacher", 0, new(1.0), "finished", "red")
	add("teacher", 0, new(1.0), "finished", "red")
	add("teacher", 1, new(0.0), "finished", "never")
	require.NoError(t, w.Finish(rollouts, nil))
	return w.ID
}

func TestRolloutsGiveTheBestAboveTheThreshold(t *testing.T) {
	id := storedEval(t)
	for _, c := range []struct {
		options RolloutOptions
		want    []string
	}{
		{RolloutOptions{PerPrompt: 1}, []string{"red"}},
		{RolloutOptions{PerPrompt: 9, MinReward: new(0.5)}, []string{"red", "reddish"}},
		{RolloutOptions{PerPrompt: 1, MinReward: new(0.0), Models: []string{"base"}}, []string{"reddish", "no"}},
	} {
		o := c.options
		o.As, o.Options = "sft", Options{Dir: t.TempDir(), Similarity: 0.8}
		m, err := Rollouts(t.Context(), id, o)
		require.NoError(t, err)
		require.Contains(t, m.Warnings[0], "held-out")
		rows, err := data.ReadSFT(filepath.Join(o.Dir, "train.jsonl"), data.SFTOptions{})
		require.NoError(t, err)
		var replies []string
		for _, row := range rows {
			require.Equal(t, new(0), row.Messages[1].Weight)
			require.Nil(t, row.Messages[3].Weight)
			replies = append(replies, row.Messages[3].Content)
		}
		require.Equal(t, c.want, replies)
	}
}

func TestRolloutsPairTheBestWithTheWorst(t *testing.T) {
	id, o := storedEval(t), RolloutOptions{As: "dpo", PerPrompt: 5, Margin: 0.5, Options: Options{Dir: t.TempDir(), Similarity: 0.8, Force: true}}
	_, err := Rollouts(t.Context(), id, o)
	require.NoError(t, err)
	pairs, err := data.ReadPairs(filepath.Join(o.Dir, "train.jsonl"), data.PairOptions{})
	require.NoError(t, err)
	require.Len(t, pairs, 1)
	require.Equal(t, []string{"red", "seven"}, []string{pairs[0].Chosen.Messages[3].Content, pairs[0].Rejected.Messages[3].Content})

	o.Margin = 0.9
	_, err = Rollouts(t.Context(), id, o)
	require.ErrorContains(t, err, "no pair beyond the margin: dropped 2")
	o.Models = []string{"teachr"}
	_, err = Rollouts(t.Context(), id, o)
	require.ErrorContains(t, err, "its models are base, teacher")
}

func openRun(t *testing.T, row string, sets ...string) (*runs.Run, *runs.Writer) {
	t.Setenv("HONE_HOME", t.TempDir())
	config := fmt.Sprintf("method = 'grpo'\n[data]\ntrain = %q\n[[reward]]\nkind = 'number'\n", fileOf(t, "rows.jsonl", row))
	c, err := runs.LoadConfig(fileOf(t, "config.toml", config), sets)
	require.NoError(t, err)
	run, err := runs.Create(c)
	require.NoError(t, err)
	w, err := run.Open()
	require.NoError(t, err)
	return run, w
}

func TestARunsRolloutsAreGroupedAcrossSteps(t *testing.T) {
	const row = `{"prompt": [{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Add."}], "answer": 3}`
	run, w := openRun(t, row)
	for i, answer := range []string{"4", "3"} {
		call := chat.ToolCall{ID: "call_1", Function: chat.Function{Name: "add", Arguments: []byte(`{"a":1,"b":2}`)}}
		require.NoError(t, w.Record(runs.Step{Step: i + 1, Mode: "train", Rollouts: []runs.Rollout{{
			ExampleID: "a", Reward: new(float64(i)), TerminationReason: "finished", Row: []byte(row),
			Tools: []json.RawMessage{[]byte(`{"type":"function","function":{"name":"add"}}`)},
			Messages: []chat.Message{
				{Role: "user", Content: "Ready?"}, {Role: "assistant", Content: "Yes."}, {Role: "user", Content: "Add."},
				{Role: "assistant", ToolCalls: []chat.ToolCall{call}}, {Role: "tool", ToolCallID: "call_1", Content: "3"}, {Role: "assistant", Content: answer},
			},
		}}}))
	}
	require.NoError(t, w.Finish(runs.Completed, nil))

	o := RolloutOptions{As: "dpo", PerPrompt: 1, Options: Options{Dir: t.TempDir(), Similarity: 0.8}}
	m, err := Rollouts(t.Context(), run.ID(), o)
	require.NoError(t, err)
	require.Empty(t, m.Warnings)
	pairs, err := data.ReadPairs(filepath.Join(o.Dir, "train.jsonl"), data.PairOptions{})
	require.NoError(t, err)
	require.Len(t, pairs, 1)
	chosen := pairs[0].Chosen
	require.Equal(t, []*int{new(0), nil}, []*int{chosen.Messages[1].Weight, chosen.Messages[3].Weight})
	require.Equal(t, []string{"3", "4"}, []string{chosen.Messages[5].Content, pairs[0].Rejected.Messages[5].Content})
	require.Len(t, chosen.Tools, 1)
}

func TestDeletedRolloutsAreCounted(t *testing.T) {
	const row = `{"prompt": "Add.", "answer": 3}`
	run, w := openRun(t, row, "train.global_batch_size=2", "train.group_size=3", "train.keep_transcripts=2")
	one := runs.Rollout{Reward: new(1.0), TerminationReason: "finished", Row: []byte(row), Messages: []chat.Message{{Role: "user", Content: "Add."}, {Role: "assistant", Content: "3"}}}
	written := map[string]int{}
	record := func(mode string, step, n int) {
		written[mode] += n
		require.NoError(t, w.Record(runs.Step{Step: step, Mode: mode, Scalars: map[string]float64{mode + "/reward": float64(step)}, Rollouts: slices.Repeat([]runs.Rollout{one}, n)}))
	}
	record("eval", 0, 5)
	for step := 1; step <= 9; step++ {
		if record("train", step, 6); step%2 == 0 {
			record("eval", step, 5)
		}
	}
	require.NoError(t, w.Save(runs.Checkpoint{Step: 9, Adapter: lora.New([]lora.Module{{Name: "m", In: 1, Out: 1}}, 1, 1, 1)}, "base", ""))
	require.NoError(t, w.Finish(runs.Completed, nil))

	for mode, gone := range map[string]int{"train": 7 * 6, "eval": 3 * 5} {
		m, err := Rollouts(t.Context(), run.ID(), RolloutOptions{As: "sft", Mode: mode, PerPrompt: 1, Options: Options{Dir: t.TempDir(), Similarity: 0.8}})
		require.NoError(t, err)
		require.Equal(t, []any{"transcript deleted", gone, written[mode]}, []any{m.Funnel[0].Filter, m.Funnel[0].Dropped, m.Counts["rollouts"]})
		require.Contains(t, strings.Join(m.Warnings, " "), fmt.Sprint("has deleted ", gone))
	}
}
