package reward

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"hone/internal/suggest"
	"hone/internal/usage"
)

// Spec is one [[reward]] table of a run's config.
type Spec struct {
	// Name labels the component in scalars and rollouts. The default is the kind.
	Name string `toml:"name,omitempty" json:"name,omitempty"`
	// Kind is match, contains, number, regex, f1, length or python.
	Kind string `toml:"kind" json:"kind"`
	// Weight is the component's share of the total. Nil means 1.
	Weight *float64 `toml:"weight,omitempty" json:"weight,omitempty"`
	// Gate names another component, which this one is multiplied by.
	Gate string `toml:"gate,omitempty" json:"gate,omitempty"`

	// Pattern is the regular expression that regex looks for.
	Pattern string `toml:"pattern,omitempty" json:"pattern,omitempty"`
	// Function is what python calls, as "rewards.py:score".
	Function string `toml:"function,omitempty" json:"function,omitempty"`
	// Extract is a regular expression that picks the part of the reply to compare:
	// its last match, or that match's first group.
	Extract string `toml:"extract,omitempty" json:"extract,omitempty"`
	// Value is a fixed text for match or contains to look for, in place of the row's answer.
	Value string `toml:"value,omitempty" json:"value,omitempty"`
	// IgnoreCase makes match, contains and regex ignore letter case.
	IgnoreCase bool `toml:"ignore_case,omitempty" json:"ignore_case,omitempty"`
	// IgnorePunctuation makes match and contains compare only words.
	IgnorePunctuation bool `toml:"ignore_punctuation,omitempty" json:"ignore_punctuation,omitempty"`
	// WholeWord keeps contains from finding "4" in "42".
	WholeWord bool `toml:"whole_word,omitempty" json:"whole_word,omitempty"`
	// Tolerance is the absolute difference that number accepts.
	Tolerance float64 `toml:"tolerance,omitempty" json:"tolerance,omitempty"`
	// MaxTokens is the number of sampled tokens at which length falls to 0.
	// With no limit set, length uses the episode's own.
	MaxTokens int `toml:"max_tokens,omitempty" json:"max_tokens,omitempty"`
	// MaxWords is that limit in words of the reply, after its thinking.
	MaxWords int `toml:"max_words,omitempty" json:"max_words,omitempty"`
	// MaxChars is that limit in characters of the reply, after its thinking.
	MaxChars int `toml:"max_chars,omitempty" json:"max_chars,omitempty"`
}

// kindKeys lists the keys that each kind takes, beside name, kind, weight and gate.
var kindKeys = map[string][]string{
	"match":    {"extract", "value", "ignore_case", "ignore_punctuation"},
	"contains": {"extract", "value", "ignore_case", "ignore_punctuation", "whole_word"},
	"number":   {"extract", "tolerance"},
	"regex":    {"pattern", "ignore_case"},
	"f1":       {"extract"},
	"length":   {"max_tokens", "max_words", "max_chars"},
	"python":   {"function"},
}

