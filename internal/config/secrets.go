package config

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"hone/internal/secret"
	"hone/internal/usage"
)

// LearnSecrets has this process hide the config's secrets in all that it shows.
func (c Config) LearnSecrets() { secret.LearnSettings(asSettings(c)) }

// Variables returns the environment variables that the config names.
func (c Config) Variables() []string { return secret.Variables(asSettings(c)) }

// learnKeyFiles reads those beside a config, such as .env, which its code may load by itself.
func learnKeyFiles(dir string) {
	entries, _ := os.ReadDir(dir) // the config's own files report it
	for _, entry := range entries {
		if secret.HasCredentialName(entry.Name()) {
			secret.LearnFile(filepath.Join(dir, entry.Name()))
		}
	}
}

// asSettings returns a config as JSON decodes it, with its numbers exact.
func asSettings(c Config) (settings map[string]any) {
	text, _ := json.Marshal(c) // a config holds nothing that JSON cannot
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&settings)
	return settings
}

func fromSettings(settings any) (c Config, err error) {
	text, err := json.Marshal(settings)
	if err == nil {
		err = json.Unmarshal(text, &c)
	}
	return c, err
}

// Public returns the config without its secrets, to be shown and not to be run.
func (c Config) Public() Config {
	public, _ := fromSettings(secret.HideSetting("", asSettings(c))) // no field changes its type
	public.Dir, public.CacheDir = c.Dir, c.CacheDir
	return public
}

// shortestSecret keeps a placeholder such as "none" from being taken for a key.
const shortestSecret = 16

// NamedSecrets returns the long values of the variables that the config names, which no file of a run may hold.
func (c Config) NamedSecrets() map[string]string {
	secrets := map[string]string{}
	for _, variable := range c.Variables() {
		if value := os.Getenv(variable); len(value) >= shortestSecret {
			secrets[variable] = value
		}
	}
	return secrets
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

// HideSecrets takes the secrets out of a config's tables, and returns what stands in each key that had one.
func HideSecrets(settings map[string]any) map[string]string {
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
func (c Config) SecretKeys() []string { return slices.Sorted(maps.Keys(HideSecrets(asSettings(c)))) }

// Lacking returns, as KEY=VALUE, the keys that are still as HideSecrets left them.
func (c Config) Lacking(withheld map[string]string) (sets []string) {
	changeKeys(asSettings(c), "", func(key, _ string, value any) any {
		if withheld[key] == encodeSetting(value) {
			sets = append(sets, key+"="+withheld[key])
		}
		return value
	})
	slices.Sort(sets)
	return sets
}

// restore returns the config with those of sets that give back a withheld key, and the other sets.
func (c Config) restore(sets []string, withheld map[string]string) (_ Config, others []string, err error) {
	given := map[string]any{}
	var forms []string
	for _, assignment := range sets {
		if key, text, _ := strings.Cut(assignment, "="); withheld[key] != "" {
			given[key], forms = parseValue(text), append(forms, key+"="+withheld[key])
		} else {
			others = append(others, assignment)
		}
	}
	if len(given) == 0 {
		return c, others, nil
	}
	settings := asSettings(c)
	changeKeys(settings, "", func(key, _ string, value any) any {
		if restored, ok := given[key]; ok {
			return restored
		}
		return value
	})
	if c, err = fromSettings(settings); err != nil {
		return c, nil, usage.Errorf("--set: a value is not of the kind in %s: %w", strings.Join(forms, ", "), err)
	}
	return c, others, nil
}
