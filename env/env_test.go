package env_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/env"
)

var row = map[string]any{"prompt": "Say hello.", "answer": "hello"}

func rows(context.Context, string) ([]any, error) { return []any{row}, nil }

func hello([]env.Message) env.Message { return env.Message{Content: "hello"} }

func try(t *testing.T, e env.Environment, tables string, reply func([]env.Message) env.Message) (env.Result, error) {
	env.Use(e)
	t.Cleanup(func() { env.Use(env.Environment{}) })
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rows.jsonl"), []byte(`{"prompt": "Hi.", "answer": "hi"}`), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.toml"), []byte("method = 'grpo'\nmodel = 'a/b'\n"+tables), 0o600))
	return env.Try(t.Context(), filepath.Join(dir, "config.toml"), row, reply)
}

func TestEachPartWorksAlone(t *testing.T) {
	const data, match = "[data]\ntrain = 'rows.jsonl'\n", "[[reward]]\nkind = 'match'\n"
	for name, c := range map[string]struct {
		env    env.Environment
		tables string
		want   float64
	}{
		"rows": {env.Environment{Rows: rows}, match, 1},
		"reward": {env.Environment{Rewards: map[string]env.Reward{"letters": func(_ context.Context, e env.Episode) (float64, error) {
			return float64(len(e.Example.Answer) + len(e.Messages[1].Content)), nil
		}}}, data, 10},
		"play": {env.Environment{Play: func(ctx context.Context, s *env.Session) error {
			answer, err := s.Ask(ctx)
			s.Give("letters", float64(len(answer.Content)))
			return err
		}}, data, 5},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := try(t, c.env, c.tables, hello)
			require.NoError(t, err)
			require.Equal(t, "finished", result.Reason)
			require.Equal(t, c.want, result.Reward)
		})
	}
}

func TestThinkingIsApartFromTheAnswer(t *testing.T) {
	var answer, scored env.Message
	result, err := try(t, env.Environment{
		Rows: rows,
		Play: func(ctx context.Context, s *env.Session) (err error) {
			if _, err := s.Ask(ctx); err != nil {
				return err
			}
			s.Tell("Again.")
			answer, err = s.Ask(ctx)
			return err
		},
		Rewards: map[string]env.Reward{"seen": func(_ context.Context, e env.Episode) (float64, error) {
			scored = e.Messages[3]
			return 0, nil
		}},
	}, "", func([]env.Message) env.Message { return env.Message{Content: "<think>\nhi?\n</think>\n\nhello"} })
	require.NoError(t, err)
	for _, m := range []env.Message{answer, scored, result.Messages[1]} {
		require.Equal(t, env.Message{Role: "assistant", Content: "hello", Reasoning: "hi?"}, m)
	}
}

func TestALimitKeepsItsReasonWhereTheProgramIgnoresIt(t *testing.T) {
	play := func(ctx context.Context, s *env.Session) error {
		s.Give("played", 1)
		for range 2 {
			if _, err := s.Ask(ctx); !errors.Is(err, env.ErrLimit) {
				return errors.New("the limit was not reported")
			}
		}
		return nil
	}
	call := env.ToolCall{Function: env.Function{Name: "calculator", Arguments: []byte(`{"expression": "1"}`)}}
	result, err := try(t, env.Environment{Rows: rows, Play: play}, "[env]\nmax_tool_calls = 1\n[[tool]]\nkind = 'calculator'\n",
		func([]env.Message) env.Message { return env.Message{ToolCalls: []env.ToolCall{call, call}} })
	require.NoError(t, err)
	require.Equal(t, "tool_budget_exceeded", result.Reason)
	require.Len(t, result.Messages, 2)
	require.Equal(t, 1.0, result.Reward)
}

func TestAskReturnsTheModelsTurnWhereACallIsTheAnswer(t *testing.T) {
	row["tools"] = []any{map[string]any{"type": "function", "function": map[string]any{"name": "submit"}}}
	defer delete(row, "tools")
	calls := []env.ToolCall{
		{Function: env.Function{Name: "calculator", Arguments: []byte(`{"expression": "1"}`)}},
		{Function: env.Function{Name: "submit", Arguments: []byte(`{}`)}},
	}
	var answer env.Message
	result, err := try(t, env.Environment{Rows: rows, Play: func(ctx context.Context, s *env.Session) (err error) {
		s.Give("played", 1)
		answer, err = s.Ask(ctx)
		return err
	}}, "[[tool]]\nkind = 'calculator'\n", func([]env.Message) env.Message { return env.Message{ToolCalls: calls} })
	require.NoError(t, err)
	require.Equal(t, "finished", result.Reason)
	require.Equal(t, "assistant", answer.Role)
	require.Len(t, answer.ToolCalls, 2)
}

func TestAnOutageIsNotAZero(t *testing.T) {
	down := errors.New("down")
	result, err := try(t, env.Environment{Rows: rows, Play: func(context.Context, *env.Session) error {
		return env.Failure("game_error", down)
	}}, "", hello)
	require.ErrorIs(t, err, down)
	require.Equal(t, "game_error", result.Reason)
	require.Nil(t, result.Rewards)
}

func TestABadRowIsNamed(t *testing.T) {
	_, err := try(t, env.Environment{Rows: func(context.Context, string) ([]any, error) {
		return []any{row, map[string]any{"question": "?"}}, nil
	}}, "", hello)
	require.ErrorContains(t, err, "row 2 of the environment's train rows")
	require.ErrorContains(t, err, "prompt")
}
