// Package harbor trains on Harbor task folders. The model gets a task's instruction and a shell, and its verifier gives the reward.
package harbor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hone/internal/data"
	"hone/internal/sandbox"
	"hone/internal/secret"
	"hone/internal/usage"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
	"hone/rollout/tool"
)

// Options are the run's settings for its tasks.
type Options struct {
	// System replaces the default system prompt.
	System string
	Limits rollout.Limits
	// Timeout bounds each of the model's commands, as a task's agent.timeout_sec also does. The default is a minute.
	Timeout time.Duration
	// Rewards adds components to the verifier's, or weighs those. It stays the caller's to close.
	Rewards *reward.Set
	// Log is told which tasks run in containers, and why.
	Log io.Writer
	// Legacy says that the tasks are those of a run that was launched with fewer checks, and must still resume.
	Legacy bool
}

const (
	defaultSystem = "Do the task with the shell tool. When it is done, say so."
	// One task in heldOut is for evaluation, unless the folder has its own split.
	heldOut = 10
)

// Driver is a rollout.Driver over a folder of tasks, which are its examples.
type Driver struct {
	options  Options
	splits   map[string][]*task
	byHash   map[string]*task
	runtime  *runtime  // nil where no task needs one
	tools    *tool.Set // only for its definition: each attempt has its own
	refusals []error
}

// Open reads the tasks in dir, and refuses those that cannot run here.
func Open(ctx context.Context, dir string, o Options) (*Driver, error) {
	o.System, o.Timeout = cmp.Or(o.System, defaultSystem), cmp.Or(o.Timeout, time.Minute)
	d := &Driver{options: o, splits: map[string][]*task{}, byHash: map[string]*task{}}
	tasks, err := loadTasks(dir)
	if err != nil {
		return nil, usage.Wrap(err)
	}
	err = d.chooseRuntime(ctx, tasks)
	if err = errors.Join(err, usage.Wrap(errors.Join(d.refusals...))); err != nil {
		return nil, err
	}
	d.split(tasks)
	o.Rewards.Lead(lead)
	d.tools, err = openShell(ctx, nil)
	return d, err
}

func loadTasks(dir string) (tasks []*task, _ error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	folders, err := findTasks(dir)
	if err != nil {
		return nil, err
	} else if len(folders) == 0 {
		return nil, fmt.Errorf("%s holds no Harbor task: a folder with task.toml, instruction.md and tests/test.sh", dir)
	}
	var errs []error
	for _, folder := range folders {
		t, err := loadTask(folder, cmp.Or(strings.TrimPrefix(folder[len(dir):], "/"), filepath.Base(dir)))
		tasks, errs = append(tasks, t), append(errs, err)
	}
	return tasks, errors.Join(errs...)
}

func (d *Driver) chooseRuntime(ctx context.Context, tasks []*task) (err error) {
	const shown = 20
	noSandbox := sandbox.Check()
	var moved []*task
	var reasons []string
	needed := !d.options.Legacy
	for _, t := range tasks {
		if noSandbox != nil {
			t.needsContainer = cmp.Or(t.needsContainer, "there is no sandbox")
		}
		reason := cmp.Or(t.needsContainer, t.wantsContainer)
		if !d.refuses(t, t.unsupported()) && reason != "" && !d.refuses(t, t.unsupportedInContainer()) {
			moved, reasons = append(moved, t), append(reasons, fmt.Sprintf("  %s: %s", t.name, reason))
			needed = needed || t.needsContainer != ""
		}
	}
	if moved == nil {
		return nil
	}
	count := fmt.Sprintf("%d of %d Harbor tasks", len(reasons), len(tasks))
	if len(reasons) > shown {
		reasons = append(reasons[:shown], fmt.Sprintf("  and %d more", len(reasons)-shown))
	}
	list := strings.Join(reasons, "\n")
	if d.runtime, err = findRuntime(ctx); err != nil && !needed {
		return nil
	} else if err != nil {
		err = usage.Errorf("%s need a container runtime (%v); install and start docker or podman, or move them out of the folder:\n%s", count, err, list)
		return errors.Join(err, noSandbox)
	}
	for _, t := range moved {
		t.needsContainer = cmp.Or(t.needsContainer, t.wantsContainer)
	}
	_, _ = fmt.Fprintf(d.options.Log, "%s run in %s:\n%s\n", count, d.runtime.program, list)
	return nil
}

