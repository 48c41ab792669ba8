package secret

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// ordinarySetting matches what else a config takes from the environment.
var ordinarySetting = regexp.MustCompile(`(?:model|name|url|uri|host|endpoint|region|path|dir|version)$`)

// LearnSettings learns the secrets in a config, as JSON decodes it, and those of the variables that its keys ending in _env name.
func LearnSettings(settings any) {
	found := known{}
	rewrite("", settings, func(name, value string) string {
		if key, names := strings.CutSuffix(name, "_env"); names {
			h := sure
			if ordinarySetting.MatchString(key) && hintOf(value) == none {
				h = possible
			}
			found.addVariable(value, os.Getenv(value), h)
		}
		for _, s := range inSetting(name, value) {
			found.add(value[s.start:s.end], Mark)
		}
		return value
	})
	learn(found)
}

// Variables returns those that a config's keys ending in _env name, sorted.
func Variables(settings any) (variables []string) {
	rewrite("", settings, func(name, value string) string {
		if strings.HasSuffix(name, "_env") && value != "" {
			variables = append(variables, value)
		}
		return value
	})
	slices.Sort(variables)
	return slices.Compact(variables)
}

// HideSetting returns a copy of a config's value, as JSON decodes it, without its secrets.
func HideSetting(name string, setting any) any {
	k := current()
	return rewrite(name, setting, func(name, value string) string {
		return replace(value, append(k.find(value), inSetting(name, value)...))
	})
}

// rewrite copies a value, with each string and number changed. In a command, a word has the name of the flag before it.
func rewrite(name string, setting any, change func(name, value string) string) any {
	switch v := setting.(type) {
	case map[string]any:
		copied := map[string]any{}
		for key, item := range v {
			copied[key] = rewrite(key, item, change)
		}
		return copied
	case []any:
		copied, flag := make([]any, len(v)), name
		for i, item := range v {
			copied[i], flag = rewrite(flag, item, change), name
			if word, _ := item.(string); strings.HasPrefix(word, "--") && !strings.Contains(word, "=") {
				flag = word
			}
		}
		return copied
	case string:
		return change(name, v)
	case json.Number:
		if hintOf(name) == sure {
			if changed := change(name, v.String()); changed != v.String() {
				return changed
			}
		}
	}
	return setting
}

var (
	address = regexp.MustCompile(`^https?://[^/?]+`)
	longRun = regexp.MustCompile(`[A-Za-z\d]{24,}`)
)

func inSetting(name, value string) []span {
	if hintOf(name).fits(value) && !reference.MatchString(value) && !strings.HasPrefix(value, "--") {
		return []span{{0, len(value), Mark}}
	}
	found := append(byShape(value), known(nil).byContext(value)...)
	// A webhook or a hosted MCP server has its key in the path, under no name.
	if host := address.FindString(value); host != "" && strings.HasSuffix(name, "url") {
		for _, at := range longRun.FindAllStringIndex(value, -1) {
			if run := value[at[0]:at[1]]; at[0] > len(host) && isMixed(run) && strings.ContainsFunc(run, unicode.IsUpper) {
				found = append(found, span{at[0], at[1], Mark})
			}
		}
	}
	return found
}
