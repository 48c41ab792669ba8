package engine

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/lora"
	"hone/model/token"
)

func TestAProgramsMistakesAreErrors(t *testing.T) {
	ctx := t.Context()
	m, err := Open(ctx, fixture.Path("qwen3_5", "model"), OpenOptions{Device: "cpu"})
	require.NoError(t, err)
	defer m.Close()
	_, err = m.NewAdapter(0, 8, 1)
	require.ErrorContains(t, err, "1 to 256")
	adapter, err := m.NewAdapter(4, 8, 1)
	require.NoError(t, err)
	cut := *adapter
	cut.Values = cut.Values[1:]
	for want, o := range map[string]Options{
		"Options.Context": {},
		"Options.Adapter": {Context: 8, Train: true},
		"another model":   {Context: 8, Adapter: openFamily(t, "llama").adapter},
		"holds nil":       {Context: 8, Frozen: []*lora.Adapter{nil}},
		"values":          {Context: 8, Frozen: []*lora.Adapter{&cut}},
	} {
		_, err := m.Start(ctx, o)
		require.ErrorContains(t, err, want)
	}

	e, err := m.Start(ctx, Options{Adapter: adapter, Train: true, Context: 8, Lanes: 1})
	require.NoError(t, err)
	batch := Batch{Sequences: []token.Sequence{token.Continuation([]int32{1}, []int32{2, 3})}}
	_, err = e.Backward(ctx, batch, func(int, Scores) []float32 { return []float32{1} })
	require.ErrorContains(t, err, "1 slopes for sequence 0, which has 2")
	_, err = e.Update(AdamW{Rate: 1e-3})
	require.ErrorContains(t, err, "needs a Backward")
	unmasked := []token.Sequence{{IDs: []int32{1, 2}}}
	_, err = e.Backward(ctx, Batch{Sequences: unmasked}, MeanLoss(unmasked))
	require.ErrorContains(t, err, "a mask of 0")
	meanLoss(t, e, batch.Sequences)
	_, err = e.Update(AdamW{Rate: 1e-3, Beta1: 1})
	require.ErrorContains(t, err, "betas")
	_, err = e.Update(AdamW{Rate: 1e-3, Beta2: 0.95}) // without a default Eps, a fresh adapter's zeros would give 0/0
	require.NoError(t, err)
	_, err = e.Update(AdamW{Rate: 1e-3})
	require.ErrorContains(t, err, "needs a Backward")
	_, err = e.Score(ctx, batch, openFamily(t, "qwen3_5").start(t, cpuF32, Options{}).Live())
	require.ErrorContains(t, err, "another engine's")
	require.ErrorContains(t, e.Generate(ctx, []Request{{Prompt: []int32{1}, Seeds: []uint64{1}, MaxTokens: 1, Temperature: -1}}, nil, nil), "Temperature")

	trained, err := e.LiveValues()
	require.NoError(t, err)
	require.NotEqual(t, adapter.Values, trained.Values)
	dir := filepath.Join(t.TempDir(), "adapter")
	require.ErrorContains(t, m.SaveAdapter(dir, nil), "LiveValues")
	require.NoError(t, m.SaveAdapter(dir, trained))
	loaded, err := m.LoadAdapter(dir)
	require.NoError(t, err)
	require.Equal(t, trained.Values, loaded.Values)

	e.Close()
	_, err = e.Score(ctx, batch, nil)
	require.ErrorIs(t, err, errClosed)
}
