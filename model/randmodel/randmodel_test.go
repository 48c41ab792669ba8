package randmodel_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/model/randmodel"
	"hone/model/weights"
)

func write(t *testing.T, like string, seed uint64) *weights.Checkpoint {
	config, err := os.ReadFile(filepath.Join(like, "config.json"))
	require.NoError(t, err)
	dir := filepath.Join(t.TempDir(), "model")
	require.NoError(t, randmodel.Write(dir, config, seed))
	c, err := weights.Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func floats(t *testing.T, c *weights.Checkpoint, name string) []float32 {
	values, err := c.Floats(name)
	require.NoError(t, err)
	return values
}

// moments returns a tensor's mean and standard deviation.
func moments(values []float32) (mean, deviation float64) {
	var squares float64
	for _, x := range values {
		mean += float64(x) / float64(len(values))
		squares += float64(x*x) / float64(len(values))
	}
	return mean, math.Sqrt(squares - mean*mean)
}

func TestEveryFamilyOpensAndIsWellScaled(t *testing.T) {
	for _, family := range []string{"qwen3_5", "qwen3", "qwen2", "llama"} {
		c := write(t, filepath.Join(fixture.Root(), "testdata", "shapes", family, "model"), 1)
		mean, deviation := moments(floats(t, c, "layers.1.mlp.down_proj.weight"))
		require.InDelta(t, 0, mean, deviation/10)
		require.InEpsilon(t, 1/math.Sqrt(float64(c.Config.MLP)), deviation, 0.1)

		mean, _ = moments(floats(t, c, "norm.weight"))
		if c.Config.ZeroCentredNorm {
			mean++
		}
		require.InDelta(t, 1, mean, 0.2)
	}
}

func TestSeedAndNameDecideTheValues(t *testing.T) {
	const name = "layers.0.mlp.up_proj.weight"
	like := fixture.Path("qwen3_5", "model")
	c := write(t, like, 1)
	require.Equal(t, floats(t, c, name), floats(t, write(t, like, 1), name))
	require.NotEqual(t, floats(t, c, name), floats(t, write(t, like, 2), name))
	require.NotEqual(t, floats(t, c, name), floats(t, c, "layers.0.mlp.gate_proj.weight"))
}

func TestUnsupportedConfigIsRefused(t *testing.T) {
	require.ErrorContains(t, randmodel.Write(t.TempDir(), []byte(`{"model_type":"gpt2"}`), 1), "gpt2")
}
