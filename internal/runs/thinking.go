package runs

import (
	"path/filepath"
	"slices"
	"strconv"

	"hone/internal/jsonfile"
)

// Thinks reports whether an adapter or, without one, a merged model is known to have been trained with thinking on.
func Thinks(model, adapter string) bool {
	if adapter == "" && isDir(model) {
		adapter = model
	}
	thinking, _ := thinkingOf(adapter)
	return thinking
}

// thinkingOf returns the thinking mode of the run that trained the weights that ref names: a run,
// an adapter's folder within a run, or an export. It is not known for any other folder.
func thinkingOf(ref string) (thinking, known bool) {
	if ref == "" {
		return false, false
	} else if !isDir(ref) && !looksLikePath(ref) {
		r, err := Find(ref) // whoever loads the weights meets the error too
		return err == nil && r.manifest.Config.Thinking, err == nil
	}
	dir, _ := filepath.Abs(ref)
	var records []string
	if parent := filepath.Dir(dir); filepath.Base(dir) == startDir {
		records = append(records, filepath.Join(parent, manifestFile))
	} else if filepath.Base(parent) == adaptersDir {
		records = append(records, filepath.Join(filepath.Dir(parent), manifestFile))
	}
	for _, path := range append(records, filepath.Join(dir, "export.json"), filepath.Join(dir, "hone", "export.json")) {
		var record struct{ Config struct{ Thinking *bool } }
		if jsonfile.Read(path, &record) == nil && record.Config.Thinking != nil {
			return *record.Config.Thinking, true
		}
	}
	return false, false
}

// followAdapter gives a config that does not set thinking the mode of its starting adapter. Its paths are relative to dir.
func (d *document) followAdapter(dir string) {
	d.follow(d.adapterRef("adapter", d.values["adapter"], dir))
}

// followEvaluated is followAdapter for an eval, which also samples from its models' adapters and from others.
func (d *document) followEvaluated(dir string, others []string) {
	refs := append(slices.Clone(others), d.adapterRef("adapter", d.values["adapter"], dir))
	table, _ := d.values["eval"].(map[string]any)
	models, _ := table["model"].([]any)
	for i, model := range models {
		if keys, ok := model.(map[string]any); ok {
			refs = append(refs, d.adapterRef("eval.model."+strconv.Itoa(i)+".adapter", keys["adapter"], dir))
		}
	}
	d.follow(refs...)
}

func (d *document) adapterRef(key string, value any, dir string) string {
	ref, _ := value.(string)
	if folder := d.locate(key, ref, dir); ref != "" && (isDir(folder) || looksLikePath(ref)) {
		return folder
	}
	return ref
}

func (d *document) follow(refs ...string) {
	if d.has("thinking") {
		return
	}
	trained := map[bool]string{}
	for _, ref := range refs {
		if thinking, known := thinkingOf(ref); known {
			trained[thinking] = ref
		}
	}
	if len(trained) > 1 {
		d.fail("thinking", "%s was trained with thinking on, and %s with it off; evaluate each by itself, or choose for all with --set thinking=true or false",
			trained[true], trained[false])
	} else if trained[true] != "" {
		d.values["thinking"] = true
	}
}
