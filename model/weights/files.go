package weights

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"hone/internal/jsonfile"
	"hone/internal/safetensors"
	"hone/internal/usage"
)

const (
	singleFile = "model.safetensors"
	indexFile  = "model.safetensors.index.json"
)

// openFiles opens the single file or else, as transformers does, every shard in the index.
func (c *Checkpoint) openFiles(dir string) error {
	single, err := safetensors.Open(filepath.Join(dir, singleFile))
	if err == nil {
		c.files = append(c.files, single)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	indexPath := filepath.Join(dir, indexFile)
	if err := jsonfile.Read(indexPath, &index); errors.Is(err, fs.ErrNotExist) {
		return noWeights(dir)
	} else if err != nil {
		return err
	}
	if len(index.Shards) == 0 {
		return usage.Errorf("%s: weight_map lists no tensors; download the file again", indexPath)
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(index.Shards))) {
		// Only the name is checked: the hub's cache is made of links to another folder.
		if !filepath.IsLocal(shard) {
			return usage.Errorf("%s: the shard %q is outside the model's folder", indexPath, shard)
		}
		file, err := safetensors.Open(filepath.Join(dir, shard))
		if errors.Is(err, fs.ErrNotExist) {
			return usage.Errorf("%s lists the shard %q, which is missing; download it into %s", indexPath, shard, dir)
		} else if err != nil {
			return err
		}
		c.files = append(c.files, file)
	}
	return nil
}

// noWeights says what a folder holds instead of weights that can be read.
func noWeights(dir string) error {
	entries, _ := os.ReadDir(dir) // without a listing, the last message still holds
	find := func(extensions ...string) string {
		for _, entry := range entries {
			if slices.Contains(extensions, filepath.Ext(entry.Name())) && entry.Name() != "training_args.bin" {
				return entry.Name()
			}
		}
		return ""
	}
	if name := find(".safetensors"); name != "" {
		return usage.Errorf("%s has %q, but no readable %s or %s; download the rest of the model", dir, name, singleFile, indexFile)
	}
	if name := find(".bin", ".pt", ".pth", ".gguf"); name != "" {
		return usage.Errorf("%s has its weights only as %q, a format that is not supported; use the model's safetensors release, or convert it with save_pretrained in transformers", dir, name)
	}
	return usage.Errorf("%s has no weights: neither %s nor %s; download them into it", dir, singleFile, indexFile)
}
