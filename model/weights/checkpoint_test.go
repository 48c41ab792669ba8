package weights

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/safetensors"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

type tensors = map[string]safetensors.Floats

const storedEmbedding = "model." + embedding

func mustOpen(t *testing.T, dir string) *Checkpoint {
	c, err := Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func refused(t *testing.T, dir, want string) {
	t.Helper()
	_, err := Open(dir)
	require.ErrorContains(t, err, dir)
	require.ErrorContains(t, err, want)
	require.True(t, usage.Is(err))
}

func copyOf(t *testing.T, from string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(from)))
	return dir
}

// edited copies a model of one file, with changes.
func edited(t *testing.T, family string, edit func(tensors)) string {
	dir := copyOf(t, shapesPath(family, "model"))
	stored, _, err := safetensors.ReadFloats(filepath.Join(dir, singleFile))
	require.NoError(t, err)
	edit(stored)
	require.NoError(t, safetensors.WriteFloats(filepath.Join(dir, singleFile), stored, nil))
	return dir
}

func floats(t *testing.T, c *Checkpoint, name string) []float32 {
	values, err := c.Floats(name)
	require.NoError(t, err)
	return values
}

func TestOpensEveryFixture(t *testing.T) {
	for _, family := range fixture.Families {
		c := mustOpen(t, fixture.Path(family, "model"))
		require.Equal(t, []int{896, 128}, c.Shape(embedding))
		require.True(t, c.IsBF16(embedding))
		require.False(t, c.Has(head))
		require.Equal(t, family == "qwen2", c.Has("layers.0.self_attn.k_proj.bias"))
	}
}

func TestModulesComeInTheOrderOfTheirUse(t *testing.T) {
	var names []string
	for _, m := range mustOpen(t, shapesPath("qwen3_5", "model")).Modules()[:15] {
		names = append(names, filepath.Ext(m.Name)[1:])
	}
	require.Equal(t, "in_proj_qkv in_proj_z in_proj_a in_proj_b out_proj gate_proj up_proj down_proj "+
		"q_proj k_proj v_proj o_proj gate_proj up_proj down_proj", strings.Join(names, " "))
}

func TestRowsConvertEachStoredType(t *testing.T) {
	for _, family := range []string{"qwen3_5", "llama", "qwen2"} { // F32, F16, BF16
		c := mustOpen(t, shapesPath(family, "model"))
		require.Equal(t, family == "qwen2", c.IsBF16(embedding))
		want := floats(t, c, embedding)
		var wide, narrow []byte
		require.NoError(t, c.Rows(embedding, false, func(_ int, data []byte) error { wide = append(wide, data...); return nil }))
		require.NoError(t, c.Rows(embedding, true, func(_ int, data []byte) error { narrow = append(narrow, data...); return nil }))
		require.Len(t, narrow, 2*c.Config.Vocab*c.Config.Hidden)
		for i, x := range want {
			require.Equal(t, math.Float32bits(x), binary.LittleEndian.Uint32(wide[4*i:]))
			rounded := math.Float32frombits(uint32(binary.LittleEndian.Uint16(narrow[2*i:])) << 16)
			require.InDelta(t, x, rounded, math.Abs(float64(x))/256)
		}
	}
}

func TestPrefixesDoNotMatter(t *testing.T) {
	want := floats(t, mustOpen(t, shapesPath("qwen3_5", "model")), "norm.weight")
	for _, prefix := range []string{"", "model.", "model.language_model.", "language_model.model."} {
		c := mustOpen(t, edited(t, "qwen3_5", func(s tensors) {
			renamed := tensors{"layers.1.self_attn.rotary_emb.inv_freq": s[head]}
			for name, tensor := range s {
				renamed[strings.TrimPrefix(strings.TrimPrefix(name, "model."), "language_model.")] = tensor
			}
			clear(s)
			for name, tensor := range renamed {
				s[prefix+name] = tensor
			}
		}))
		require.Equal(t, want, floats(t, c, "norm.weight"))
		require.Equal(t, "model.", c.AdapterPrefix())
	}
}

