package rl

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/engine"
	"hone/internal/config"
	"hone/internal/eval"
	"hone/internal/eval/results"
	"hone/internal/job"
	"hone/internal/jsonfile"
	"hone/internal/safetensors"
	"hone/internal/testkit/configtest"
	"hone/internal/testkit/fixture"
	"hone/lora"
)

func dpoProject(t *testing.T, sets ...string) config.Config {
	pairs, err := os.ReadFile(filepath.Join(fixture.Root(), "testdata", "fixtures", "dpo_pairs.jsonl"))
	require.NoError(t, err)
	return configtest.Project(t, map[string]string{
		"config.toml": "method = 'dpo'\n[data]\ntrain = 'pairs.jsonl'\neval = 'pairs.jsonl'\n[train]\nglobal_batch_size = 2\nlearning_rate = 1e-3\n",
		"pairs.jsonl": string(pairs),
	}, sets...)
}

// bench/peers/dpo_fixture.py writes what TRL gave.
func TestDPOLossAndGradientsAreTRLs(t *testing.T) {
	for family, passTokens := range map[string]string{"llama3": "0", "qwen3_5": "32"} {
		t.Run(family, func(t *testing.T) {
			var want map[string]any
			require.NoError(t, jsonfile.Read(fixture.Path(family, "expected", "dpo.json"), &want))
			j, err := job.Prepare(t.Context(), dpoProject(t, "model="+fixture.Path(family, "model"), "train.lora_rank=8",
				"precision=f32", "train.beta=0.25", "train.pass_tokens="+passTokens), job.Options{})
			require.NoError(t, err)
			defer j.Close()
			// As in the fixture, the reference is the base model, so that the margins are not zero.
			adapter, err := lora.Load(fixture.Path(family, "adapter"), j.Model.Checkpoint.Modules())
			require.NoError(t, err)
			zeros := make([]float32, len(adapter.Values))
			require.NoError(t, j.Engine.Restore(engine.State{Adapter: adapter, M: zeros, V: zeros}))
			d := newTrainer(j).method.(*dpo)
			scalars, err := d.batchOf(d.pairs.Train).backward(t.Context())
			require.NoError(t, err)
			require.Len(t, scalars, 5)
			for name, value := range scalars {
				require.InDelta(t, want[name], value, 1e-4, name)
			}

			// With Beta1 at 0, Adam's first moment is the gradient.
			_, err = j.Engine.Update(engine.AdamW{Rate: 1e-9, Beta2: 0.999, Eps: 1e-8, MaxNorm: 1e9})
			require.NoError(t, err)
			state, err := j.Engine.State()
			require.NoError(t, err)
			grads, _, err := safetensors.ReadFloats(fixture.Path(family, "expected", "dpo_grads.safetensors"))
			require.NoError(t, err)
			modules := state.Adapter.Modules
			require.Len(t, grads, 2*len(modules))
			a, b := lora.Offsets(modules, state.Adapter.Rank)
			for i, m := range modules {
				for suffix, start := range map[string]int{".lora_A.weight": a[i], ".lora_B.weight": b[i]} {
					var gap, norm float64
					for j, g := range grads["base_model.model."+j.Model.Checkpoint.AdapterPrefix()+m.Name+suffix].Data {
						gap, norm = math.Hypot(gap, float64(g-state.M[start+j])), math.Hypot(norm, float64(g))
					}
					require.Less(t, gap/norm, 1e-3, m.Name+suffix)
				}
			}
		})
	}
}

func TestDPOStartsAtLn2LearnsAndResumesBitForBit(t *testing.T) {
	for name, sets := range map[string][]string{"fresh": {"train.lora_rank=4"}, "from an adapter": {fromAdapter}} {
		t.Run(name, func(t *testing.T) {
			whole := train(t, dpoProject(t, append(sets, "train.max_steps=4")...))
			require.NoError(t, whole.err)
			require.InDelta(t, math.Ln2, whole.scalars["train/loss"][0], 1e-6)
			evals, err := whole.Scalars("eval")
			require.NoError(t, err)
			require.Less(t, evals["eval/loss"][1].Value, 0.5)
			require.InDelta(t, 1, evals["eval/accuracy"][1].Value, 0)

			half := train(t, dpoProject(t, append(sets, "train.max_steps=2")...))
			require.NoError(t, half.Amend([]string{"train.max_steps=4"}))
			resumed := resume(t, half.Run)
			require.NoError(t, resumed.err)
			require.Equal(t, whole.adapter, resumed.adapter)
			require.Equal(t, whole.scalars["train/loss"], resumed.scalars["train/loss"])
		})
	}
}

func TestEvalOfDPOAgreesWithTheRun(t *testing.T) {
	run := train(t, dpoProject(t, "train.lora_rank=4", "train.max_steps=4", "train.beta=0.25"))
	require.NoError(t, run.err)
	e, err := eval.Evaluate(t.Context(), eval.Options{Run: run.Run})
	require.NoError(t, err)
	losses, err := e.Losses()
	require.NoError(t, err)
	losses = slices.DeleteFunc(losses, func(l results.Loss) bool { return l.Split == "train" })
	pairs := len(losses) / 2
	var chosen, rejected, before, after float64
	for i, base := range losses[:pairs] {
		own, n := losses[pairs+i], float64(pairs)
		require.Contains(t, string(own.Row), "chosen")
		chosen, rejected = chosen+0.25*(base.Sum-own.Sum)/n, rejected+0.25*(*base.RejectedSum-*own.RejectedSum)/n
		before, after = before+indicator(base.Sum < *base.RejectedSum)/n, after+indicator(own.Sum < *own.RejectedSum)/n
	}
	scalars, err := run.Scalars("eval")
	require.NoError(t, err)
	require.InDelta(t, scalars["eval/chosen_reward"][1].Value, chosen, 1e-4)
	require.InDelta(t, scalars["eval/rejected_reward"][1].Value, rejected, 1e-4)

	report, err := e.Report(results.ReportOptions{})
	require.NoError(t, err)
	t.Log(report.Headline(), report.Tables())
	require.InDelta(t, before, *report.Result("base").Preference, 1e-9)
	require.InDelta(t, after, *report.Models[1].Train.Preference, 1e-9)
	require.InDelta(t, after-before, report.Comparisons[0].Preference.Mean, 1e-9)
	require.NotNil(t, report.Comparisons[0].Loss.Interval)
	require.ErrorContains(t, results.Gate{}.Check(report), "a config with a task")

	for _, sets := range [][]string{{"reward.exact.kind=match"}, {"eval.model.api.base_url=http://127.0.0.1:1", "eval.model.api.model=m"}} {
		_, err = eval.Evaluate(t.Context(), eval.Options{Run: run.Run, Sets: sets})
		require.Error(t, err, sets)
		require.Contains(t, strings.ToLower(err.Error()), "dpo")
	}
}
