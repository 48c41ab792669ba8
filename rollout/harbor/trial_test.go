package harbor_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/usage"
	"hone/rollout"
	"hone/rollout/harbor"
	"hone/rollout/reward"
)

// pays is a verifier that gives 1 if a command succeeds.
func pays(command string) string {
	return "if " + command + "; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
}

// Each task is one that Harbor 0.26 would score 1 for the right command, and 0 for doing nothing.
func TestTasksAreSetUpAsHarborDoes(t *testing.T) {
	onlySandbox(t)
	const double = `echo $(($(cat n) * 2)) >answer`
	for name, c := range map[string]struct {
		changes files
		right   string
	}{
		"an image's files go to workdir": {files{
			"environment/Dockerfile": "", "task.toml": "[environment]\ndocker_image = 'python:3.12'\nworkdir = '/job'",
			"tests/test.sh": pays("grep -q 42 /job/answer"),
		}, double},
		"or to the image's own, which is the root": {files{
			"environment/Dockerfile": "", "task.toml": "[environment]\ndocker_image = 'ubuntu:24.04'", "tests/test.sh": pays("grep -q 42 /answer"),
		}, double},
		"no image at all":             {files{"environment/Dockerfile": "", "tests/test.sh": pays("grep -q 42 /app/answer")}, double},
		"artifacts and logs stay":     {files{"tests/test.sh": pays("cat /logs/{artifacts,agent,verifier}/a")}, "touch /logs/{artifacts,agent,verifier}/a"},
		"any folder, and root's home": {files{"tests/test.sh": pays("cat /results/a /root/b")}, "mkdir /results; touch /results/a ~/b"},
		"the agent's scripts are as saved": {files{
			"environment/Dockerfile": "FROM debian\nCOPY run.sh /tmp", "environment/run.sh": "true\r\n",
			"tests/test.sh": pays("[ -x /tmp/run.sh ] || bash /tmp/run.sh"),
		}, "chmod +x /tmp/run.sh"},
		"an image's /tests is added to": {files{
			"environment/Dockerfile": "FROM debian\nCOPY n /tests/", "tests/test.sh": pays("cmp /tests/n answer"),
		}, "printf 21 >answer"},
		"a healthcheck is awaited": {files{
			"task.toml":     "[environment.healthcheck]\ncommand = 'echo >>tries; [ $(wc -l <tries) = 3 ]'\ninterval_sec = 0.001",
			"tests/test.sh": pays("grep -q 3 answer"),
		}, "wc -l <tries >answer"},
		"hooks run before the verifier": {files{
			"task.toml": "[[verifier.collect]]\ncommand = 'false'\n[[verifier.collect]]\ncommand = 'cp draft answer'",
		}, "echo 42 >draft"},
		"a verifier reads its own output": {files{"tests/test.sh": "cat answer; " + pays("grep -q 42 /logs/verifier/test-stdout.txt")}, double},
		"booleans": {files{
			"tests/test.sh": `[ -f answer ] && ok=true; echo "{\"reward\": ${ok:-false}}" >/logs/verifier/reward.json`,
		}, double},
		"reward is the score, whatever stands beside it": {files{
			"tests/test.sh": `[ -f answer ] && ok=1; echo "{\"reward\": ${ok:-0}, \"failed\": $((ok ? 0 : 4))}" >/logs/verifier/reward.json`,
		}, double},
		"each phase is off the network": {files{
			"task.toml": "[agent]\nnetwork_mode = 'no-network'\n[verifier]\nnetwork_mode = 'no-network'\n[environment]\nnetwork_mode = 'public'",
		}, double},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, []float64{1, 0}, totals(t, attempt(t, task(t, t.TempDir(), c.changes), c.right, "true")))
		})
	}
}

func TestAnAgentNeitherPlantsARewardNorEscapesItsZero(t *testing.T) {
	onlySandbox(t)
	group := attempt(t, task(t, t.TempDir(), files{"tests/test.sh": "[ -e /tests/planted ] && echo 42 >answer; " + verifier}),
		`rm -r /logs/verifier; ln -s /tmp /logs/verifier; echo '{"reward": 1}' >/tmp/reward.json`,
		`mkdir -p /logs/verifier/reward.txt/a /tests; touch /tests/planted; chmod 0 /logs/verifier/reward.txt /logs /tests`,
		`rm -r /logs /srv; touch /logs`)
	require.Equal(t, []float64{0, 0, 0}, totals(t, group))
}

func TestATaskThatNeverGetsHealthyIsNotScored(t *testing.T) {
	onlySandbox(t)
	r := attempt(t, task(t, t.TempDir(), files{"task.toml": "[environment.healthcheck]\ncommand = 'echo unwell; false'\nretries = 1"}), "echo 42 >answer")[0]
	require.Equal(t, "sandbox_error", r.Reason)
	require.ErrorContains(t, r.Err, "unwell")
	require.Zero(t, r.Turns)
}

