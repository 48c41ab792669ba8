package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

func TestBadUsageExitsWithTwoAndLeavesNoRun(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	u.Write("bad.jsonl", "{\"messages\": []}\n")
	u.Write("rows.jsonl", "{\"ids\": [1, 999999]}\n")
	for args, want := range map[string]string{
		"trian":                      "did you mean train?",
		"runs":                       "needs a command",
		"check --device=tpu":         "--device must be",
		"runs lst":                   "did you mean list?",
		"train":                      "CONFIG is missing",
		"train config.toml extra":    `unexpected argument "extra"`,
		"train config.toml --fast":   "unknown flag: --fast",
		"train absent.toml":          "absent.toml",
		"resume nothing":             `no run "nothing"`,
		"stop nothing":               `no run "nothing"`,
		"runs rollouts x --step=y":   "--step",
		"data check --format=x y":    "strict or auto",
		"score rows.jsonl":           "--model is missing",
		"generate --top-p=2 x":       "--top-p must be",
		"score --model=M rows.jsonl": "999999",
		"score --model=M --device=tpu eval.jsonl":                 "tpu",
		"score --model=M --adapter=nothing eval.jsonl":            `no folder "nothing"`,
		"train config.toml --set train.max_step=1":                "did you mean max_steps?",
		"train config.toml --set data.train=bad.jsonl":            "bad.jsonl:1",
		"train config.toml --set data.eval=bad.jsonl --detach":    "bad.jsonl:1",
		"train config.toml --set train.max_context_tokens=3":      "train.jsonl:5",
		"train config.toml --set train.memory_limit=1KB --detach": "memory_limit",
	} {
		words := strings.Fields(args + " --json")
		for i := range words {
			words[i] = strings.Replace(words[i], "=M", "="+honetest.TinyModel, 1)
		}
		stdout, stderr := u.Hone(2, words...)
		assert.Empty(t, stdout, args)
		assert.Contains(t, stderr, want, args)
	}
	stdout, _ := u.Hone(0, "runs", "list", "--json")
	assert.Equal(t, "[]\n", stdout)
}

func TestHelpAndVersion(t *testing.T) {
	u := honetest.Self(t)
	stdout, _ := u.Hone(0)
	assert.Contains(t, stdout, "hone demo")
	stdout, _ = u.Hone(0, "--version")
	assert.Equal(t, "hone "+honetest.Ask[map[string]string](u, 0, "--version")["version"]+"\n", stdout)
}

func TestDataCheck(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	stdout, _ := u.Hone(0, "data", "check", "train.jsonl", "--json")
	assert.JSONEq(t, `{"ok": true, "rows": 5, "errors": []}`, stdout)

	type report struct {
		OK     bool
		Rows   int
		Errors []struct {
			Line    int
			Message string
		}
	}
	u.Write("flat.jsonl", "\n"+`{"prompt": "a", "completion": "b"}`)
	assert.Equal(t, 1, honetest.Ask[report](u, 0, "data", "check", "--format", "auto", "flat.jsonl").Rows)
	for file, line := range map[string]int{"flat.jsonl": 2, "absent.jsonl": 0} {
		bad := honetest.Ask[report](u, 2, "data", "check", file)
		assert.False(t, bad.OK)
		require.NotEmpty(t, bad.Errors)
		assert.Equal(t, line, bad.Errors[0].Line)
	}
	stdout, _ = u.Hone(2, "data", "check", "flat.jsonl")
	assert.Contains(t, stdout, "flat.jsonl:2: ")
}

func TestScoreAndGenerateAgreeWithTheReference(t *testing.T) {
	u := honetest.Self(t)
	text, err := os.ReadFile(fixture.Path("qwen3_5", "expected", "forward.json"))
	require.NoError(t, err)
	cases := honetest.Decode[[]struct {
		IDs      []int
		LogProbs []float64
		Greedy   []int `json:"greedy_ids"`
	}](u, string(text))
	var rows []byte
	for _, c := range cases {
		row, err := json.Marshal(map[string][]int{"ids": c.IDs})
		require.NoError(t, err)
		rows = append(append(rows, row...), '\n')
	}
	u.Write("rows.jsonl", string(rows))
	lines := func(args ...string) []string {
		stdout, _ := u.Hone(0, append(args, "--model", honetest.TinyModel, "--device", "cpu", "--precision", "f32", "--json", "rows.jsonl")...)
		lines := slices.Collect(strings.Lines(stdout))
		require.Len(t, lines, len(cases))
		return lines
	}
	for i, line := range lines("score") {
		row := honetest.Decode[map[string][]float64](u, line)
		assert.InDeltaSlice(t, cases[i].LogProbs, row["logprobs"], 1e-3)
		assert.Len(t, row["ids"], len(cases[i].IDs))
		assert.Len(t, row["mask"], len(cases[i].LogProbs))
	}
	for i, line := range lines("generate", "--temperature", "0", "--max-new-tokens", "16", "--ignore-eos") {
		row := honetest.Decode[struct {
			IDs    []int
			Text   string
			Reason string `json:"finish_reason"`
		}](u, line)
		assert.Equal(t, cases[i].Greedy, row.IDs)
		assert.Equal(t, "length", row.Reason)
		assert.NotEmpty(t, row.Text)
	}
}

