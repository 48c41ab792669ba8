package main

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/cli"
	"hone/env"
	"hone/internal/runs"
	"hone/internal/testkit/fixture"
)

func TestTheGamePaysForFindingTheNumberSoon(t *testing.T) {
	env.Use(game)
	// The player asks for the parity, then counts up.
	countFrom := func(first int) env.Result {
		result, err := env.Try(t.Context(), "config.toml", map[string]any{"prompt": "Guess.", "answer": 5}, func(messages []env.Message) env.Message {
			if len(messages) == 1 {
				return env.Message{ToolCalls: []env.ToolCall{{Function: env.Function{Name: "parity", Arguments: json.RawMessage(`{}`)}}}}
			}
			return env.Message{Content: strconv.Itoa(first + (len(messages)-3)/2)}
		})
		require.NoError(t, err)
		return result
	}
	at, below, above := countFrom(5), countFrom(3), countFrom(6)
	require.Equal(t, "odd", at.Messages[2].Content)
	require.Equal(t, 1.5, at.Reward)
	require.Equal(t, "Higher.", below.Messages[4].Content)
	require.Equal(t, 1.25, below.Reward)
	require.Equal(t, "max_turns_exceeded", above.Reason)
	require.Zero(t, above.Reward)
}

func TestTheProgramTrainsAndOnlyItCanResume(t *testing.T) {
	t.Setenv("HONE_HOME", t.TempDir())
	env.Use(game)
	args := []string{"train", "config.toml"}
	for _, set := range []string{
		"model=" + fixture.Path("llama", "model"), "device=cpu", "train.max_steps=1", "train.global_batch_size=1",
		"train.group_size=2", "train.max_new_tokens=4", "eval.max_rows=1",
	} {
		args = append(args, "--set", set)
	}
	require.Zero(t, cli.Main(args))
	run, err := runs.Find("guess")
	require.NoError(t, err)
	scalars, err := run.Scalars("train")
	require.NoError(t, err)
	require.Contains(t, scalars, "train/reward/speed")

	further := []string{"resume", "guess", "--set", "train.max_steps=2"}
	env.Use(env.Environment{})
	require.Equal(t, 2, cli.Main(further))
	env.Use(game)
	require.Zero(t, cli.Main(further))
}
