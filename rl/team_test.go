package rl

import (
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
	"hone/internal/job"
	"hone/internal/runs"
	"hone/internal/safetensors"
	"hone/internal/selftest"
	"hone/internal/testkit/configtest"
	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
	"hone/kernels/ops"
)

// teamProject has batches of three rows of very different lengths, and then one row, so that two devices
// get uneven shards and four get empty ones. Nothing is clipped, and Adam's epsilon outweighs the
// gradient, so that a gradient of the wrong scale shows in the adapter too.
func teamProject(t *testing.T, method string, sets ...string) config.Config {
	story := strings.Repeat("Once upon a time. ", 3)
	var rows strings.Builder
	for _, row := range [][2]string{{"Hi", "Yes"}, {"Tell me a story", story}, {"Why?", "It is so."}, {"Count.", "1 2 3"}} {
		switch method {
		case "sft":
			rows.WriteString(configtest.Turn(row[0], row[1]))
		case "dpo":
			fmt.Fprintf(&rows, `{"prompt": %q, "chosen": %q, "rejected": "No."}`+"\n", row[0], row[1])
		default:
			fmt.Fprintf(&rows, `{"prompt": %q}`+"\n", row[0])
		}
	}
	config := "method = '" + method + "'\ndevice = 'cpu'\nprecision = 'f32'\n[data]\ntrain = 'rows.jsonl'\neval = 'rows.jsonl'\n[eval]\nmax_rows = 2\n" +
		"[train]\nmax_steps = 2\nglobal_batch_size = 3\nshuffle = false\nlearning_rate = 2e-3\nadam_eps = 1\ngrad_clip = 1e6\n"
	if method == "grpo" {
		config += "group_size = 3\nmax_new_tokens = 4\nkl_coef = 0.1\n[[reward]]\n" + configtest.ByLetters
	}
	c := configtest.Project(t, map[string]string{"config.toml": config, "rows.jsonl": rows.String()})
	c, err := runs.LoadConfig(filepath.Join(c.Dir, "config.toml"), append([]string{"model=" + c.Model, fromAdapter}, sets...))
	require.NoError(t, err)
	return c
}

// moments returns Adam's first, which is a weighted sum of the steps' gradients.
func (r result) moments(t *testing.T) []float32 {
	step := filepath.Base(r.summary.Adapter)
	tensors, _, err := safetensors.ReadFloats(filepath.Join(r.Dir(), "checkpoints", step, "optimizer.safetensors"))
	require.NoError(t, err)
	return tensors["m"].Data
}

// change returns what training has added to the starting adapter.
func (r result) change(t *testing.T) []float32 {
	change := adapterValues(t, fixture.Path("qwen3_5", "adapter"))
	for i, start := range change {
		change[i] = r.adapter[i] - start
	}
	return change
}

func (r result) transcripts(t *testing.T) (all []string) {
	for _, mode := range []string{"train", "eval"} {
		listed, err := r.Rollouts(runs.RolloutFilter{Mode: mode})
		require.NoError(t, err)
		for _, each := range listed {
			whole, err := r.Rollout(each.ID)
			require.NoError(t, err)
			text, err := json.Marshal(whole)
			require.NoError(t, err)
			all = append(all, string(text))
		}
	}
	return all
}

func (r result) tokens() (total int64) {
	for _, d := range r.summary.Devices {
		total += d.Tokens
	}
	return total
}

func relativeError(want, got []float32) float64 {
	var gap, norm float64
	for i := range want {
		gap, norm = math.Hypot(gap, float64(want[i]-got[i])), math.Hypot(norm, float64(want[i]))
	}
	return gap / norm
}

// requireAlike holds a run to another within rounding.
func requireAlike(t *testing.T, want, got result) {
	t.Helper()
	require.NoError(t, want.err)
	require.NoError(t, got.err)
	require.Less(t, relativeError(want.moments(t), got.moments(t)), 1e-4)
	require.Less(t, relativeError(want.change(t), got.change(t)), 1e-4)
	for i, norm := range want.scalars["train/grad_norm"] {
		require.InDelta(t, norm, got.scalars["train/grad_norm"][i], 1e-4*norm)
	}
	for _, mode := range []string{"train", "eval"} {
		wanted, err := want.Scalars(mode)
		require.NoError(t, err)
		found, err := got.Scalars(mode)
		require.NoError(t, err)
		require.NotEmpty(t, wanted)
		for name, points := range wanted {
			for _, p := range points {
				if i := slices.IndexFunc(found[name], func(q runs.Point) bool { return q.Step == p.Step }); !strings.HasPrefix(name, "perf/") {
					require.InDelta(t, p.Value, found[name][i].Value, 1e-4*max(1, p.Value), "%s at step %d", name, p.Step)
				}
			}
		}
	}
	require.Equal(t, want.transcripts(t), got.transcripts(t))
	require.Equal(t, want.tokens(), got.tokens())
}

func TestSeveralCPUDevicesGiveOneDevicesUpdate(t *testing.T) {
	for name, sets := range map[string][]string{"sft": nil, "dpo": nil, "grpo": {"train.updates_per_batch=2"}, "grpo by sequence": {"train.loss=grpo", "train.kl_coef=0"}} {
		t.Run(name, func(t *testing.T) {
			method, _, _ := strings.Cut(name, " ")
			one := train(t, teamProject(t, method, sets...))
			two := train(t, teamProject(t, method, append(sets, "devices=cpu,cpu")...))
			requireAlike(t, one, two)
			require.Len(t, two.summary.Devices, 2)
			require.Positive(t, two.summary.Devices[1].Tokens)
			require.NotEqual(t, two.summary.Devices[0].Tokens, two.summary.Devices[1].Tokens)

			four := train(t, teamProject(t, method, append(sets, "devices=cpu,cpu,cpu,cpu")...))
			requireAlike(t, one, four)
			require.Equal(t, runs.DeviceUse{Name: "cpu"}, four.summary.Devices[3])
		})
	}
}