func TestStoredHeadOfATiedModel(t *testing.T) {
	want := floats(t, mustOpen(t, shapesPath("qwen3", "model")), embedding)
	for name, edit := range map[string]func(tensors){
		"a copy": func(s tensors) { s[head] = s[storedEmbedding] },
		"alone":  func(s tensors) { s[head] = s[storedEmbedding]; delete(s, storedEmbedding) },
	} {
		c := mustOpen(t, edited(t, "qwen3", edit))
		require.True(t, c.Config.Tied && !c.Has(head), name)
		require.Equal(t, want, floats(t, c, embedding), name)
	}

	other := slices.Clone(want)
	other[len(other)-1]++
	c := mustOpen(t, edited(t, "qwen3", func(s tensors) { s[head] = safetensors.Floats{Shape: s[storedEmbedding].Shape, Data: other} }))
	require.False(t, c.Config.Tied)
	require.Equal(t, other, floats(t, c, head))
}

func TestOneWrongTensorIsAnError(t *testing.T) {
	const norm = "model.norm.weight"
	for want, edit := range map[string]func(tensors){
		`"lm_head.weight" is missing`: func(s tensors) { delete(s, head) },
		`v_proj.bias" is missing`:     func(s tensors) { delete(s, "model.layers.1.self_attn.v_proj.bias") },
		`o_proj.bias" is no part`:     func(s tensors) { s["model.layers.0.self_attn.o_proj.bias"] = s[norm] },
		"has shape [36 157]":          func(s tensors) { slices.Reverse(s[head].Shape) },
		"repeats":                     func(s tensors) { s["norm.weight"] = s[norm] },
	} {
		refused(t, edited(t, "qwen2", edit), want)
	}

	dir := copyOf(t, shapesPath("qwen2", "model"))
	replaceIn(t, filepath.Join(dir, singleFile), `"BF16"`, ` "I16"`)
	refused(t, dir, `type "I16"`)
}

func TestNonFiniteWeightsAreAnError(t *testing.T) {
	c := mustOpen(t, edited(t, "qwen2", func(s tensors) { s[head].Data[77] = float32(math.NaN()) }))
	_, err := c.Floats(head)
	require.ErrorContains(t, err, "NaN")
	for _, bf16 := range []bool{false, true} {
		require.ErrorContains(t, c.Rows(head, bf16, func(int, []byte) error { return nil }), "NaN")
	}
	_, err = c.Floats("absent")
	require.ErrorContains(t, err, "no tensor")
}

func replaceIn(t *testing.T, path, from, to string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(data), from, to, 1)), 0o600))
}

func TestIncompleteFoldersSayWhatIsWrong(t *testing.T) {
	const shard = "model.safetensors-00002-of-00002.safetensors"
	refused(t, t.TempDir(), "not a model folder")

	dir := copyOf(t, fixture.Path("qwen3_5", "model"))
	path := filepath.Join(dir, shard)
	require.NoError(t, os.Truncate(path, 50_000))
	refused(t, dir, shard+": the file is truncated")
	require.NoError(t, os.Remove(path))
	refused(t, dir, shard+`", which is missing`)
	require.NoError(t, os.Symlink(fixture.Path("qwen3_5", "model", shard), path))
	mustOpen(t, dir) // as in the hub's cache
	replaceIn(t, filepath.Join(dir, indexFile), shard, "../"+shard)
	refused(t, dir, "outside the model's folder")
	require.NoError(t, os.Remove(filepath.Join(dir, indexFile)))
	refused(t, dir, "download the rest")

	dir = copyOf(t, shapesPath("llama", "model"))
	path = filepath.Join(dir, "pytorch_model.bin")
	require.NoError(t, os.Rename(filepath.Join(dir, singleFile), path))
	refused(t, dir, `only as "pytorch_model.bin"`)
	require.NoError(t, os.Remove(path))
	refused(t, dir, "no weights")
}
