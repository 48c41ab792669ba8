package runs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"hone/internal/atomicfile"
	"hone/internal/usage"
	"hone/lora"
)

// A config that comes over the network is the tables of its TOML, and may name only files under certain roots.

// LoadPosted is LoadConfig for such a config. Its paths are relative to dir.
func LoadPosted(values map[string]any, dir string, roots []string) (Config, error) {
	d := newDocument("config")
	d.values, d.roots = clone(values).(map[string]any), roots
	c, err := d.load(dir)
	if err != nil {
		return c, err
	}
	for i, spec := range c.Tools {
		for _, path := range spec.Mounts {
			d.absolute("tool."+strconv.Itoa(i)+".mounts", path, dir)
		}
	}
	c.roots = roots
	return c, d.err()
}

// CompleteForEval adds to such a config what LoadEvalConfig would, so that it passes a launch's checks.
func CompleteForEval(values map[string]any) {
	d := newDocument("config")
	d.values = values
	d.completeForEval()
}

func clone(value any) any {
	switch v := value.(type) {
	case map[string]any:
		copied := map[string]any{}
		for key, item := range v {
			copied[key] = clone(item)
		}
		return copied
	case []any:
		copied := make([]any, len(v))
		for i, item := range v {
			copied[i] = clone(item)
		}
		return copied
	}
	return value
}

// confine returns "" for a path outside the document's roots, so that nothing more is learned of it.
func (d *document) confine(key, path string) string {
	checked := path
	if key == "env.python" { // a virtual environment's is a link to the system's
		checked = filepath.Dir(path)
	}
	if err := checkConfined(checked, d.roots); err != nil {
		d.fail(key, "%s: %v", key, err)
		return ""
	}
	return path
}

// checkConfined refuses a path that leads outside the roots, unless there are none.
func checkConfined(path string, roots []string) error {
	if roots == nil {
		return nil
	}
	target := resolveLinks(path)
	if slices.ContainsFunc(roots, func(root string) bool { _, inside := within(resolveLinks(root), target); return inside }) {
		return nil
	}
	return usage.Errorf("%s leads outside the folders that the server allows; upload it, or start the server with --allow", path)
}

// resolveLinks follows the links in as much of a path as exists.
func resolveLinks(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(resolveLinks(dir), filepath.Base(path))
	}
	return path
}

// packedAdapter is where Pack puts a starting adapter.
const packedAdapter = "hone-start-adapter"

// Pack copies the inputs of a config to the folder to, and returns the config to post beside them.
// The model, the Python and an adapter that is no folder here are left for the server to find.
// forEval reads the config as LoadEvalConfig does.
func Pack(path string, sets []string, to string, forEval bool) (map[string]any, error) {
	d, err := readDocument(path, sets)
	if err != nil {
		return nil, err
	}
	if forEval {
		d.completeForEval()
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	posted := clone(d.values).(map[string]any)
	for key, text := range d.sets { // --set name=2024 needs no quotes here, and there it would
		if slices.Contains([]string{"name", "model", "adapter", "env.system", "env.template"}, key) {
			if _, isText := parseValue(text).(string); !isText {
				replace(posted, key, text)
			}
		}
	}
	if model, ok := posted["model"].(string); ok && model != "" && isDir(d.absolute("model", model, dir)) {
		posted["model"] = d.absolute("model", model, dir)
	}
	if adapter, ok := posted["adapter"].(string); ok && adapter != "" && isDir(d.absolute("adapter", adapter, dir)) {
		posted["adapter"] = packedAdapter + "/"
		if err := copyAdapter(d.absolute("adapter", adapter, dir), filepath.Join(to, packedAdapter)); err != nil {
			return nil, usage.Errorf("adapter: %w", err)
		}
	}
	delete(d.values, "model")
	delete(d.values, "adapter")
	replace(d.values, "env.python", "python3")
	c, err := d.load(dir)
	if err != nil {
		return nil, err
	}
	home, _ := runsDir() // it is only kept out of the copy
	if c, err = newBundler(c, to, home).bundle(c); err != nil {
		return nil, fmt.Errorf("cannot gather the config's inputs: %w", err)
	}
	moved := map[string]any{
		"data.train": c.Data.Train, "data.eval": c.Data.Eval, "corpus.path": c.Corpus.Path, "env.harbor": c.Env.Harbor, "env.benchmax": c.Env.Benchmax,
	}
	for i, spec := range c.Rewards {
		table := "reward." + strconv.Itoa(i)
		moved[table+".function"], moved[table+".schema"], moved[table+".pattern"] = spec.Function, spec.Schema, spec.Pattern
	}
	for i, spec := range c.Tools {
		table := "tool." + strconv.Itoa(i)
		moved[table+".function"], moved[table+".command"] = spec.Function, spec.Command
	}
	for key, value := range moved {
		replace(posted, key, value)
	}
	return posted, nil
}

// replace changes the value at a key, if there is one.
func replace(values any, key string, value any) {
	name, rest, nested := strings.Cut(key, ".")
	switch v := values.(type) {
	case map[string]any:
		if nested {
			replace(v[name], rest, value)
		} else if v[name] != nil {
			v[name] = value
		}
	case []any:
		if i, err := strconv.Atoi(name); err == nil && i < len(v) {
			replace(v[i], rest, value)
		}
	}
}

func copyAdapter(from, to string) error {
	errs := []error{os.MkdirAll(to, 0o700), lora.CopyChatFiles(from, to)}
	for _, path := range adapterFiles(from) {
		content, err := os.ReadFile(path)
		if err == nil {
			err = atomicfile.WriteFile(filepath.Join(to, filepath.Base(path)), content)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
