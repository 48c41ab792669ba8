package engine

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/safetensors"
	"hone/internal/testkit/fixture"
	"hone/model/token"
)

// bounds are the distances allowed from the values of transformers and PEFT.
type bounds struct {
	LogProbMax  float64 `json:"logprob_max"`
	LogProbMean float64 `json:"logprob_mean"`
	GradAll     float64 `json:"grad_rel_all"`
	GradWorst   float64 `json:"grad_rel_worst_tensor"`
	Update      float64 `json:"adamw_update_rel"`
}

var f32Bounds = bounds{1e-3, 1e-3, 1e-3, 1e-3, 1e-3}

// bounds at bf16 are three times the drift of transformers' own bf16 run.
func (r reference) bounds(t testing.TB, b backEnd) bounds {
	if b.precision == "f32" {
		return f32Bounds
	}
	var d bounds
	r.expected(t, "bf16_drift.json", &d)
	return bounds{3 * d.LogProbMax, 3 * d.LogProbMean, 3 * d.GradAll, 3 * d.GradWorst, 3 * d.Update}
}

func (b bounds) checkLogProbs(t testing.TB, got, want []float32) {
	t.Helper()
	largest, mean := gaps(t, got, want)
	atMost(t, largest, b.LogProbMax, "the largest gap in log-probability")
	atMost(t, mean, b.LogProbMean, "the mean gap in log-probability")
}

func eachFamily(t *testing.T, test func(*testing.T, reference, backEnd)) {
	for _, family := range fixture.Families {
		t.Run(family, func(t *testing.T) {
			eachBackEnd(t, allBackEnds, func(t *testing.T, b backEnd) { test(t, openFamily(t, family), b) })
		})
	}
}

// values reads a file of tensors that are named as the adapter's, in the adapter's layout.
func (r reference) values(t testing.TB, name string) []float32 {
	tensors, _, err := safetensors.ReadFloats(filepath.Join(r.dir, "expected", name))
	require.NoError(t, err)
	var values []float32
	for _, factor := range []string{".lora_A.weight", ".lora_B.weight"} {
		for _, m := range r.adapter.Modules {
			values = append(values, tensors["base_model.model."+r.checkpoint.AdapterPrefix()+m.Name+factor].Data...)
		}
	}
	require.Len(t, values, len(r.adapter.Values))
	return values
}

// loraCase returns the batch of lora.json, its loss, and the log-probabilities of its trained tokens.
func (r reference) loraCase(t testing.TB) (batch []token.Sequence, loss float64, logProbs []float32) {
	var want struct {
		Loss      float64
		Sequences []struct {
			IDs      []int32
			Mask     []int `json:"loss_mask"`
			LogProbs []float32
		}
	}
	r.expected(t, "lora.json", &want)
	for _, s := range want.Sequences {
		trained := make([]bool, len(s.IDs))
		for i, mask := range s.Mask {
			if trained[i+1] = mask == 1; mask == 1 {
				logProbs = append(logProbs, s.LogProbs[i])
			}
		}
		batch = append(batch, token.Sequence{IDs: s.IDs, Trained: trained})
	}
	return batch, want.Loss, logProbs
}

func allLogProbs(scores []Scores) (all []float32) {
	for _, s := range scores {
		all = append(all, s.LogProbs...)
	}
	return all
}

// checkGradient leaves the gradient of lora.json's batch in the engine.
func (r reference) checkGradient(t *testing.T, e *Engine, within bounds) []token.Sequence {
	batch, wantLoss, wantLogProbs := r.loraCase(t)
	loss, scores := meanLoss(t, e, batch)
	within.checkLogProbs(t, allLogProbs(scores), wantLogProbs)
	atMost(t, math.Abs(loss-wantLoss), within.LogProbMean, "the gap in loss")
	got, want := e.gradient(t), r.values(t, "lora_grads.safetensors")
	atMost(t, relativeError(t, got, want), within.GradAll, "the gradient's error")
	atMost(t, worstTensor(t, r.adapter, got, want), within.GradWorst, "the error of the worst tensor's gradient")
	return batch
}