// refuses reports whether a task cannot be played for want of a feature. A legacy run can
// neither drop nor change its tasks, so it goes on without the feature, as it was launched.
func (d *Driver) refuses(t *task, lack error) bool {
	if lack != nil && d.options.Legacy {
		_, _ = fmt.Fprintf(d.options.Log, "this run goes on as it was launched, but a new one would be refused: %v\n", lack)
		t.Agent.NetworkMode, t.Verifier.NetworkMode = t.Environment.NetworkMode, t.Environment.NetworkMode
	} else if lack != nil {
		d.refusals = append(d.refusals, lack)
		return true
	}
	return false
}

// split takes the tasks under eval/ for evaluation, or else those with the lowest hashes. Equal tasks stay together.
func (d *Driver) split(tasks []*task) {
	eval := map[string]bool{}
	var hashes []string
	for _, t := range tasks {
		d.byHash[t.hash], hashes = t, append(hashes, t.hash)
		if strings.HasPrefix(t.name, "eval/") {
			eval[t.hash] = true
		}
	}
	if len(eval) == 0 {
		slices.Sort(hashes)
		hashes = slices.Compact(hashes)
		for _, hash := range hashes[:len(hashes)/heldOut] {
			eval[hash] = true
		}
	}
	for _, t := range tasks {
		split := "train"
		if eval[t.hash] {
			split = "eval"
		}
		d.splits[split] = append(d.splits[split], t)
	}
}

// Examples implements rollout.Source. An example's id is the hash of its task's files.
func (d *Driver) Examples(_ context.Context, split string) (examples []data.Example, _ error) {
	for _, t := range d.splits[split] {
		messages := []chat.Message{{Role: "system", Content: d.options.System}, {Role: "user", Content: t.instruction}}
		examples = append(examples, data.Example{ID: t.hash, Messages: messages, Row: t.row})
	}
	return examples, nil
}

// Preview implements rollout.Driver.
func (d *Driver) Preview(e data.Example) (chat.Conversation, error) {
	return d.opening(e), d.options.Rewards.CheckExample(e)
}

func (d *Driver) opening(e data.Example) chat.Conversation {
	return chat.Conversation{Messages: e.Messages, Tools: d.tools.Definitions()}
}

// Run implements rollout.Driver.
func (d *Driver) Run(ctx context.Context, g rollout.Group) ([]rollout.Outcome, error) {
	t := d.byHash[g.Example.ID]
	if t == nil {
		return nil, errors.New("it is none of the Harbor tasks")
	}
	return rollout.Play(ctx, g, d.options.Rewards, func(ctx context.Context, _ int, s *rollout.Session) (rollout.Episode, error) {
		episode, err := d.attempt(ctx, t, g.Example, s)
		if err == nil && !anyPositive(episode.Given) {
			err = d.checkVerifier(ctx, t)
		}
		return episode, err
	})
}

// openShell returns the one tool of a task, whose commands go to run.
func openShell(ctx context.Context, run func(command string) (sandbox.Result, error)) (*tool.Set, error) {
	return tool.Open(ctx, nil, tool.Options{Go: []tool.Func{{
		Name:        "shell",
		Description: "Run a bash command and return its output. Files last between calls.",
		Parameters:  json.RawMessage(`{"type":"object","properties":{"command":{"type":"string"}},"required":["command"]}`),
		Call: func(_ context.Context, _ data.Example, arguments json.RawMessage) (string, error) {
			var fields map[string]json.RawMessage // A struct would take "Command" too, which the schema has not checked.
			var command string
			_ = json.Unmarshal(arguments, &fields) // They fit the schema.
			_ = json.Unmarshal(fields["command"], &command)
			result, err := run(command)
			return secret.HideInData(result.Text()), broken(err)
		},
	}}})
}

// attempt lets the model work in a fresh environment, and verifies what it leaves there, even if it stopped at a limit.
func (d *Driver) attempt(ctx context.Context, t *task, e data.Example, s *rollout.Session) (rollout.Episode, error) {
	trial, err := d.start(ctx, t)
	if err != nil {
		return rollout.Episode{}, err
	}
	defer func() { _ = trial.box.close() }()
	timeout := min(d.options.Timeout, seconds(t.Agent.TimeoutSec, d.options.Timeout))
	shell, err := openShell(ctx, func(command string) (sandbox.Result, error) { return trial.run(ctx, command, t.Agent.User, timeout) })
	if err != nil {
		return rollout.Episode{}, err
	}
	defer func() { _ = shell.Close() }() // it has no process of its own
	episode, err := rollout.Converse(ctx, s, d.opening(e), d.options.Limits, shell.Start(e).Call)
	if err != nil {
		return episode, err
	}
	s.Close() // Others can use its cache while the verifier runs.
	episode.Given, _, err = trial.verify(ctx)
	return episode, err
}

// Close implements rollout.Driver. Images stay in the runtime's cache.
func (d *Driver) Close() error { return d.tools.Close() }
