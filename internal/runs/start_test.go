package runs

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/lora"
)

// worsening returns a run whose saved steps, 2 and 4, both do worse than its start.
func worsening(t *testing.T, scalar string, values [3]float64, sets ...string) *Run {
	r := newRun(t, sets...)
	w := open(t, r)
	for i, value := range values {
		require.NoError(t, w.Record(Step{Step: 2 * i, Mode: "eval", Scalars: map[string]float64{scalar: value}}))
		if i > 0 {
			c := checkpointAt(2 * i)
			c.Adapter.Values = slices.Repeat([]float32{1}, len(c.Adapter.Values))
			require.NoError(t, w.Save(c, "base", "model."))
		}
	}
	require.NoError(t, w.Finish(Completed, nil))
	return r
}

func TestStepZeroIsBestWhereTrainingOnlyHarms(t *testing.T) {
	newHome(t)
	for scalar, values := range map[string][3]float64{"eval/reward": {0.5, 0.4, 0.1}, "eval/loss": {0.5, 0.6, 0.9}} {
		r := worsening(t, scalar, values)
		assert.Equal(t, new(0), summary(t, r).BestStep)
		assert.Contains(t, r.StartWins(), "the base model, unchanged")

		best, err := Find(r.ID() + "@best")
		require.NoError(t, err)
		s := summary(t, best)
		assert.Equal(t, 0, s.Step)
		assert.Equal(t, []int{2, 4}, s.SavedSteps)
		adapter, err := lora.Load(s.Adapter, modules)
		require.NoError(t, err)
		_, b := lora.Offsets(modules, adapter.Rank)
		assert.NotContains(t, adapter.Values[:b[0]], float32(0), "with A at zero too, no gradient would reach either")
		assert.Equal(t, make([]float32, len(adapter.Values)-b[0]), adapter.Values[b[0]:])
		assert.Empty(t, r.Config().Adapter, "a resume must not take it for a starting adapter")
	}
}

func TestStepZeroLosesATieAndNeedsARival(t *testing.T) {
	newHome(t)
	tied := worsening(t, "eval/reward", [3]float64{0.5, 0.5, 0.1})
	assert.Equal(t, new(2), summary(t, tied).BestStep)
	assert.Empty(t, tied.StartWins())

	alone := newRun(t)
	w := open(t, alone)
	require.NoError(t, w.Record(Step{Mode: "eval", Scalars: map[string]float64{"eval/reward": 1}}))
	save(t, w, 0, 3)
	assert.Nil(t, summary(t, alone).BestStep)
}

func TestRetentionLeavesStepZeroARival(t *testing.T) {
	newHome(t)
	r := worsening(t, "eval/reward", [3]float64{0.5, 0.4, 0.1}, "train.keep_adapters=1")
	save(t, open(t, r), 5, 7)
	s := summary(t, r)
	assert.Equal(t, []int{2, 5, 7}, s.SavedSteps)
	assert.Equal(t, new(0), s.BestStep)
}

func TestStepZeroOfAWarmStartIsItsStartingAdapter(t *testing.T) {
	newHome(t)
	r := worsening(t, "eval/loss", [3]float64{1, 2, 3}, "adapter="+t.TempDir())
	_, err := ResolveAdapter(r.ID() + "@best")
	require.ErrorContains(t, err, "has lost its copy", "the base model must not stand in for it")

	require.NoError(t, os.Mkdir(r.path(startDir), 0o700))
	require.NoError(t, checkpointAt(7).Adapter.Save(r.path(startDir), "base", "model."))
	dir, err := ResolveAdapter(r.ID() + "@best")
	require.NoError(t, err)
	adapter, err := lora.Load(dir, modules)
	require.NoError(t, err)
	assert.Equal(t, checkpointAt(7).Adapter.Values, adapter.Values)
	assert.Contains(t, r.StartWins(), "the adapter that it began from")
}