// The GPUs are the emulator's, and NCCL is its stand-in.
func TestSeveralGPUsGiveOneGPUsUpdate(t *testing.T) {
	fixture.Slow(t)
	// Each GPU's self-test takes a second, so not every method meets every number and means.
	for method, gpus := range map[string]struct{ nccl, host []int }{
		"sft": {[]int{2, 4}, []int{4}}, "grpo": {[]int{2, 4}, []int{2}}, "dpo": {[]int{2}, nil},
	} {
		t.Run(method, func(t *testing.T) {
			emulator.Use(t)
			one := train(t, teamProject(t, method, "devices=all"))
			require.Equal(t, "cuda:0", one.summary.Devices[0].Name)
			requireAlikeOn := func(n int, means string) {
				several := train(t, teamProject(t, method, "devices=all"))
				requireAlike(t, one, several)
				require.Contains(t, several.log, fmt.Sprintf("summed over %d devices through %s", n, means))
				last := several.summary.Devices[n-1]
				require.Equal(t, fmt.Sprint("cuda:", n-1), last.Name)
				require.Equal(t, n == 4, last.Tokens == 0, "three rows leave only a fourth GPU idle")
			}
			for _, n := range gpus.nccl {
				emulator.UseNCCL(t, n)
				emulator.TakeNCCLCounts(t)
				requireAlikeOn(n, "NCCL")
				// Each GPU reduces the link's self-test, and then the adapter's gradient once a step.
				require.Equal(t, emulator.NCCLCounts{ReducedBytes: n * 4 * (1<<16 + 3 + 2*len(one.adapter))}, emulator.TakeNCCLCounts(t))
			}
			for _, n := range gpus.host {
				emulator.UseGPUs(t, n)
				requireAlikeOn(n, "host memory, because NCCL is not installed")
			}
		})
	}
}

func TestNamingAGPULeavesTheOthersOutOfACheck(t *testing.T) {
	emulator.UseGPUs(t, 2)
	for device, last := range map[string]string{"auto": "training on 2 GPUs", "cuda": "training on 2 GPUs", "cuda:0": "bf16 training", "cpu": "bf16 training"} {
		suite, err := selftest.NewSuite(t.Context(), device, true)
		require.NoError(t, err)
		suite.Close()
		require.Equal(t, last, suite.Checks[len(suite.Checks)-1].Name)
	}
}

func TestAResumeIsExactOnTheSameDevicesAndCloseOnOthers(t *testing.T) {
	whole := train(t, teamProject(t, "grpo", "devices=cpu,cpu,cpu"))
	for _, devices := range []string{"devices=cpu,cpu,cpu", "devices=cpu,cpu", "device=cpu"} {
		part := train(t, teamProject(t, "grpo", "devices=cpu,cpu,cpu", "train.max_steps=1"))
		require.NoError(t, part.Amend([]string{"train.max_steps=2", devices}))
		resumed := resume(t, part.Run)
		require.Len(t, resumed.summary.Devices, strings.Count(devices, "cpu"))
		require.Equal(t, whole.tokens(), resumed.tokens())
		if len(resumed.summary.Devices) == 3 {
			require.Equal(t, whole.adapter, resumed.adapter)
			require.Equal(t, whole.summary.Devices, resumed.summary.Devices)
			require.NotContains(t, resumed.log, "not bit-exact")
		} else {
			require.Less(t, relativeError(whole.moments(t), resumed.moments(t)), 1e-4)
			require.Contains(t, resumed.log, "not bit-exact: the run had 3 devices")
		}
	}
}

func TestCPUDevicesShareTheMemoryLimit(t *testing.T) {
	planned := func(sets ...string) (int, error) {
		j, err := job.Prepare(t.Context(), teamProject(t, "sft", append(sets, "train.chat_tokens=0")...), job.Options{})
		if err != nil {
			return 0, err
		}
		defer j.Close()
		return j.PlannedBytes(), nil
	}
	one, err := planned()
	require.NoError(t, err)
	two, err := planned("devices=cpu,cpu", fmt.Sprint("train.memory_limit=", 2*one))
	require.NoError(t, err)
	require.Greater(t, two, one)
	require.LessOrEqual(t, two, 2*one)
	_, err = planned("devices="+strings.Repeat("cpu,", 16), fmt.Sprint("train.memory_limit=", one))
	require.ErrorContains(t, err, "the share of each of 16 CPU devices")
	require.True(t, usage.Is(err))
}

func TestAFailedDeviceEndsTheRunWithItsCauseAndSavesTheLastStep(t *testing.T) {
	failed := train(t, teamProject(t, "sft", "devices=cpu,cpu", "train.max_steps=5"), func(j *hooks) {
		j.progress = func(p Progress) {
			if p.Step == 2 && p.Done {
				j.Team.Models()[1].Device.Upload(ops.Buffer{}, []byte{1})
			}
		}
	})
	require.ErrorContains(t, failed.err, "step 3: cpu: upload of 1 bytes")
	require.Equal(t, runs.Failed, failed.summary.Status)
	require.Equal(t, []int{2}, failed.summary.SavedSteps)
}