var (
	plannedKinds = []string{"citation", "retrieval", "tool_efficiency", "tool_call", "json", "tests", "http", "judge"}
	validName    = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]*$`)
	functionName = regexp.MustCompile(`^(.+\.py):([\pL_][\pL\pN_]*)$`)
)

func (s Spec) name() string { return cmp.Or(s.Name, s.Kind) }

func (s Spec) weight() float64 {
	if s.Weight == nil {
		return 1
	}
	return *s.Weight
}

// keys returns the kind-specific keys that are set, sorted.
func (s Spec) keys() []string {
	set := map[string]bool{
		"pattern": s.Pattern != "", "function": s.Function != "", "extract": s.Extract != "", "value": s.Value != "",
		"ignore_case": s.IgnoreCase, "ignore_punctuation": s.IgnorePunctuation, "whole_word": s.WholeWord,
		"tolerance": s.Tolerance != 0, "max_tokens": s.MaxTokens != 0, "max_words": s.MaxWords != 0, "max_chars": s.MaxChars != 0,
	}
	maps.DeleteFunc(set, func(_ string, isSet bool) bool { return !isSet })
	return slices.Sorted(maps.Keys(set))
}

// Check reports every mistake in specs that can be found without reading a file.
// An empty list has none.
func Check(specs []Spec) error {
	names := namesOf(specs)
	var errs []error
	for i, s := range specs {
		problems := slices.Concat(s.nameProblems(names[:i]), s.kindProblems(), gateProblems(specs, names, i))
		if !finite(s.weight()) {
			problems = append(problems, "weight must be a finite number")
		}
		for _, problem := range problems {
			errs = append(errs, fmt.Errorf("reward %d (%q): %s", i+1, names[i], problem))
		}
	}
	return usage.Wrap(errors.Join(errs...))
}

func namesOf(specs []Spec) []string {
	names := make([]string, len(specs))
	for i, s := range specs {
		names[i] = s.name()
	}
	return names
}

func (s Spec) nameProblems(earlier []string) []string {
	switch {
	case s.Name != "" && !validName.MatchString(s.Name):
		return []string{`a name may hold only letters, digits, "_", "-" and "."`}
	case s.name() != "" && slices.Contains(earlier, s.name()):
		return []string{"an earlier reward has the same name; give each its own"}
	}
	return nil
}

func (s Spec) kindProblems() (problems []string) {
	addf := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	kinds := slices.Sorted(maps.Keys(kindKeys))
	allowed, known := kindKeys[s.Kind]
	switch list := strings.Join(kinds, ", "); {
	case s.Kind == "":
		addf("kind is missing; the kinds are %s", list)
	case slices.Contains(plannedKinds, s.Kind):
		addf("the kind %q is not built yet; the kinds are %s", s.Kind, list)
	case !known:
		addf("unknown kind %q%s; the kinds are %s", s.Kind, hint(s.Kind, kinds), list)
	}
	if !known {
		return problems
	}
	for _, key := range s.keys() {
		if !slices.Contains(allowed, key) {
			addf("%s does not apply to the kind %s, which takes %s", key, s.Kind, strings.Join(allowed, ", "))
		}
	}
	for _, p := range [][2]string{{"pattern", s.Pattern}, {"extract", s.Extract}} {
		if _, err := regexp.Compile(p[1]); err != nil {
			addf("%s: %v (the syntax is RE2, which has no lookaround or backreferences)", p[0], err)
		} else if strings.Contains(p[1], "\b") {
			addf(`%s holds a backspace, which is what "\b" means between double quotes; use single quotes`, p[0])
		}
	}
	limits := []int{s.MaxTokens, s.MaxWords, s.MaxChars}
	slices.Sort(limits)
	switch {
	case s.Kind == "regex" && s.Pattern == "":
		addf("pattern is missing")
	case s.Kind == "python" && !functionName.MatchString(s.Function):
		addf(`function must name a file and a function, as in "rewards.py:score", not %q`, s.Function)
	case s.Value != "" && s.normalize(s.Value) == "":
		addf("value %q leaves nothing to compare", s.Value)
	case !finite(s.Tolerance) || s.Tolerance < 0:
		addf("tolerance must be a finite number, 0 or more")
	case limits[0] < 0 || limits[1] > 0:
		addf("set only one of max_tokens, max_words and max_chars, to a positive number")
	}
	return problems
}

func gateProblems(specs []Spec, names []string, i int) []string {
	gate := specs[i].Gate
	if gate != "" && !slices.Contains(names, gate) {
		return []string{fmt.Sprintf("gate %q names no reward%s; the rewards are %q", gate, hint(gate, names), names)}
	}
	path := []string{names[i]}
	for range specs {
		next := slices.Index(names, gate)
		if gate == "" || next < 0 {
			break
		}
		if path = append(path, gate); next == i {
			return []string{fmt.Sprintf("the gates form a cycle, %q; remove one", path)}
		}
		gate = specs[next].Gate
	}
	return nil
}

func hint(word string, options []string) string {
	if near := suggest.Nearest(word, options); near != "" {
		return fmt.Sprintf(" (did you mean %q?)", near)
	}
	return ""
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
