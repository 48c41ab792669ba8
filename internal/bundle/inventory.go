package bundle

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"hone/internal/bigfile"
	"hone/internal/paths"
)

// Inventory is the manifest of a bundle: what was copied, and what was only identified.
type Inventory struct {
	Version int `json:"version"`
	// Files holds the SHA-256 of each copy, by its path in the bundle.
	Files map[string]string `json:"files"`
	Dependencies
}

// Dependencies are what a run uses and does not copy.
type Dependencies struct {
	Model ModelHash `json:"model,omitzero"`
	// Packages holds the version of each Python package, if the environment runs Python.
	Packages map[string]string `json:"python_packages,omitempty"`
}

// ModelHash identifies a model by the content of the files that hone reads.
type ModelHash struct {
	// SHA256 is that of the lines "HASH  NAME" of Files, sorted by name, as sha256sum prints them.
	SHA256 string            `json:"sha256"`
	Files  map[string]string `json:"files"`
	// Revision is the commit that a hub name stood for.
	Revision string `json:"revision,omitempty"`
}

// Pin gives a hub name the commit that it stood for, since by now it may stand for a newer one.
func (h ModelHash) Pin(model string) string {
	if h.Revision == "" {
		return model
	}
	name, _, _ := strings.Cut(model, "@")
	return name + "@" + h.Revision
}

// modelFiles decide what a model computes. A README or a licence beside them does not.
var modelFiles = []string{
	"*.safetensors", "model.safetensors.index.json", "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
	"special_tokens_map.json", "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
}

// StampModel returns, for each of a model's files, a text that changes when the file is written or replaced. It reads none.
func StampModel(dir string) map[string]string {
	stamps := map[string]string{}
	for _, name := range paths.Glob(dir, modelFiles...) {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			stamps[name] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamps
}

// HashModel reads the model in dir, with its shards side by side.
func HashModel(ctx context.Context, dir string) (ModelHash, error) {
	h := ModelHash{Files: map[string]string{}}
	var mu sync.Mutex
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(8)
	for _, name := range paths.Glob(dir, modelFiles...) {
		readers.Go(func() error {
			hash, err := bigfile.SHA256(ctx, filepath.Join(dir, name))
			mu.Lock()
			defer mu.Unlock()
			h.Files[name] = hash
			return err
		})
	}
	err := readers.Wait()
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(h.Files)) {
		_, _ = fmt.Fprintf(sum, "%s  %s\n", h.Files[name], name)
	}
	h.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return h, err
}

// Changed returns the keys whose values differ, sorted.
func Changed(before, after map[string]string) []string {
	keys := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return before[key] == after[key] })
}
