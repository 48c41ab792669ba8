// Package randmodel writes checkpoints of random weights, for tests and benchmarks.
package randmodel

import (
	"context"
	"encoding/binary"
	"hash/fnv"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hone/internal/atomicfile"
	"hone/internal/bf16"
	"hone/internal/safetensors"
	"hone/model/weights"
)

// levels is how many values a weight can take. Looking one up is many times
// faster than drawing from a normal distribution, and a model has billions.
const levels = 1 << 12

// normal holds evenly spaced quantiles of the standard normal distribution.
var normal = func() (quantiles [levels]float64) {
	for i := range quantiles {
		quantiles[i] = math.Sqrt2 * math.Erfinv(float64(2*i+1)/levels-1)
	}
	return quantiles
}()

// Write puts config.json and a model.safetensors for it into dir, which it
// creates. It writes no tokenizer. The weights are streamed, and scaled so that
// activations stay near 1. A config and a seed always give the same bytes.
func Write(dir string, configJSON []byte, seed uint64) error {
	return WriteContext(context.Background(), dir, configJSON, seed)
}

// WriteContext is Write, but gives up as soon as ctx ends.
func WriteContext(ctx context.Context, dir string, configJSON []byte, seed uint64) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := atomicfile.WriteFile(filepath.Join(dir, "config.json"), configJSON); err != nil {
		return err
	}
	config, err := weights.ReadConfig(dir)
	if err != nil {
		return err
	}
	tensors, err := list(config, configJSON)
	if err != nil {
		return err
	}
	metadata := map[string]string{"format": "pt"}
	return safetensors.Write(filepath.Join(dir, "model.safetensors"), tensors, metadata, func(t safetensors.Info, w io.Writer) error {
		return fill(ctx, w, t, config, seed)
	})
}

func list(config weights.Config, configJSON []byte) (tensors []safetensors.Info, err error) {
	prefix := "model."
	if config.Family == "qwen3_5" {
		prefix = "model.language_model."
	}
	for name, shape := range config.Shapes() {
		if name != "lm_head.weight" {
			name = prefix + name
		}
		tensors = append(tensors, safetensors.Info{Name: name, DType: safetensors.BF16, Shape: shape})
	}
	return asPublished(tensors, configJSON, config.Hidden)
}

// fill writes a tensor's values from a random stream of its own.
func fill(ctx context.Context, w io.Writer, t safetensors.Info, config weights.Config, seed uint64) error {
	mean, deviation := distribution(t, config)
	var table [levels]uint64
	for i, z := range normal {
		table[i] = uint64(bf16.From(float32(mean + deviation*z)))
	}
	name := fnv.New64a()
	_, _ = name.Write([]byte(t.Name))
	random := rand.NewPCG(seed, name.Sum64())

	left := 2
	for _, n := range t.Shape {
		left *= n
	}
	if t.DType == safetensors.F32 {
		w = widener{w}
	}
	buffer := make([]byte, min((left+7)&^7, 1<<18))
	for ; left > 0; left -= len(buffer) {
		if err := ctx.Err(); err != nil {
			return err
		}
		for i := 0; i < len(buffer); i += 8 {
			r := random.Uint64()
			four := table[r%levels] | table[r>>16%levels]<<16 | table[r>>32%levels]<<32 | table[r>>48%levels]<<48
			binary.LittleEndian.PutUint64(buffer[i:], four)
		}
		if _, err := w.Write(buffer[:min(left, len(buffer))]); err != nil {
			return err
		}
	}
	return nil
}

// widener passes bfloat16 values on as float32.
type widener struct{ io.Writer }

func (w widener) Write(halves []byte) (int, error) {
	var floats []byte
	for half := range slices.Chunk(halves, 2) {
		floats = append(floats, 0, 0, half[0], half[1])
	}
	_, err := w.Writer.Write(floats)
	return len(halves), err
}

// distribution leaves no tensor at its neutral value, where ignoring it would go unnoticed.
func distribution(t safetensors.Info, config weights.Config) (mean, deviation float64) {
	is := func(suffix string) bool { return strings.HasSuffix(t.Name, suffix) }
	fanIn := float64(t.Shape[len(t.Shape)-1])
	switch {
	case is("A_log"):
		return -1, 1.5 // from heads that remember for long to heads that forget at once
	case is("dt_bias"):
		return -0.5, 0.8
	case is(".bias"):
		return 0, 0.4
	case is("norm.weight") && config.ZeroCentredNorm && !is("linear_attn.norm.weight"):
		return 0, 0.2
	case is("norm.weight"):
		return 1, 0.2
	case is("embed_tokens.weight"), is("lm_head.weight"):
		return 0, 2.5 / math.Sqrt(fanIn)
	}
	return 0, 1 / math.Sqrt(fanIn)
}
