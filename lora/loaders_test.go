package lora_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/safetensors"
	"hone/internal/testkit/fixture"
	"hone/lora"
)

// PEFT matches a string in target_modules against the whole of each module's path, and fails if none matches.
// The two fixtures hold the paths that it gave to transformers' two classes. bench/peers/export_parity.py runs the real loaders.
func TestOnlyTheClassWithTheVisionTowerMatches(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, load(t, "qwen3_5", fixture.Path("qwen3_5", "adapter")).Save(dir, "Qwen/Qwen3.5-4B@abc", lora.VisionPrefix))
	config, _ := read(t, dir)
	targets := regexp.MustCompile("^(?:" + config["target_modules"].(string) + ")$")
	for folder, want := range map[string]bool{"adapter": true, "adapter-text-names": false} {
		_, stored := read(t, fixture.Path("qwen3_5", folder))
		for name := range stored {
			module, _, _ := strings.Cut(strings.TrimPrefix(name, "base_model.model."), ".lora_")
			require.Equal(t, want, targets.MatchString(module), module)
		}
	}
	for _, other := range []string{"lm_head", "model.language_model.layers.0.linear_attn.conv1d", "model.visual.blocks.0.attn.proj"} {
		require.False(t, targets.MatchString(other), other)
	}
	require.Equal(t, "Qwen3_5ForConditionalGeneration", config["auto_mapping"].(options)["base_model_class"])
	require.Equal(t, []any{"Qwen/Qwen3.5-4B", "abc"}, []any{config["base_model_name_or_path"], config["revision"]})

	// The fixture's config lists its modules, as those of earlier releases do.
	renewed, err := lora.ConfigFor(fixture.Path("qwen3_5", "adapter"), "Qwen/Qwen3.5-4B@abc")
	require.NoError(t, err)
	want, err := json.Marshal(config)
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(renewed))
}

func TestAVisionModuleIsKeptOnlyIfItChangesAnything(t *testing.T) {
	const tower = "base_model.model.model.visual."
	a := safetensors.Floats{Shape: []int{8, 1}, Data: []float32{1, 2, 3, 4, 5, 6, 7, 8}}
	b, zero := safetensors.Floats{Shape: []int{1, 8}, Data: a.Data}, safetensors.Floats{Shape: []int{1, 8}, Data: make([]float32, 8)}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fixture.Path("qwen3_5", "adapter"))))
	want := load(t, "qwen3_5", dir)
	_, stored := read(t, dir)
	stored[tower+"qkv.lora_A.weight"], stored[tower+"qkv.lora_B.weight"] = a, b
	stored[tower+"proj.lora_A.weight"], stored[tower+"proj.lora_B.weight"] = a, zero
	require.NoError(t, safetensors.WriteFloats(filepath.Join(dir, weightsFile), stored, nil))
	want.Vision = map[string]lora.Pair{"visual.qkv": {A: a, B: b}}
	require.Equal(t, want, load(t, "qwen3_5", dir))

	delete(stored, tower+"qkv.lora_A.weight")
	require.NoError(t, safetensors.WriteFloats(filepath.Join(dir, weightsFile), stored, nil))
	_, err := lora.Load(dir, want.Modules)
	require.ErrorContains(t, err, "visual.qkv lacks a lora_A")
}
