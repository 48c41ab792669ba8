package runs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"hone/internal/bigfile"
	"hone/internal/secret"
	"hone/internal/slurm"
	"hone/internal/usage"
)

const (
	withheldFile    = "withheld.json"
	withheldVersion = 1
)

// withheld is what a backup has kept from a run. Each part is lacking for as long as it is as the backup left it.
type withheld struct {
	Version int `json:"version"`
	// Keys holds the JSON that stands in each key of the config that had a secret.
	Keys map[string]string `json:"keys"`
	// Files holds the SHA-256 of each file of the bundle that lost a secret, or "" for one that was left out.
	Files map[string]string `json:"files"`
}

func (r *Run) withheld() (w withheld, err error) {
	w = withheld{withheldVersion, map[string]string{}, map[string]string{}}
	return w, ignoreAbsence(readJSON(r.path(withheldFile), withheldVersion, &w))
}

// changeKeys replaces each value in a config's tables. key is as --set takes it, and name is its last part.
func changeKeys(table map[string]any, at string, change func(key, name string, value any) any) {
	for name, value := range table {
		list, _ := value.([]any)
		if inner, ok := value.(map[string]any); ok {
			changeKeys(inner, join(at, name), change)
		} else if !slices.Contains([]string{"reward", "tool", "eval.model"}, join(at, name)) {
			table[name] = change(join(at, name), name, value)
		} else {
			for i, item := range list {
				inner, _ := item.(map[string]any)
				label, _ := inner["name"].(string)
				if element(list, label) != i || strings.ContainsAny(label, ".=") {
					label = strconv.Itoa(i)
				}
				changeKeys(inner, join(join(at, name), label), change)
			}
		}
	}
}

// hideKeys takes the secrets out of a config's tables, and returns what stands in each key that had one.
func hideKeys(settings map[string]any) map[string]string {
	keys := map[string]string{}
	changeKeys(settings, "", func(key, name string, value any) any {
		hidden := secret.HideSetting(name, value)
		if !reflect.DeepEqual(hidden, value) {
			keys[key] = encodeSetting(hidden)
		}
		return hidden
	})
	return keys
}

// encodeSetting gives text, and lists of it, in a form that is TOML too.
func encodeSetting(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it was read from JSON
	return strings.TrimSpace(text.String())
}

// SecretKeys returns the keys that hold a secret as it was written, and not a variable's name.
func (c Config) SecretKeys() []string { return slices.Sorted(maps.Keys(hideKeys(asSettings(c)))) }

// restored returns the run's config with those of sets that give back a withheld key, and the other sets.
func (r *Run) restored(sets []string) (c Config, others []string, err error) {
	w, err := r.withheld()
	given := map[string]any{}
	for _, assignment := range sets {
		if key, text, _ := strings.Cut(assignment, "="); w.Keys[key] != "" {
			given[key] = parseValue(text)
		} else {
			others = append(others, assignment)
		}
	}
	if err != nil || len(given) == 0 {
		return r.manifest.Config, others, err
	}
	settings := asSettings(r.manifest.Config)
	changeKeys(settings, "", func(key, _ string, value any) any {
		if restored, ok := given[key]; ok {
			return restored
		}
		return value
	})
	if c, err = fromSettings(settings); err != nil {
		return c, nil, usage.Errorf("--set: a value is not of the kind that %s shows: %w", r.path(withheldFile), err)
	}
	return c, others, nil
}

// lacking returns the withheld keys of c as the assignments that they need, and the withheld files.
func (r *Run) lacking(c Config) (sets, files []string, err error) {
	w, err := r.withheld()
	changeKeys(asSettings(c), "", func(key, _ string, value any) any {
		if w.Keys[key] == encodeSetting(value) {
			sets = append(sets, key+"="+w.Keys[key])
		}
		return value
	})
	slices.Sort(sets)
	for _, name := range slices.Sorted(maps.Keys(w.Files)) {
		hash, err := bigfile.SHA256(context.Background(), r.path(bundleDir, name))
		if errors.Is(err, fs.ErrNotExist) || err == nil && hash == w.Files[name] {
			files = append(files, name)
		}
	}
	return sets, files, err
}

// CheckWithheld refuses a run from a backup that still lacks a secret, where c is the config that it is to be used with.
func (r *Run) CheckWithheld(c Config) error {
	sets, files, err := r.lacking(c)
	if err != nil || len(sets)+len(files) == 0 {
		return err
	}
	var steps []string
	for _, assignment := range sets {
		steps = append(steps, fmt.Sprintf("give --set %s with the secret in its place, or write that into %s", slurm.Quote(assignment), r.path(manifestFile)))
	}
	for _, name := range files {
		steps = append(steps, "copy the original to "+r.path(bundleDir, name))
	}
	return usage.Errorf("run %s is from a backup, which left its secrets out:\n  %s", r.ID(), strings.Join(steps, "\n  "))
}
