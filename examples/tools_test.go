package examples_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
	"hone/internal/data"
	"hone/internal/runs"
	"hone/internal/task"
	"hone/internal/testkit/sandboxtest"
	"hone/model/chat"
	"hone/rollout"
)

// requireRightBeatsShort plays every example of a config three ways: a right call and a wordy report of its result,
// a short wrong answer, and no answer. Only the first may earn anything.
func requireRightBeatsShort(t *testing.T, c config.Config, tool, parameter string, argument func(row map[string]any) string) {
	env, err := task.OpenEnvironment(t.Context(), c, task.Options{})
	require.NoError(t, err)
	defer func() { require.NoError(t, env.Close()) }()
	require.NotEmpty(t, env.Train)
	require.NotEmpty(t, env.Eval)
	for _, example := range slices.Concat(env.Train, env.Eval) {
		group := playThreeWays(t, env, example, tool, parameter, argument)
		for _, r := range group {
			require.NoError(t, r.Err)
		}
		require.GreaterOrEqual(t, group[0].Score.Total, 1.0, "%v", group[0].Messages)
		require.Zero(t, group[1].Score.Total)
		require.Zero(t, group[2].Score.Total)
	}
}

func playThreeWays(t *testing.T, env *task.Environment, example data.Example, tool, parameter string, argument func(map[string]any) string) []rollout.Rollout {
	var row map[string]any
	require.NoError(t, json.Unmarshal(example.Row, &row))
	arguments, err := json.Marshal(map[string]string{parameter: argument(row)})
	require.NoError(t, err)
	model := rollout.Scripted(func(_ context.Context, s rollout.Sampling, c chat.Conversation) (rollout.Reply, error) {
		reply, last := chat.Message{Role: "assistant"}, c.Messages[len(c.Messages)-1]
		switch {
		case s.Seed == 0 && last.Role == "tool":
			reply.Content = strings.Repeat("Well, ", 100) + last.Content
		case s.Seed == 0:
			reply.ToolCalls = []chat.ToolCall{{ID: "call_1", Function: chat.Function{Name: tool, Arguments: arguments}}}
		case s.Seed == 1:
			reply.Content = "7"
		}
		return rollout.Reply{Message: reply}, nil
	})
	groups, err := rollout.Collect(t.Context(), env.Driver, model, nil, env.Sampling(1), []rollout.Task{{Example: example, Seeds: []uint64{0, 1, 2}}})
	require.NoError(t, err)
	return groups[0]
}

func loadToolExample(t *testing.T, name string) config.Config {
	c, err := runs.LoadConfig(filepath.Join(name, "config.toml"), nil)
	require.NoError(t, err)
	return c
}

func TestHTTPExample(t *testing.T) {
	server := exec.CommandContext(t.Context(), "python3", "http/shop.py", "0")
	stdout, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	address, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)

	c := loadToolExample(t, "http")
	for _, url := range []*string{&c.Tools[0].URL, &c.Rewards[0].URL} {
		*url = strings.TrimSpace(address) + "/" + filepath.Base(*url)
	}
	requireRightBeatsShort(t, c, "stock", "item", func(row map[string]any) string { return fmt.Sprint(row["item"]) })
}

func TestMCPExample(t *testing.T) {
	requireRightBeatsShort(t, loadToolExample(t, "mcp"), "find_book", "title", func(row map[string]any) string { return fmt.Sprint(row["title"]) })
}

func TestHarborExample(t *testing.T) {
	sandboxtest.Need(t)
	requireRightBeatsShort(t, loadToolExample(t, "harbor"), "shell", "command", func(row map[string]any) string {
		solution, err := os.ReadFile(fmt.Sprintf("harbor/tasks/%s/solution/solve.sh", row["task"]))
		require.NoError(t, err)
		return string(solution)
	})
}
