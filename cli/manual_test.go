package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

var (
	shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")
	tomlBlock  = regexp.MustCompile("(?s)```toml\n(.*?)```")
	// callsHone matches a line of shell that runs hone, and captures its arguments.
	callsHone = regexp.MustCompile(`^(?:\w+=\S+ |.* \| )*(?:[./]*hone|go run \.) ([^#&|>]*)`)
)

func page(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(fixture.Root(), name))
	require.NoError(t, err)
	return string(text)
}

func pages(t *testing.T, pattern string) (names []string) {
	paths, err := filepath.Glob(filepath.Join(fixture.Root(), pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		names = append(names, strings.TrimPrefix(path, fixture.Root()+"/"))
	}
	return names
}

// commandsOf returns the lines of a page's shell blocks that run hone.
func commandsOf(text string) (lines []string) {
	for _, block := range shellBlock.FindAllStringSubmatch(text, -1) {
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
	for _, name := range append(append(pages(t, "*.md"), pages(t, "docs/*.md")...), pages(t, "examples/*/README.md")...) {
		text := page(t, name)
		lines := commandsOf(text)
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

// notRun gives the reason for each command of the manual that needs what this test does not have, by a part of its text.
var notRun = map[string]string{
	"hone serve":          "the test starts the server itself, on a free port",
	"--slurm":             "the Slurm tests run these on a cluster",
	"--verify":            "needs a server that returns a prompt's log-probabilities",
	"--into":              "needs a vector store",
	"--from langsmith":    "needs the hosted service",
	"go run . demo":       "is run as hone demo",
	"hone data questions": "TestTheQuestionsPageLeadsToARunAndAnEval has a writer for it",
	"hone data classify":  "as hone data questions",
	"hone eval docs":      "as hone data questions",
}

// small is added to the README's config. The second reward lets a tiny model's rollouts differ.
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

// A reader follows a page in the README's project. The published models are tiny ones in the cache.
func newReader(t *testing.T, cache string) honetest.User {
	u := newUser(t)
	self, err := os.Executable()
	require.NoError(t, err)
	u.Env = []string{"HF_HUB_CACHE=" + cache, "HONE_TEST_BINARY=" + self, "PATH=" + u.Dir + ":" + os.Getenv("PATH")}
	require.NoError(t, os.WriteFile(filepath.Join(u.Dir, "hone"), []byte(wrapper), 0o700))

	config := tomlBlock.FindStringSubmatch(page(t, "README.md"))[1] + small
	var rows, chats string
	for i := range 12 {
		rows += fmt.Sprintf(`{"prompt": "What is %d times 7?", "answer": %d, "level": %d, "team": "a"}`+"\n", i, 7*i, i%2)
		chats += fmt.Sprintf(honetest.RowFormats["sft"], i)
	}
	require.NoError(t, os.Mkdir(filepath.Join(u.Dir, "handbook"), 0o700))
	for name, text := range map[string]string{
		"config.toml": config, "task.toml": config, "edited.toml": config, "train.jsonl": rows, "eval.jsonl": rows, "dev.jsonl": rows,
		"chats.jsonl": chats, "handbook/warranty.md": "# Warranty\n\nThe warranty lasts two years.\n",
		"export.jsonl": page(t, "internal/datagen/traces/testdata/langfuse.jsonl"),
	} {
		u.Write(name, text)
	}
	return u
}

// shell runs a line of shell with the user's environment.
func shell(u honetest.User, line string) (code int, output string) {
	cmd := u.Command()
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", line}
	out, _ := cmd.CombinedOutput() // the exit code says it all
	return cmd.ProcessState.ExitCode(), string(out)
}

func TestTheCommandsOfTheManualRun(t *testing.T) {
	fixture.Slow(t)
	cache := tinyModelsAs(t, "Qwen/Qwen3.5-4B", "Qwen/Qwen3.5-0.8B", "Qwen/Qwen3-8B", "HuggingFaceTB/SmolLM2-135M-Instruct")
	for _, name := range append(pages(t, "README.md"), pages(t, "docs/*.md")...) {
		var lines []string
	commands:
		for _, line := range commandsOf(page(t, name)) {
			for part := range notRun {
				if strings.Contains(line, part) {
					continue commands
				}
			}
			lines = append(lines, line)
		}
		if lines == nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newReader(t, cache)
			standIns := prepareFor(&u, name, strings.Join(lines, "\n"))
			for _, line := range lines {
				want := 0
				if strings.Contains(line, "--fail-under") { // a tiny model does
					want = 1
				}
				code, output := shell(u, standIns.Replace(line))
				assert.Equal(t, want, code, "%s\n%s", line, output)
			}
		})
	}
}

// prepareFor makes what a page's commands take for granted, and returns what stands in for the addresses, ids and sizes in them.
func prepareFor(u *honetest.User, name, commands string) *strings.Replacer {
	standIns := []string{
		"/media/usb", u.Dir, "/mnt/backups", u.Dir, "cuda:0,cuda:1", "cpu,cpu", "examples/demo/config.toml", "task.toml", "my-sft", "math", "tickets", "math",
		"--shape SmolLM2-135M", "--model " + honetest.TinyModel, "--min-reward 1", "--min-reward 0", "--margin 0.5", "--margin 0",
	}
	if !strings.Contains(commands, "hone train") {
		u.Hone(0, "train", "config.toml")
	}
	if name == "docs/server.md" || strings.Contains(commands, "base_url") {
		server := u.Serve("127.0.0.1:0")
		standIns = append(standIns, "http://127.0.0.1:8080/v1", server.URL+"/v1 --set eval.model.llama.api_key_env=HONE_TOKEN",
			"model=SmolLM2-135M-Instruct", "model="+honetest.TinyModel)
		if name == "docs/server.md" {
			u.Env = append(u.Env, "HONE_SERVER="+server.URL)
		}
	}
	if id := regexp.MustCompile(`eval-\w{8}`).FindString(commands); id != "" {
		stored := honetest.Ask[evalJSON](*u, 0, "eval", "math", "--train-rows", "4")
		standIns = append(standIns, id, stored.ID, "--model gpt", "--model base --min-reward 0")
	}
	return strings.NewReplacer(standIns...)
}
