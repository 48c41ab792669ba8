package tool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"hone/internal/python"
	"hone/internal/suggest"
	"hone/internal/usage"
	"hone/internal/web"
)

// Spec is one [[tool]] table of a run's config.
type Spec struct {
	// Name is what the model calls. The default is the function's name, or else the kind.
	// For mcp it only labels the server, whose tools keep their own names.
	Name string `toml:"name,omitempty" json:"name,omitempty"`
	// Kind is calculator, search, python, shell, function, http or mcp.
	Kind string `toml:"kind" json:"kind"`
	// Description tells the model what the tool does, in place of the kind's own words.
	Description string `toml:"description,omitempty" json:"description,omitempty"`
	// TimeoutSeconds bounds one call.
	TimeoutSeconds float64 `toml:"timeout_seconds,omitempty" json:"timeout_seconds,omitempty"`
	// MaxOutput is how many bytes of a result the model sees.
	MaxOutput int `toml:"max_output,omitempty" json:"max_output,omitempty"`

	// Hits is how many chunks a search returns.
	Hits int `toml:"hits,omitempty" json:"hits,omitempty"`

	// MemoryMB, DiskMB and Processes bound sandboxed code. A megabyte is 2^20 bytes.
	MemoryMB  int `toml:"memory_mb,omitempty" json:"memory_mb,omitempty"`
	DiskMB    int `toml:"disk_mb,omitempty" json:"disk_mb,omitempty"`
	Processes int `toml:"processes,omitempty" json:"processes,omitempty"`
	// Mounts are absolute paths that sandboxed code may read.
	Mounts []string `toml:"mounts,omitempty" json:"mounts,omitempty"`
	// Interpreter is the Python inside the sandbox.
	Interpreter string `toml:"interpreter,omitempty" json:"interpreter,omitempty"`

	// Function is what function calls, as "tools.py:name".
	Function string `toml:"function,omitempty" json:"function,omitempty"`

	// URL is the address of an http tool, or of an MCP server.
	URL string `toml:"url,omitempty" json:"url,omitempty"`
	// APIKeyEnv names the environment variable that holds the URL's bearer token.
	APIKeyEnv string `toml:"api_key_env,omitempty" json:"api_key_env,omitempty"`
	// Parameters is the JSON Schema of an http tool's arguments.
	Parameters map[string]any `toml:"parameters,omitempty" json:"parameters,omitempty"`

	// Command starts an MCP server that speaks over stdio: the program, then its arguments.
	Command []string `toml:"command,omitempty" json:"command,omitempty"`
	// Only lists the MCP server's tools that the model is offered. Empty means all.
	Only []string `toml:"only,omitempty" json:"only,omitempty"`
}

// Kinds returns the kinds of tool, sorted.
func Kinds() []string { return slices.Sorted(maps.Keys(kindKeys)) }

// kindKeys lists the keys that each kind takes, beside commonKeys.
var kindKeys = map[string][]string{
	"calculator": {"description"},
	"search":     {"description", "timeout_seconds", "hits"},
	"python":     {"description", "timeout_seconds", "memory_mb", "disk_mb", "processes", "mounts", "interpreter"},
	"shell":      {"description", "timeout_seconds", "memory_mb", "disk_mb", "processes", "mounts"},
	"function":   {"description", "timeout_seconds", "function"},
	"http":       {"description", "timeout_seconds", "url", "api_key_env", "parameters"},
	"mcp":        {"timeout_seconds", "url", "api_key_env", "command", "only"},
}

var (
	commonKeys   = []string{"name", "kind", "max_output"}
	validName    = regexp.MustCompile(`^[\pL\pN_][\pL\pN_./-]*$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// maxSetting keeps seconds and megabytes far from overflow.
const maxSetting = 100_000_000

func (s Spec) name() string {
	if match := python.Target.FindStringSubmatch(s.Function); match != nil {
		return cmp.Or(s.Name, match[2])
	}
	return cmp.Or(s.Name, s.Kind)
}

func (s Spec) timeout(fallback time.Duration) time.Duration {
	return cmp.Or(time.Duration(s.TimeoutSeconds*float64(time.Second)), fallback)
}

// Check reports every mistake in specs that can be found without reading a file or calling a server.
func Check(specs []Spec) error {
	var errs []error
	var names []string
	for i, s := range specs {
		problems := s.problems()
		if s.Kind != "mcp" && s.Kind != "" {
			if slices.Contains(names, s.name()) {
				problems = append(problems, "an earlier tool has the same name; give each its own")
			}
			names = append(names, s.name())
		}
		for _, problem := range problems {
			errs = append(errs, fmt.Errorf("tool %d (%q): %s", i+1, s.name(), problem))
		}
	}
	return usage.Wrap(errors.Join(errs...))
}

func (s Spec) problems() (problems []string) {
	addf := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	kinds := Kinds()
	if s.Kind == "" {
		return []string{"kind is missing; the kinds are " + strings.Join(kinds, ", ")}
	} else if !slices.Contains(kinds, s.Kind) {
		return []string{fmt.Sprintf("unknown kind %q%s; the kinds are %s", s.Kind, suggest.Hint(s.Kind, kinds), strings.Join(kinds, ", "))}
	}
	if !validName.MatchString(s.name()) {
		addf(`a name may hold only letters, digits, "_", "-", "." and "/"`)
	}
	allowed := slices.Concat(commonKeys, kindKeys[s.Kind])
	for field, value := range reflect.ValueOf(s).Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		switch {
		case value.IsZero():
		case !slices.Contains(allowed, key):
			addf("%s does not apply to the kind %s, which takes %s", key, s.Kind, strings.Join(allowed, ", "))
		case value.CanInt() && (value.Int() < 0 || value.Int() > maxSetting),
			value.CanFloat() && !(value.Float() > 0 && value.Float() <= maxSetting):
			addf("%s must be above 0 and at most %d", key, maxSetting)
		}
	}
	for _, path := range s.Mounts {
		if !filepath.IsAbs(path) || filepath.Clean(path) == "/" {
			addf("mounts must be absolute paths other than /, not %q", path)
		}
	}
	if s.URL != "" {
		if err := web.CheckURL(s.URL); err != nil {
			addf("url: %v", err)
		}
	}
	if s.APIKeyEnv != "" && !variableName.MatchString(s.APIKeyEnv) {
		addf("api_key_env must be the name of an environment variable, not the key itself")
	}
	if s.Parameters != nil {
		if _, err := compile(encode(s.Parameters)); err != nil {
			addf("parameters: %v", err)
		}
	}
	switch {
	case s.Kind == "function" && !python.Target.MatchString(s.Function):
		addf(`function must name a file and a function, as in "tools.py:lookup", not %q`, s.Function)
	case s.Kind == "http" && (s.URL == "" || s.Name == ""):
		addf("an http tool needs a name and a url")
	case s.Kind == "mcp" && (s.URL == "") == (len(s.Command) == 0):
		addf(`set either url or command, as in command = ["python3", "server.py"]`)
	case s.Kind == "mcp" && s.URL == "" && s.APIKeyEnv != "":
		addf("api_key_env goes with url; a command inherits the environment")
	}
	return problems
}
