package engine

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/usage"
	"hone/kernels"
)

func TestRecomputationChangesNoBit(t *testing.T) {
	eachBackEnd(t, []backEnd{cpuF32, {"cuda", "bf16"}}, func(t *testing.T, b backEnd) {
		r := openFamily(t, "qwen3_5")
		batch, _, _ := r.loraCase(t)
		batch = batch[:2]
		roomy := r.start(t, b, Options{PassTokens: 48})
		require.Equal(t, 4, roomy.plan.KeptLayers)
		meanLoss(t, roomy, batch)
		want := roomy.gradient(t)
		for _, kept := range []int{1, 3} {
			plan := roomy.plan
			plan.KeptLayers = kept
			plan.arenaBytes = kernels.Measure(func(a *kernels.Arena) { roomy.layBatch(a, plan) })
			e := r.start(t, b, Options{PassTokens: 48, MemoryLimit: plan.Bytes()})
			require.Equal(t, kept, e.plan.KeptLayers)
			meanLoss(t, e, batch)
			require.Equal(t, want, e.gradient(t))
		}
	})
}

func TestEveryPlannedLaneCanRun(t *testing.T) {
	e := openFamily(t, "llama").start(t, cpuF32, Options{Context: 1044, NewTokens: 1024, Lanes: 64, MemoryLimit: 30 << 20})
	require.Less(t, e.plan.Lanes, 64)
	s := e.newGeneration(e.Live())
	for range 8 {
		_, err := s.add(Request{Prompt: make([]int32, 20), Seeds: make([]uint64, 8), MaxTokens: 1024})
		require.NoError(t, err)
	}
	require.NoError(t, s.admit())
	require.Len(t, s.running, e.plan.Lanes)
}

func TestLessMemoryChangesThePlanUntilNothingFits(t *testing.T) {
	r := openFamily(t, "qwen3_5")
	o := Options{Adapter: r.adapter, Train: true, Context: 256, Lanes: 1000, BatchTokens: 1 << 20}
	plans := map[Plan]bool{}
	for o.MemoryLimit = 1 << 28; ; o.MemoryLimit = o.MemoryLimit * 3 / 4 {
		e, err := New(t.Context(), cpuF32.open(t), r.checkpoint, o)
		if err != nil {
			require.True(t, usage.Is(err))
			require.ErrorContains(t, err, "train.memory_limit")
			break
		}
		plans[e.plan] = true
		require.LessOrEqual(t, e.plan.Bytes(), o.MemoryLimit)
		e.poison()
		prompt := r.checkGradient(t, e, f32Bounds)[2].IDs
		checkSamplerAgainstTrainer(t, e, Request{Prompt: prompt, Seeds: []uint64{1, 2, 3}, MaxTokens: 256 - len(prompt), Temperature: 1}, f32Bounds)
		e.Close()
	}
	require.Greater(t, len(plans), 3)
}
