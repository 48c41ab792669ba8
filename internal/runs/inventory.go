package runs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"hone/internal/bigfile"
)

const inventoryVersion = 1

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

// BaseModel names the very model that the run trained on.
func (r *Run) BaseModel() (string, error) {
	inventory, err := r.Inventory()
	return inventory.Model.Pin(r.manifest.Config.Model), err
}

// Inventory reads the manifest of the run's bundle.
func (r *Run) Inventory() (inventory Inventory, err error) {
	err = readJSON(r.path(inventoryFile), inventoryVersion, &inventory)
	if err != nil && !errors.Is(err, errNewer) {
		err = fmt.Errorf("%w; restore it from a backup, or start a new run with --set adapter=%s", err, r.ID())
	}
	return inventory, err
}

// CheckBundle refuses a bundle that has lost a file, or whose data is no longer as the launch stored it.
// It returns the names of the other files that have changed, since code may be edited to mend a run.
func (r *Run) CheckBundle(ctx context.Context, stored Inventory) (edited []string, err error) {
	c := r.manifest.Config
	var damaged []string
	for _, name := range slices.Sorted(maps.Keys(stored.Files)) {
		hash, err := bigfile.SHA256(ctx, r.path(bundleDir, name))
		_, inCorpus := within(c.Corpus.Path, name)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			damaged = append(damaged, err.Error())
		case hash == stored.Files[name]:
		case name == c.Data.Train || name == c.Data.Eval || inCorpus && c.Corpus.Path != "" && filepath.Ext(name) != ".py":
			damaged = append(damaged, r.path(bundleDir, name)+" is cut short or changed")
		default:
			edited = append(edited, name)
		}
	}
	if len(damaged) > 0 {
		return nil, fmt.Errorf("the bundle of run %s is damaged:\n%s\ncopy the originals over these files, or start a new run with --set adapter=%[1]s; "+
			"if you meant the change, take the file out of %[3]s", r.ID(), strings.Join(damaged[:min(len(damaged), 20)], "\n"), r.path(inventoryFile))
	}
	return edited, nil
}

// modelFiles decide what a model computes. A README or a licence beside them does not.
var modelFiles = []string{
	"*.safetensors", "model.safetensors.index.json", "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
	"special_tokens_map.json", "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
}

// StampModel returns, for each of a model's files, a text that changes when the file is written or replaced. It reads none.
func StampModel(dir string) map[string]string {
	stamps := map[string]string{}
	for _, name := range glob(dir, modelFiles...) {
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
	for _, name := range glob(dir, modelFiles...) {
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
