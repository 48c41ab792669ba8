package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

// The tests run hone as a process: the test binary turns into it when this variable is set.
const asHone = "HONE_TEST_AS_BINARY"

var underRaceDetector = func() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}()

// patience is how long a command or a wait may take before it counts as hung.
var patience = func() time.Duration {
	if underRaceDetector {
		return 10 * time.Minute
	}
	return 2 * time.Minute
}()

func TestMain(m *testing.M) {
	if os.Getenv(asHone) != "" {
		os.Exit(Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

var (
	tinyModel = fixture.Path("qwen3_5", "model")

	commonConfig = fmt.Sprintf(`model = %q
device = "cpu"
[data]
train = "train.jsonl"
eval = "eval.jsonl"
[train]
max_steps = 4
global_batch_size = 2
lora_rank = 4
learning_rate = 1e-2
save_interval = 3
eval_interval = 2
`, tinyModel)

	configs = map[string]string{
		"sft": "method = 'sft'\n" + commonConfig,
		"grpo": "method = 'grpo'\n" + commonConfig + `group_size = 3
max_new_tokens = 5
kl_coef = 0.1
[eval]
samples = 2
[[reward]]
name = "vowel"
kind = "regex"
pattern = '[aeiou]'
[[reward]]
name = "short"
kind = "length"
max_chars = 40
weight = 0.5
`,
	}
	rowFormats = map[string]string{
		"sft":  `{"messages": [{"role": "user", "content": "Say %d."}, {"role": "assistant", "content": "%[1]d"}]}` + "\n",
		"grpo": `{"prompt": "Say %d.\u001b[2J", "answer": %[1]d}` + "\n",
	}
)

// A user has a working folder and a home of their own.
type user struct {
	*testing.T
	dir string
	env []string // overrides the usual variables
}

func newUser(t *testing.T) user { return user{T: t, dir: t.TempDir()} }

// withProject gives the user config.toml and its data. An epoch ends in the middle of step 3.
func (u user) withProject(method string) user {
	u.write("config.toml", configs[method])
	var rows []string
	for i := range 7 {
		rows = append(rows, fmt.Sprintf(rowFormats[method], i))
	}
	u.write("train.jsonl", strings.Join(rows[:5], ""))
	u.write("eval.jsonl", strings.Join(rows[5:], ""))
	return u
}

func (u user) write(name, text string) {
	require.NoError(u, os.WriteFile(filepath.Join(u.dir, name), []byte(text), 0o600))
}

func (u user) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(u, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Dir = u.dir
	cmd.Env = append(os.Environ(), asHone+"=1", "HONE_HOME="+filepath.Join(u.dir, "home"), "HF_HUB_OFFLINE=1", "HONE_SERVER=", "HONE_TOKEN="+testToken, "HONE_READ_TOKEN="+testReadToken)
	cmd.Env = append(cmd.Env, u.env...)
	return cmd
}

// hone runs a command, and requires its exit code.
func (u user) hone(code int, args ...string) (stdout, stderr string) {
	u.Helper()
	var out, errs strings.Builder
	cmd := u.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	err := cmd.Run()
	require.Equal(u, code, cmd.ProcessState.ExitCode(), "hone %q: %v\n%s%s", args, err, &out, &errs)
	return out.String(), errs.String()
}

// ask runs a command with --json and decodes all of its stdout.
func ask[T any](u user, code int, args ...string) T {
	u.Helper()
	stdout, _ := u.hone(code, append(args, "--json")...)
	return decode[T](u, stdout)
}

func decode[T any](u user, text string) (value T) {
	u.Helper()
	require.NoError(u, json.Unmarshal([]byte(text), &value), text)
	return value
}

// These types spell out the JSON that scripts rely on, apart from the types that produce it.
type (
	runJSON struct {
		ID, Status, Adapter, Error string
		Step                       int
		ResumedFrom                *int `json:"resumed_from"`
		Devices                    []struct {
			Name   string
			Tokens int
		}
	}
	scalarsJSON map[string][]pointJSON
	pointJSON   struct {
		Step  int
		Value *float64
	}
	rolloutJSON struct {
		ID        string
		Step      int
		ExampleID string `json:"example_id"`
		Reward    *float64
		Rewards   map[string]float64
		Reason    string `json:"termination_reason"`
		Messages  []struct{ Role, Content string }
		Row       map[string]any
	}
)

func (s scalarsJSON) steps(name string) (steps []int) {
	for _, p := range s[name] {
		steps = append(steps, p.Step)
	}
	return steps
}

// A process is a hone that is still running.
type process struct {
	user
	cmd    *exec.Cmd
	stdout bytes.Buffer
	stderr io.ReadCloser
}

// startUntil starts hone and returns once a line of its stderr begins with prefix.
func (u user) startUntil(prefix string, args ...string) *process {
	u.Helper()
	p := &process{user: u, cmd: u.command(args...)}
	p.cmd.Stdout = &p.stdout
	var err error
	p.stderr, err = p.cmd.StderrPipe()
	require.NoError(u, err)
	require.NoError(u, p.cmd.Start())
	var seen []string
	for lines := bufio.NewScanner(p.stderr); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), prefix) {
			go func() { _, _ = io.Copy(io.Discard, p.stderr) }()
			return p
		}
		seen = append(seen, lines.Text())
	}
	require.FailNow(u, "hone ended too soon", "waiting for %q, got %q", prefix, seen)
	return nil
}

func (p *process) signal(s os.Signal) { require.NoError(p, p.cmd.Process.Signal(s)) }

func (p *process) wait() (code int) {
	_ = p.cmd.Wait() // the exit code says it all
	return p.cmd.ProcessState.ExitCode()
}
