// Package release tests the archive and the GPU kit that tools/release builds.
// go test does not see a change in what they are built from, so run it with -count=1.
package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

// isolatedVariable tells a test that it runs with no network, and where the release is.
const isolatedVariable = "HONE_TEST_RELEASE"

// shelf holds what the tests share: dist/, the unpacked archive in release/, and a tiny model.
var shelf = os.Getenv(isolatedVariable)

func TestMain(m *testing.M) {
	if shelf == "" {
		var err error
		if shelf, err = os.MkdirTemp("", "hone-release"); err != nil {
			panic(err)
		}
		defer func() { _ = os.RemoveAll(shelf) }()
	}
	m.Run()
}

func needs(t *testing.T, tool string) {
	if _, err := exec.LookPath(tool); err != nil {
		fixture.SkipForTool(t, err)
	}
}

// run requires that a program succeeds, and returns all that it printed.
func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%q\n%s", argv, out)
	return string(out)
}

var building sync.Once

// install builds this machine's archive and unpacks it, once.
func install(t *testing.T) {
	fixture.Slow(t)
	building.Do(func() {
		// -trimpath would compile every dependency a second time.
		run(t, fixture.Root(), "env", "GOFLAGS=-trimpath=false", "tools/release/build", filepath.Join(shelf, "dist"), runtime.GOARCH)
		run(t, shelf, "sh", "-c", "mkdir release && tar -xzf dist/*.tar.gz -C release --strip-components=1")
		require.NoError(t, os.CopyFS(filepath.Join(shelf, "model"), os.DirFS(fixture.Path("qwen3_5", "model"))))
	})
	require.DirExists(t, filepath.Join(shelf, "model"), "an earlier test could not build the archive")
}

// isolate reports whether the test runs where there is only loopback, and no checkout. If not, it runs the test again there.
func isolate(t *testing.T) bool {
	if os.Getenv(isolatedVariable) != "" {
		return true
	}
	install(t)
	needs(t, "bwrap")
	self, err := os.Executable()
	require.NoError(t, err)
	resolver := filepath.Join(honetest.WriteFiles(t, t.TempDir(), map[string]string{"resolv.conf": "nameserver 127.0.0.1\n"}), "resolv.conf")
	system, err := filepath.EvalSymlinks("/etc/resolv.conf")
	require.NoError(t, err)
	out := run(t, shelf, "bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/", "--proc", "/proc",
		"--tmpfs", fixture.Root(), "--ro-bind", resolver, system, "--setenv", isolatedVariable, shelf, self, "-test.v", "-test.run=^"+t.Name()+"$")
	require.Contains(t, out, "--- PASS: "+t.Name())
	return false
}

// A user has an installed hone, an empty folder, and none of the test's own variables. It takes a command as one line.
type user struct{ honetest.User }

func newUser(t *testing.T) user {
	u := honetest.NewUser(t, filepath.Join(shelf, "release", "hone"))
	u.Bare = true
	return user{u.With("PATH=/usr/bin:/bin", "HOME="+u.Dir, "CUDA_VISIBLE_DEVICES=", "HF_ENDPOINT=https://hub.hone.test")}
}

func (u user) with(env ...string) user { return user{u.With(env...)} }

func (u user) command(line string) *exec.Cmd { return u.Command(strings.Fields(line)...) }

// try returns all that a command printed, and its exit code.
func (u user) try(line string) (output string, code int) {
	cmd := u.command(line)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

// ask requires that a command succeeds, and returns its JSON object.
func (u user) ask(line string) map[string]any {
	u.Helper()
	return honetest.Ask[map[string]any](u.User, 0, strings.Fields(line)...)
}

// demo runs the demo on the tiny model.
func (u user) demo(model string) {
	result := u.ask("demo --set model=" + model + " --set train.max_steps=1 --set train.global_batch_size=2")
	require.Equal(u, "completed", result["status"])
	require.Contains(u, result, "reward_after")
}

const (
	commonConfig = "model = './tiny'\n[data]\ntrain = 'train.jsonl'\neval = 'eval.jsonl'\n[train]\nmax_steps = 2\nglobal_batch_size = 2\nlora_rank = 4\n"
	grpoConfig   = "name = 'grpo'\nmethod = 'grpo'\n" + commonConfig + "group_size = 2\nmax_new_tokens = 4\n[[reward]]\nkind = 'regex'\npattern = '[aeiou]'\n"
)

func (u user) writeProject() {
	honetest.WriteFiles(u.T, u.Dir, map[string]string{
		"train.jsonl": `{"prompt": "Say 1.", "answer": "1"}` + "\n" + `{"prompt": "Say 2.", "answer": "2"}` + "\n",
		"eval.jsonl":  `{"prompt": "Say 3.", "answer": "3"}` + "\n",
		"grpo.toml":   grpoConfig,
	})
}