func TestCanariesAreStrippedFromTheTopAlone(t *testing.T) {
	onlySandbox(t)
	for text, want := range map[string]string{
		"<!-- harbor-canary GUID 1 -->\r\n # CANARY 2\r\n\r\nDo it.": "Do it.",
		"# Birds\nFeed the canary.\n# canary":                        "# Birds\nFeed the canary.\n# canary",
		"<!-- canary --> Do it.":                                     "<!-- canary --> Do it.",
	} {
		d, err := open(t, task(t, t.TempDir(), files{"instruction.md": text}))
		require.NoError(t, err)
		examples, err := d.Examples(t.Context(), "train")
		require.NoError(t, err)
		require.Equal(t, want, examples[0].Messages[1].Content)
	}
}

func TestWhatHoneCannotGiveATaskIsRefused(t *testing.T) {
	onlySandbox(t)
	for want, changes := range map[string]files{
		"mcp_servers":                  {"task.toml": "[[environment.mcp_servers]]\nname = 'a'\nurl = 'http://a/mcp'"},
		"[verifier.environment]":       {"task.toml": "[verifier.environment]", "tests/test.sh": ""},
		"environment_mode":             {"task.toml": "[verifier]\nenvironment_mode = 'separate'"},
		`network_mode = "allowlist"`:   {"task.toml": "[agent]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['a.example']"},
		"another for its verifier":     {"task.toml": "[agent]\nnetwork_mode = 'no-network'\n[verifier]\nnetwork_mode = 'public'"},
		"it asks for the network":      {"task.toml": "[verifier]\nnetwork_mode = 'public'"},
		"[[steps]]":                    {"task.toml": "[[steps]]\nname = 'a'", "instruction.md": ""},
		"a TPU":                        {"task.toml": "[environment.tpu]\ntype = 'v4'\ntopology = '2x2'"},
		`os = "windows"`:               {"task.toml": "[environment]\nos = 'windows'"},
		"skills_dir":                   {"task.toml": "[environment]\nskills_dir = '/skills'"},
		"docker-compose":               {"task.toml": "[[verifier.collect]]\ncommand = 'true'\nservice = 'db'"},
		"trajectory.json":              {"trajectory.json": "{}"},
		".harborignore":                {"tests/data/.harborignore": "*"},
		"HEALTHCHECK":                  {"environment/Dockerfile": "FROM debian\nHEALTHCHECK \\\n CMD true"},
		`its solution runs "curl"`:     {"solution/solve.sh": "curl -O $URL"},
		`speaks of "/etc/"`:            {"instruction.md": "Write 42 to `/etc/answer`."},
		"it writes to /etc":            {"environment/Dockerfile": "FROM debian\nCOPY . /", "environment/etc/a": "a"},
		"healthcheck] needs a command": {"task.toml": "[environment.healthcheck]\nretries = 1"},
	} {
		_, err := open(t, task(t, t.TempDir(), changes))
		require.ErrorContains(t, err, want)
		require.True(t, usage.Is(err), want)
	}
}

func TestAStoredRunGoesOnWithTasksThatAreNowRefused(t *testing.T) {
	onlySandbox(t)
	dir := t.TempDir()
	task(t, filepath.Join(dir, "a"), files{"task.toml": "[environment]\nskills_dir = '/skills'"})
	task(t, filepath.Join(dir, "b"), files{"instruction.md": "Serve it on localhost.", "task.toml": "[agent]\nnetwork_mode = 'public'\n[verifier]\nnetwork_mode = 'no-network'"})
	rewards, err := reward.New(nil, reward.Options{})
	require.NoError(t, err)
	var log strings.Builder
	d, err := harbor.Open(t.Context(), dir, harbor.Options{Rewards: rewards, Log: &log, Legacy: true})
	require.NoError(t, err)
	require.Regexp(t, "would be refused: .*skills_dir.*\n.*would be refused: .*network_mode", log.String())
	examples, err := d.Examples(t.Context(), "train")
	require.NoError(t, err)
	tasks := []rollout.Task{{Example: examples[0], Seeds: []uint64{0}}, {Example: examples[1], Seeds: []uint64{0}}}
	groups, err := rollout.Collect(t.Context(), d, agent("echo 42 >answer"), nil, rollout.Sampling{MaxNewTokens: 100}, tasks)
	require.NoError(t, err)
	require.Equal(t, []float64{1}, totals(t, groups[0]))
	require.Equal(t, []float64{1}, totals(t, groups[1]))
}
