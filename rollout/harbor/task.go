package harbor

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"hone/internal/textfile"
)

type task struct {
	config
	name, dir, hash string
	instruction     string
	row             json.RawMessage
	dockerfile      string // without comments, and with an instruction on each line
	harborignore    bool
	// layout rebuilds the task's image in the sandbox, unless needsContainer says why it cannot.
	layout         layout
	needsContainer string
	// wantsContainer says why a right agent might fail in the sandbox, though the image can be rebuilt there.
	wantsContainer string

	building sync.Mutex
	image    string
	checking sync.Mutex
	sound    bool // its verifier has been seen to work here
}

// findTasks returns the task folders at or under dir.
func findTasks(dir string) (found []string, _ error) {
	if exists(dir, "task.toml") || exists(dir, "instruction.md") {
		return []string{dir}, nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		inner := filepath.Join(dir, entry.Name())
		if info, statErr := os.Stat(inner); statErr == nil && info.IsDir() && !strings.HasPrefix(entry.Name(), ".") && entry.Name() != "__MACOSX" {
			more, innerErr := findTasks(inner)
			found, err = append(found, more...), errors.Join(err, innerErr)
		}
	}
	return found, err
}

func exists(parts ...string) bool {
	_, err := os.Stat(filepath.Join(parts...))
	return err == nil
}

func loadTask(dir, name string) (*task, error) {
	t := &task{dir: dir, name: name, config: config{Metadata: map[string]any{}}}
	err := t.readConfig()
	if err == nil {
		err = t.readFiles()
	}
	if err != nil {
		// Nobody should hand over a key, or write an instruction beside [[steps]], for a task that would then be refused.
		return nil, cmp.Or(t.unsupported(), err)
	}
	return t, nil
}

func (t *task) readFiles() error {
	instruction, err := textfile.Read(filepath.Join(t.dir, "instruction.md"))
	if err != nil {
		return err
	}
	if t.instruction = strings.TrimSpace(canaries.ReplaceAllString(string(instruction), "")); t.instruction == "" {
		return fmt.Errorf("%s: instruction.md is empty; write the task there", t.dir)
	}
	if t.row, err = json.Marshal(map[string]any{"task": t.name, "instruction": t.instruction, "metadata": t.Metadata}); err != nil {
		return fmt.Errorf("%s: [metadata] in task.toml: %w", t.dir, err)
	}
	files, err := readTree(t.dir, "")
	if err != nil {
		return err
	}
	hash := sha256.New()
	for _, f := range runnable(files) {
		if !f.mode.IsDir() {
			_, _ = fmt.Fprintf(hash, "%q %x\n", f.name, sha256.Sum256(f.content))
		}
	}
	t.hash = fmt.Sprintf("%x", hash.Sum(nil))
	t.harborignore = slices.ContainsFunc(files, func(f file) bool { return ignoreFile.MatchString(f.name) })
	return t.plan()
}

var (
	// canaries are the comments at the top of an instruction that mark it as a benchmark's. Harbor hides them from its agents.
	canaries          = regexp.MustCompile(`(?i)\A(\s*(<!--.*canary.*-->[ \t]*|#.*canary.*)(\n|\z))+`)
	ignoreFile        = regexp.MustCompile(`^/(tests|solution)/(.*/)?\.harborignore$`)
	dockerHealthcheck = regexp.MustCompile(`(?mi)^\s*HEALTHCHECK\s+(--|CMD)`)
)

// unsupported names what the task asks for and hone cannot give it.
func (t *task) unsupported() error {
	e, v := t.Environment, t.Verifier
	networks := []string{t.Agent.NetworkMode, v.NetworkMode, e.NetworkMode}
	odd := slices.IndexFunc(networks, func(mode string) bool { return mode != "" && mode != public && mode != noNetwork })
	feature := ""
	switch {
	case len(t.Steps) > 0:
		feature = "several [[steps]]"
	case exists(t.dir, "environment", "docker-compose.yaml"), exists(t.dir, "environment", "docker-compose.yml"),
		slices.ContainsFunc(v.Collect, func(h hook) bool { return h.Service != "" && h.Service != "main" }):
		feature = "docker-compose"
	case e.GPUs > 0:
		feature = "GPUs"
	case e.TPU != nil:
		feature = "a TPU"
	case e.OS != "" && !strings.EqualFold(e.OS, "linux"):
		feature = fmt.Sprintf("os = %q", e.OS)
	case v.Environment != nil || v.EnvironmentMode != "" && v.EnvironmentMode != "shared":
		feature = "a separate environment for its verifier ([verifier.environment] or environment_mode)"
	case odd >= 0:
		feature = fmt.Sprintf("network_mode = %q", networks[odd])
	case len(e.MCPServers) > 0:
		feature = "mcp_servers, since its only tool is the shell"
	case e.SkillsDir != "":
		feature = "a skills_dir"
	case exists(t.dir, "trajectory.json"):
		feature = "a trajectory.json to start from"
	case t.harborignore:
		return t.refuse("a .harborignore", "delete that and the files that it names")
	case e.Healthcheck == nil && dockerHealthcheck.MatchString(t.dockerfile):
		return t.refuse("a HEALTHCHECK only in its Dockerfile", "repeat it in [environment.healthcheck]")
	default:
		return nil
	}
	return t.refuse(feature, "move it out of the folder")
}

// unsupportedInContainer is unsupported for what only the sandbox can give.
func (t *task) unsupportedInContainer() error {
	if (t.Agent.NetworkMode == noNetwork) != (t.Verifier.NetworkMode == noNetwork) {
		return t.refuse("one network_mode for its agent and another for its verifier, in a container", "set one network_mode, in [environment]")
	}
	return nil
}

func (t *task) refuse(feature, remedy string) error {
	return fmt.Errorf("%s: hone cannot run a task with %s; %s", t.dir, feature, remedy)
}
