package cli

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

var (
	// A block that opens with "```sh skip" needs a GPU, a cluster or another server, and is not run.
	shellBlock    = regexp.MustCompile("(?s)```sh\n(.*?)```")
	anyShellBlock = regexp.MustCompile("(?s)```sh(?: skip)?\n(.*?)```")
	configBlock   = regexp.MustCompile("(?s)```toml file=config.toml\n(.*?)```")
	// callsHone matches a line of shell that runs hone, and captures its arguments.
	callsHone = regexp.MustCompile(`^(?:\w+=\S+ |.* \| )*(?:[./]*hone|go run \.) ([^#&|>]*)`)
)

func page(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(fixture.Root(), name))
	require.NoError(t, err)
	return string(text)
}

func pages(t *testing.T, patterns ...string) (names []string) {
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(fixture.Root(), pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			names = append(names, strings.TrimPrefix(path, fixture.Root()+"/"))
		}
	}
	return names
}

// commandsOf returns the lines of a page's blocks that run hone.
func commandsOf(blocks *regexp.Regexp, text string) (lines []string) {
	for _, block := range blocks.FindAllStringSubmatch(text, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", "")) {
			if line = strings.TrimSpace(line); callsHone.MatchString(line) {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

// This reaches the commands in running text too, and those that cannot be run here.
func TestTheManualNamesOnlyCommandsAndFlagsThatExist(t *testing.T) {
	for _, name := range pages(t, "*.md", "docs/*.md", "examples/*/README.md") {
		text := page(t, name)
		lines := commandsOf(anyShellBlock, text)
		for _, span := range regexp.MustCompile("`((?:\\./)?hone [a-z][^`]*)`").FindAllStringSubmatch(text, -1) {
			lines = append(lines, span[1])
		}
		for _, line := range lines {
			args := callsHone.FindStringSubmatch(line)[1]
			root := new(app).rootCommand()
			command, _, err := root.Find(strings.Fields(args))
			if !assert.True(t, err == nil && command.HasParent(), "%s: %s", name, line) {
				continue
			}
			for _, flag := range regexp.MustCompile(`--([a-z][a-z0-9-]*)`).FindAllStringSubmatch(args, -1) {
				assert.True(t, flag[1] == "help" || command.Flag(flag[1]) != nil, "%s: %s has no %s", name, command.CommandPath(), flag[0])
			}
		}
	}
}

// notRun gives the reason for each command that is left out of a block that is run, by a part of its text.
var notRun = map[string]string{
	"hone serve":          "the test starts the server itself, on a free port",
	"--from langsmith":    "needs the hosted service",
	"hone data questions": "TestTheQuestionsPageLeadsToARunAndAnEval has a writer for it",
}

// small is added to the manual's config. The second reward lets a tiny model's rollouts differ.
const small = `[[reward]]
name = "short"
kind = "length"
max_chars = 4
[train]
max_steps = 20
save_interval = 10
global_batch_size = 2
group_size = 2
max_new_tokens = 4
[eval]
samples = 2
max_rows = 4
`

// wrapper is the hone on the reader's PATH.
const wrapper = `#!/bin/sh
case $1 in
demo) set -- "$@" --set train.max_steps=1 --set eval.max_rows=2 ;;
generate | chat) set -- "$@" --max-new-tokens 4 ;;
esac
exec "$HONE_TEST_BINARY" "$@"
`

// A reader has hone on the PATH. The published models are tiny ones in the cache.
func newReader(t *testing.T) honetest.User {
	u := honetest.Self(t)
	cache := tinyModelsAs(t, "Qwen/Qwen3.5-4B", "Qwen/Qwen3-8B", "HuggingFaceTB/SmolLM2-135M-Instruct")
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "hone"), []byte(wrapper), 0o700))
	return u.With("HF_HUB_CACHE="+cache, "HONE_TEST_BINARY="+u.Program, "PATH="+bin+":"+os.Getenv("PATH"))
}

// shell runs a script with the user's environment, and requires that each of its commands succeeds.
func shell(u honetest.User, script string) string {
	cmd := u.Command()
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-ec", script}
	out, err := cmd.CombinedOutput()
	require.NoError(u, err, "%s\n%s", script, out)
	return string(out)
}

// The tutorial runs as one script, in a home where the repository stands in for the unpacked archive.
func TestTheTutorialLeadsToAServedAdapter(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		fixture.SkipForTool(t, err)
	}
	u, home := newReader(t), t.TempDir()
	require.NoError(t, os.Symlink(fixture.Root(), filepath.Join(home, "hone")))
	text := configBlock.ReplaceAllString(page(t, "docs/tutorial.md"), "```sh\ncat >config.toml <<'END'\n${1}END\n```")
	var script string
	for _, block := range shellBlock.FindAllStringSubmatch(text, -1) {
		script += block[1]
	}
	server := u.Serve("127.0.0.1:0") // in place of the reader's, whose port may be taken
	script = regexp.MustCompile(`(?m)^(export HONE_TOKEN=|hone serve).*$`).ReplaceAllString(script, "")
	script = strings.NewReplacer("http://127.0.0.1:8700", server.URL, `"temperature": 0,`, `"temperature": 0, "max_tokens": 4,`).Replace(script)

	output := shell(u.With("HOME="+home, "no_proxy=127.0.0.1"), script)
	assert.Contains(t, output, `"system_fingerprint":"step-45"`, "the server answers with the last step")
	for _, name := range []string{"report.html", "adapter/adapter_model.safetensors", "my-task/config.toml"} {
		assert.FileExists(t, filepath.Join(u.Dir, "tickets", name))
	}
}

func TestTheCommandsOfTheManualRun(t *testing.T) {
	fixture.Slow(t)
	for _, name := range pages(t, "README.md", "docs/*.md") {
		lines := slices.DeleteFunc(commandsOf(shellBlock, page(t, name)), func(line string) bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(notRun)), func(part string) bool { return strings.Contains(line, part) })
		})
		if len(lines) == 0 || name == "docs/tutorial.md" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newReader(t)
			writeMathProject(u)
			if script := strings.Join(lines, "\n"); strings.Contains(script, " math") && !strings.Contains(script, "hone train") {
				u.Hone(0, "train", "config.toml")
			}
			if name == "docs/server.md" {
				u = u.With("HONE_SERVER=" + u.Serve("127.0.0.1:0").URL)
			}
			standIns := strings.NewReplacer("go run .", "hone", "/media/usb", u.Dir, "/mnt/backups", u.Dir,
				"--min-reward 1", "--min-reward 0", "--margin 0.5", "--margin 0")
			for _, line := range lines {
				shell(u, standIns.Replace(line))
			}
		})
	}
}

// writeMathProject writes the config of docs/training.md, and the other files that the pages take for granted.
func writeMathProject(u honetest.User) {
	config := configBlock.FindStringSubmatch(page(u.T, "docs/training.md"))[1] + small
	var rows, chats string
	for i := range 12 {
		rows += fmt.Sprintf(`{"prompt": "What is %d times 7?", "answer": %d, "level": %d}`+"\n", i, 7*i, i%2)
		chats += fmt.Sprintf(honetest.RowFormats["sft"], i)
	}
	honetest.WriteFiles(u, u.Dir, map[string]string{
		"config.toml": config, "edited.toml": config, "train.jsonl": rows, "eval.jsonl": rows, "chats.jsonl": chats,
		"handbook/warranty.md": "# Warranty\n\nThe warranty lasts two years.\n",
		"export.jsonl":         page(u.T, "internal/datagen/traces/testdata/langfuse.jsonl"),
	})
}