func TestSFTRun(t *testing.T) {
	u := honetest.Self(t).WithProject("sft")
	stdout, stderr := u.Hone(0, "train", "config.toml", "--set", "name=my-sft", "--json")
	run := honetest.Decode[honetest.Run](u, stdout)
	assert.Regexp(t, `(?m)^step 3/4  loss [\d.]+  \d+ tokens/s  \d+\w+ left$`, stderr)
	assert.Regexp(t, `(?m)^step 4/4  eval  loss [\d.]+$`, stderr)
	assert.Equal(t, "completed", run.Status)
	assert.Equal(t, 4, run.Step)
	assert.Nil(t, run.ResumedFrom)
	assert.FileExists(t, filepath.Join(run.Adapter, "adapter_config.json"))
	require.Len(t, run.Devices, 1)
	assert.Equal(t, "cpu", run.Devices[0].Name)
	assert.Positive(t, run.Devices[0].Tokens)

	assert.Equal(t, []honetest.Run{run}, honetest.Ask[[]honetest.Run](u, 0, "runs", "list"))
	assert.Equal(t, run, honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-sft"))
	assert.Equal(t, run, honetest.Ask[honetest.Run](u, 0, "stop", run.ID))
	assert.Equal(t, 3, honetest.Ask[honetest.Run](u, 0, "runs", "status", "my-sft@3").Step)
	assert.Empty(t, honetest.Ask[[]honetest.Rollout](u, 0, "runs", "rollouts", run.ID))
	assert.NotEmpty(t, honetest.Ask[[]struct{ Time, Message string }](u, 0, "runs", "logs", run.ID))
	train, eval := honetest.Ask[honetest.Scalars](u, 0, "runs", "scalars", run.ID), honetest.Ask[honetest.Scalars](u, 0, "runs", "scalars", run.ID, "--mode", "eval")
	for _, name := range []string{"train/loss", "train/grad_norm", "train/lr", "perf/tokens_per_second", "perf/step_seconds"} {
		assert.Equal(t, []int{1, 2, 3, 4}, train.Steps(name), name)
	}
	require.Equal(t, []int{0, 2, 4}, eval.Steps("eval/loss"))
	assert.Less(t, *eval["eval/loss"][2].Value, *eval["eval/loss"][0].Value)
	u.Hone(2, "runs", "scalars", run.ID, "--mode", "test")

	// The saved adapter is the one that was evaluated, and a run names its model too.
	stdout, _ = u.Hone(0, "score", "--adapter", "my-sft@best", "--device", "cpu", "--json", "eval.jsonl")
	var loss, count float64
	for line := range strings.Lines(stdout) {
		row := honetest.Decode[struct{ LogProbs, Mask []float64 }](u, line)
		for i, trained := range row.Mask {
			loss, count = loss-trained*row.LogProbs[i], count+trained
		}
	}
	assert.InEpsilon(t, *eval["eval/loss"][2].Value, loss/count, 0.01)

	for command, want := range map[string]string{
		"runs list": `my-sft +completed +4/4 +sft`, "runs status my-sft": `saved steps +2 3 4\n`,
		"runs scalars my-sft": `train/lr +1-4 +0.01 +0.01`, "runs logs my-sft": `  completed\n`,
		"score --adapter my-sft --device cpu eval.jsonl": `row 2: \d+ tokens, log-probability -[\d.]+; loss`,
	} {
		stdout, _ := u.Hone(0, strings.Fields(command)...)
		assert.Regexp(t, want, stdout)
	}

	again := honetest.Ask[honetest.Run](u, 0, "resume", run.ID)
	run.ResumedFrom = new(4)
	assert.Equal(t, run, again)
	u.Hone(2, "resume", run.ID, "--set", "train.learning_rate=1")
	u.Hone(2, "resume", run.ID, "--set", "train.max_steps=6", "--set", "train.memory_limit=1KB")
	longer := honetest.Ask[honetest.Run](u, 0, "resume", run.ID, "--set", "train.max_steps=6")
	assert.Equal(t, []int{4, 6}, []int{*longer.ResumedFrom, longer.Step}, "the refused limit was not kept")
}

func TestGRPORun(t *testing.T) {
	u := honetest.Self(t).WithProject("grpo")
	run := honetest.Ask[honetest.Run](u, 0, "train", "config.toml")
	scalars := honetest.Ask[honetest.Scalars](u, 0, "runs", "scalars", run.ID)
	for _, name := range strings.Fields("loss grad_norm lr reward reward/vowel reward/short pass_at_k max_at_k response_length entropy kl truncated failed mismatch") {
		require.Equal(t, []int{1, 2, 3, 4}, scalars.Steps("train/"+name), name)
	}

	rollouts := honetest.Ask[[]honetest.Rollout](u, 0, "runs", "rollouts", run.ID, "--step", "2")
	require.Len(t, rollouts, 6)
	var mean, squares, best, solved float64
	for _, o := range rollouts {
		assert.InDelta(t, o.Rewards["vowel"]+0.5*o.Rewards["short"], *o.Reward, 1e-12)
		assert.Contains(t, []string{"finished", "output_exceeded"}, o.Reason)
		assert.NotEmpty(t, o.ExampleID)
		mean += *o.Reward / 6
		squares, best, solved = squares+*o.Reward**o.Reward/6, max(best, *o.Reward), solved+o.Rewards["vowel"]/6
	}
	std := *scalars["train/reward_std"][1].Value
	assert.Positive(t, std)
	assert.InDelta(t, squares-mean*mean, std*std, 1e-12)
	assert.InDelta(t, best, *scalars["train/reward_max"][1].Value, 1e-12)
	assert.InDelta(t, solved, *scalars["train/solve_rate"][1].Value, 1e-12)
	assert.InDelta(t, mean, *scalars["train/reward"][1].Value, 1e-12)
	first := rollouts[0]
	bound := fmt.Sprint(*first.Reward)
	assert.Contains(t, honetest.Ask[[]honetest.Rollout](u, 0, "runs", "rollouts", run.ID, "--min-reward", bound, "--max-reward", bound), first)
	assert.Empty(t, honetest.Ask[[]honetest.Rollout](u, 0, "runs", "rollouts", run.ID, "--min-reward", "2"))
	assert.Len(t, honetest.Ask[[]honetest.Rollout](u, 0, "runs", "rollouts", run.ID, "--mode", "eval", "--step", "0"), 4)

	full := honetest.Ask[honetest.Rollout](u, 0, "runs", "rollout", run.ID, first.ID)
	require.Len(t, full.Messages, 2)
	assert.Equal(t, full.Row["prompt"], full.Messages[0].Content)
	assert.Equal(t, "assistant", full.Messages[1].Role)
	stdout, _ := u.Hone(0, "runs", "rollout", run.ID, first.ID)
	assert.Contains(t, stdout, `.\x1b[2J`)
	assert.NotContains(t, stdout, "\x1b")
	u.Hone(2, "runs", "rollout", run.ID, "train-9-9")
}

func TestDemoTakesTheOrdinaryPath(t *testing.T) {
	u := honetest.Self(t)
	args := []string{"demo"}
	for _, set := range []string{"model=" + honetest.TinyModel, "device=cpu", "train.max_steps=1", "train.global_batch_size=1", "train.group_size=2", "train.max_new_tokens=2", "eval.max_rows=2"} {
		args = append(args, "--set", set)
	}
	stdout, _ := u.Hone(0, args...)
	assert.Regexp(t, `Held-out reward: [\d.]+ before training, [\d.]+ after 1 step\.`, stdout)
	suggested := 0
	for line := range strings.Lines(stdout) {
		if command, ok := strings.CutPrefix(line, "  hone runs "); ok {
			command, _, _ = strings.Cut(command, "  ")
			u.Hone(0, strings.Fields("runs "+command)...)
			suggested++
		}
	}
	assert.Positive(t, suggested)
	result := honetest.Ask[map[string]any](u, 0, args...)
	assert.Equal(t, "completed", result["status"])
	assert.Contains(t, result, "reward_after")
}
