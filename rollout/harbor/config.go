package harbor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"hone/internal/secret"
	"hone/internal/tomlfile"
)

// config has each key of Harbor's schema 1.4 that can change a task's result. As in Harbor, others are no error.
type config struct {
	Metadata map[string]any
	Steps    []any
	Agent    phase
	Verifier struct {
		phase
		Env             map[string]string
		Collect         []hook
		EnvironmentMode string `toml:"environment_mode"`
		Environment     *struct{}
	}
	Solution    struct{ Env map[string]string }
	Environment struct {
		DockerImage     string  `toml:"docker_image"`
		BuildTimeoutSec float64 `toml:"build_timeout_sec"`
		MemoryMB        int64   `toml:"memory_mb"`
		StorageMB       int64   `toml:"storage_mb"`
		NetworkMode     string  `toml:"network_mode"`
		AllowInternet   *bool   `toml:"allow_internet"`
		MCPServers      []any   `toml:"mcp_servers"`
		SkillsDir       string  `toml:"skills_dir"`
		CPUs, GPUs      float64
		TPU             *struct{}
		Memory, Storage string // older spellings, as "4G"
		OS, Workdir     string
		Env             map[string]string
		Healthcheck     *healthcheck
	}
}

// A phase is the agent's part of an attempt, or the verifier's.
type phase struct {
	TimeoutSec  float64 `toml:"timeout_sec"`
	NetworkMode string  `toml:"network_mode"`
	User        any
}

// A hook is a command that runs between the agent and the verifier.
type hook struct {
	Command, Service string
	TimeoutSec       float64 `toml:"timeout_sec"`
	User             any
}

type healthcheck struct {
	Command          string
	Retries          int
	TimeoutSec       float64 `toml:"timeout_sec"`
	IntervalSec      float64 `toml:"interval_sec"`
	StartPeriodSec   float64 `toml:"start_period_sec"`
	StartIntervalSec float64 `toml:"start_interval_sec"`
}

// The network modes that hone can give a task. Harbor takes one that is not stated as public.
const (
	public    = "public"
	noNetwork = "no-network"
)

func (t *task) readConfig() error {
	name := filepath.Join(t.dir, "task.toml")
	text, err := tomlfile.Read(name)
	if err != nil {
		return err
	}
	if err := tomlfile.Decode(name, text, &t.config); err != nil {
		return err
	}
	e := &t.Environment
	errs := []error{megabytes(e.Memory, &e.MemoryMB), megabytes(e.Storage, &e.StorageMB), expand(e.Env), expand(t.Verifier.Env), expand(t.Solution.Env)}
	numbers := []float64{t.Agent.TimeoutSec, t.Verifier.TimeoutSec, e.BuildTimeoutSec, e.CPUs, float64(e.MemoryMB), float64(e.StorageMB)}
	if h := e.Healthcheck; h != nil {
		numbers = append(numbers, h.TimeoutSec, h.IntervalSec, h.StartPeriodSec, h.StartIntervalSec)
		if h.Command == "" {
			errs = append(errs, errors.New("[environment.healthcheck] needs a command"))
		}
	}
	for _, h := range t.Verifier.Collect {
		numbers = append(numbers, h.TimeoutSec)
	}
	for _, x := range numbers {
		if !(x >= 0 && x < 1e9) {
			errs = append(errs, fmt.Errorf("%v cannot be a timeout or a size", x))
		}
	}
	if e.AllowInternet != nil && e.NetworkMode == "" {
		e.NetworkMode = map[bool]string{true: public, false: noNetwork}[*e.AllowInternet]
	}
	t.Agent.NetworkMode, t.Verifier.NetworkMode = cmp.Or(t.Agent.NetworkMode, e.NetworkMode), cmp.Or(t.Verifier.NetworkMode, e.NetworkMode)
	if e.DockerImage != "" && !imageName.MatchString(e.DockerImage) {
		errs = append(errs, fmt.Errorf("docker_image %q is not the name of an image", e.DockerImage))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// megabytes reads an older size, whose G is 1024 of its M.
func megabytes(size string, into *int64) error {
	if size == "" || *into != 0 {
		return nil
	}
	n, err := humanize.ParseBytes(strings.TrimRight(size, "iBb") + "iB")
	if err != nil {
		return fmt.Errorf(`%q is not a size such as "4G"`, size)
	}
	*into = int64(n >> 20)
	return nil
}

// variablePrefix marks the variables that tasks may read, so that a downloaded task cannot ask for any key of the user's.
const variablePrefix = "HONE_HARBOR_"

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	reference    = regexp.MustCompile(`\$\{(\w+)(:-([^}]*))?\}`)
	imageName    = regexp.MustCompile(`^\w[\w./:@-]*$`)
)

func expand(env map[string]string) (err error) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !variableName.MatchString(name) {
			return fmt.Errorf("%q is not the name of a variable", name)
		}
		env[name] = reference.ReplaceAllStringFunc(env[name], func(text string) string {
			parts := reference.FindStringSubmatch(text)
			value, set := os.LookupEnv(variablePrefix + parts[1])
			if !set && parts[2] == "" {
				err = fmt.Errorf("it asks for %s; to hand that over, set %s%s", text, variablePrefix, parts[1])
			}
			if !set {
				return parts[3]
			}
			secret.Learn(variablePrefix+parts[1], value)
			return value
		})
	}
	return err
}

// exports returns the shell commands that set variables, on one line so that a script keeps its line numbers.
func exports(env map[string]string) (script string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		script += fmt.Sprintf("export %s=%s; ", name, quote(env[name]))
	}
	return script
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func seconds(value float64, fallback time.Duration) time.Duration {
	return cmp.Or(time.Duration(value*float64(time.Second)), fallback)
}