func TestBaseModelMatchesTransformers(t *testing.T) {
	eachFamily(t, func(t *testing.T, r reference, b backEnd) {
		var cases []struct {
			IDs            []int32
			LogProbs       []float32
			GreedyIDs      []int32   `json:"greedy_ids"`
			GreedyLogProbs []float32 `json:"greedy_logprobs"`
			GreedyMargins  []float64 `json:"greedy_margins"`
		}
		r.expected(t, "forward.json", &cases)
		e, within := r.start(t, b, Options{Lanes: 3}), r.bounds(t, b)
		var batch Batch
		var requests []Request
		var want []float32
		for _, c := range cases {
			batch.Sequences, want = append(batch.Sequences, reply(c.IDs[:1], c.IDs[1:])), append(want, c.LogProbs...)
			requests = append(requests, Request{Prompt: c.IDs, Seeds: []uint64{0}, MaxTokens: len(c.GreedyIDs)})
		}
		scores, err := e.Score(t.Context(), batch, nil)
		require.NoError(t, err)
		within.checkLogProbs(t, allLogProbs(scores), want)

		for i, samples := range generate(t, e, nil, requests) {
			c, got := cases[i], samples[0]
			for j, id := range c.GreedyIDs {
				if got.IDs[j] != id { // rounding may fork the output, but only at a narrow margin
					atMost(t, c.GreedyMargins[j], within.LogProbMax, "the margin of a greedy token that differs")
					break
				}
				atMost(t, math.Abs(float64(got.LogProbs[j]-c.GreedyLogProbs[j])), within.LogProbMax, "the gap of a greedy token")
			}
		}
	})
}

func TestTrainingMatchesPEFT(t *testing.T) {
	eachFamily(t, func(t *testing.T, r reference, b backEnd) {
		var want struct {
			LR, Eps     float64
			Betas       [2]float64
			WeightDecay float64   `json:"weight_decay"`
			MaxNorm     float64   `json:"max_grad_norm"`
			Losses      []float64 `json:"losses_before_step"`
			Norms       []float64 `json:"grad_norms_before_clip"`
		}
		r.expected(t, "adamw.json", &want)
		require.Len(t, want.Losses, 3)
		e, within := r.start(t, b, Options{}), r.bounds(t, b)
		batch := r.checkGradient(t, e, within)
		for step := range want.Losses {
			if step > 0 {
				loss, _ := meanLoss(t, e, batch)
				atMost(t, math.Abs(loss-want.Losses[step]), within.LogProbMean, "the gap in loss")
			}
			norm, err := e.Update(AdamW{Rate: want.LR, WeightDecay: want.WeightDecay, Beta1: want.Betas[0], Beta2: want.Betas[1], Eps: want.Eps, MaxNorm: want.MaxNorm})
			require.NoError(t, err)
			atMost(t, math.Abs(norm/want.Norms[step]-1), within.GradAll, "the error of the gradient's norm")
		}
		state, err := e.State()
		require.NoError(t, err)
		got, wantUpdate := state.Adapter.Values, r.values(t, "adamw_adapter.safetensors")
		for i, before := range r.adapter.Values {
			got[i], wantUpdate[i] = got[i]-before, wantUpdate[i]-before
		}
		atMost(t, relativeError(t, got, wantUpdate), within.Update, "the update's error")
		if b.precision == "f32" {
			atMost(t, worstTensor(t, r.adapter, got, wantUpdate), within.Update, "the error of the worst tensor's update")
		}
	})
}

func TestOtherSizesMatchPEFT(t *testing.T) {
	for _, family := range []string{"qwen3_5", "qwen3", "qwen2", "llama", "yarn"} {
		t.Run(family, func(t *testing.T) {
			eachBackEnd(t, allBackEnds, func(t *testing.T, b backEnd) {
				r := openReference(t, filepath.Join(fixture.Root(), "testdata", "shapes", family))
				e, within := r.start(t, b, Options{Lanes: 2}), r.bounds(t, b)
				prompt := r.checkGradient(t, e, within)[1].IDs
				checkSamplerAgainstTrainer(t, e, Request{Prompt: prompt, Seeds: []uint64{1, 2}, MaxTokens: 4, Temperature: 1}, within)
			})
		})
	}
}

func TestNonFiniteGradientNeverReachesTheWeights(t *testing.T) {
	eachBackEnd(t, []backEnd{cpuF32, cudaF32}, func(t *testing.T, b backEnd) {
		e := openFamily(t, "llama").start(t, b, Options{})
		batch, step := []token.Sequence{reply([]int32{1, 2}, []int32{3, 4})}, AdamW{Rate: 1e-3, Beta1: 0.9, Beta2: 0.9, Eps: 1e-8, MaxNorm: 1}
		meanLoss(t, e, batch)
		_, err := e.Update(step)
		require.NoError(t, err)
		before, err := e.State()
		require.NoError(t, err)
		for _, slope := range []float64{math.NaN(), math.Inf(1), 1e30} {
			_, err := e.Backward(t.Context(), Batch{Sequences: batch}, func(int, Scores) []float32 { return slices.Repeat([]float32{float32(slope)}, 2) })
			require.NoError(t, err)
			_, err = e.Update(step)
			require.ErrorIs(t, err, ErrNonFinite)
			after, err := e.State()
			require.NoError(t, err)
			require.Equal(t, before, after)
		}
		meanLoss(t, e, batch)
		_, err = e.Update(step)
		require.NoError(t, err, "the next batch starts clean")
	})
}
