package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"hone/internal/random"
	"hone/internal/textfile"
	"hone/internal/usage"
	"hone/lora"
	"hone/model/randmodel"
	"hone/model/weights"
)

const weightSeed = 1

// findShape returns the proper name and the config of a named shape, or of a config.json.
func findShape(name string) (proper, config string, err error) {
	if strings.HasSuffix(name, ".json") {
		text, err := textfile.Read(name)
		return name, string(text), err
	}
	names := slices.Sorted(maps.Keys(randmodel.Shapes))
	for _, known := range names {
		if strings.EqualFold(name, known) {
			return known, randmodel.Shapes[known], nil
		}
	}
	return "", "", usage.Errorf("unknown shape %q; use one of %s, a config.json, or --model for a folder", name, strings.Join(names, ", "))
}

// randomModel opens a checkpoint of random weights. Its folder is gone by the
// return: the open file lives on without a name, so no way of ending leaves it behind.
func randomModel(ctx context.Context, config string) (*weights.Checkpoint, error) {
	var checkpoint *weights.Checkpoint
	dir, err := os.MkdirTemp("", "hone-bench-")
	if err == nil {
		if err = randmodel.WriteContext(ctx, dir, []byte(config), weightSeed); err == nil {
			checkpoint, err = weights.Open(dir)
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}
	if err != nil {
		return nil, fmt.Errorf("writing a random model (TMPDIR chooses where): %w", err)
	}
	return checkpoint, nil
}

// randomAdapter has a B that is not zero, as after some training.
func randomAdapter(modules []lora.Module, rank int) *lora.Adapter {
	adapter := lora.New(modules, rank, float64(rank), 1)
	_, b := lora.Offsets(modules, rank)
	width := float32(0.2 / math.Sqrt(float64(rank)))
	for i := b[0]; i < len(adapter.Values); i++ {
		adapter.Values[i] = width * (random.Uniform(uint64(i)) - 0.5)
	}
	return adapter
}

// randomIDs returns n token ids that depend on key alone.
func randomIDs(n, vocab, key int) []int32 {
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = int32(random.Hash(uint64(key), uint64(i)) % uint64(vocab))
	}
	return ids
}
