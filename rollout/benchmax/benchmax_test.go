package benchmax

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/failure"
	"hone/internal/testkit/fixture"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
)

// These tests run the real benchmax package against a scripted model.

func open(t *testing.T, environment string, o Options) (*Driver, []data.Example) {
	var err error
	o.Python = fixture.Benchmax(t)
	o.Rewards, err = reward.New(nil, reward.Options{})
	require.NoError(t, err)
	d, err := Open(t.Context(), environment, o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	examples, err := d.Examples(t.Context(), "train")
	require.NoError(t, err)
	return d, examples
}

type turn = func(context.Context) (rollout.Reply, error)

func say(text string) turn {
	return func(context.Context) (rollout.Reply, error) {
		return rollout.Reply{Message: chat.Message{Content: text}}, nil
	}
}

func cut(text string) turn {
	return func(context.Context) (rollout.Reply, error) {
		return rollout.Reply{Message: chat.Message{Content: text}, Reason: rollout.OutputExceeded}, nil
	}
}

func call(tool, parameter string, values ...string) turn {
	var m chat.Message
	for _, value := range values {
		m.ToolCalls = append(m.ToolCalls, chat.ToolCall{Function: chat.Function{Name: tool, Arguments: fmt.Appendf(nil, "{%q: %q}", parameter, value)}})
	}
	return func(context.Context) (rollout.Reply, error) { return rollout.Reply{Message: m}, nil }
}

func run(code ...string) turn { return call("run", "code", code...) }

func fail(err error) turn {
	return func(context.Context) (rollout.Reply, error) { return rollout.Reply{}, err }
}

// play runs a group whose siblings each take their turns.
func play(t *testing.T, d *Driver, e data.Example, siblings ...[]turn) ([]rollout.Rollout, error) {
	task := rollout.Task{Example: e, Split: "train"}
	for i := range siblings {
		task.Seeds = append(task.Seeds, uint64(i))
	}
	model := rollout.Scripted(func(ctx context.Context, s rollout.Sampling, c chat.Conversation) (rollout.Reply, error) {
		taken := 0
		for _, m := range c.Messages {
			if m.Role == "assistant" {
				taken++
			}
		}
		return siblings[s.Seed][taken](ctx)
	})
	groups, err := rollout.Collect(t.Context(), d, model, nil, rollout.Sampling{MaxNewTokens: 99}, []rollout.Task{task})
	return groups[0], err
}

func script(code string) data.Example {
	row, _ := json.Marshal(map[string]string{"script": code})
	return data.Example{ID: "script", Row: row}
}

func TestTheContract(t *testing.T) {
	t.Setenv("HONE_TEST_KEY", "sk-secret")
	d, examples := open(t, "puppet.py:Puppet", Options{
		Dir: "testdata", Credentials: map[string]string{"judge_env": "HONE_TEST_KEY"},
		Args: table(t, `{"api_key_env": "HONE_TEST_KEY", "judge_auth_env": "HONE_TEST_KEY",
			"diagnostics": [{"severity": "warning", "code": "c", "message": "mind this"}]}`),
	})
	hello := []turn{say("Hi."), say("Bye.")}

	t.Run("datasets", func(t *testing.T) {
		require.Len(t, examples, 2)
		assert.Equal(t, data.Example{ID: "plain", Messages: []chat.Message{{Role: "user", Content: "Hello."}}, Answer: "42", HasAnswer: true, Row: examples[0].Row}, examples[0])
		eval, err := d.Examples(t.Context(), "eval")
		require.NoError(t, err)
		assert.Empty(t, eval)
		assert.Regexp(t, "^mind this\nthe environment has no eval split.*eval.jsonl", strings.Join(d.Warnings(), "\n"))

		got, err := play(t, d, examples[1], []turn{say(`{"parts": len(row["path"].parts)}`)})
		require.NoError(t, err)
		assert.Equal(t, 2.0, got[0].Score.Total, "a payload keeps its types")
	})

	t.Run("reasons and components are as given", func(t *testing.T) {
		cases := []struct {
			turns           []turn
			reason, failure string
			components      map[string]float64
		}{
			{[]turn{run("6 * 7"), say(`{"a": 1, "b": -0.5}`)}, "finished", "", map[string]float64{"a": 1, "b": -0.5}},
			{[]turn{cut(`{"a": 3}`)}, "output_exceeded", "", map[string]float64{"a": 3}},
			{[]turn{run(`{"a": 4}`), fail(rollout.ErrContextExceeded)}, "context_exceeded", "", map[string]float64{"a": 4}},
			{[]turn{run("1", "2", "3")}, "tool_budget_exceeded", "", map[string]float64{}},
			{[]turn{run("'1/0'"), fail(rollout.ErrContextExceeded)}, "context_exceeded", "ZeroDivisionError", nil},
			{[]turn{run("1/0")}, "tool_error", "ZeroDivisionError", nil},
			{[]turn{say("1/0")}, "reward_error", "ZeroDivisionError", nil},
			{[]turn{say(`throw(envs.RolloutFailure("moon_phase", "wrong sk-secret"))`)}, "moon_phase", "wrong $HONE_TEST_KEY", nil},
			{[]turn{say(`throw(envs.RolloutFailure("judge_error", "HTTP 401"), RefusedError())`)}, "judge_error", "HTTP 401", nil},
			{[]turn{fail(failure.New("model_error", errors.New("HTTP 503")))}, "model_error", "HTTP 503", nil},
		}
		var siblings [][]turn
		for _, c := range cases {
			siblings = append(siblings, c.turns)
		}
		got, err := play(t, d, examples[0], siblings...)
		require.NoError(t, err)
		for i, c := range cases {
			assert.Equal(t, c.reason, got[i].Reason)
			assert.Equal(t, c.reason == "judge_error", failure.IsRejected(got[i].Err))
			if c.failure != "" {
				assert.ErrorContains(t, got[i].Err, c.failure)
				assert.Nil(t, got[i].Score)
			} else if assert.NoError(t, got[i].Err) {
				assert.Equal(t, c.components, got[i].Score.Components)
			}
		}
		assert.Equal(t, 0.5, got[0].Score.Total)
		assert.Equal(t, chat.Message{Role: "tool", Content: "42", ToolCallID: "call_1"}, got[0].Messages[2])
		assert.Len(t, got[2].Messages, 3, "the last tool result is kept")
	})

	t.Run("a judge is named where it was asked", func(t *testing.T) {
		judge := httptest.NewServer(http.StripPrefix("/up", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			send(w, http.StatusOK, completion("wise", rollout.Reply{Message: chat.Message{Content: `{"score": 0}`}}))
		})))
		defer judge.Close()
		ask := func(path string) string { return fmt.Sprintf("judged(%q)", judge.URL+path) }
		got, err := play(t, d, examples[0], []turn{say(`{"bonus": 1}`)}, []turn{say(ask("/up"))}, []turn{say(ask("/down"))}, []turn{cut(ask("/down"))})
		require.NoError(t, err)
		require.NoError(t, errors.Join(got[0].Err, got[1].Err))
		assert.Empty(t, got[0].Played.Services)
		assert.Equal(t, []string{"model wise"}, got[1].Played.Services)
		assert.Equal(t, []string{"model wise", "model wise"}, []string{failure.Service(got[2].Err), failure.Service(got[3].Err)})
	})

	t.Run("the environment gets replies alone, and the session keeps the thinking", func(t *testing.T) {
		const thought = "<think>\n1/0\n</think>\n\n"
		calling := func(ctx context.Context) (rollout.Reply, error) {
			reply, err := run("6 * 7")(ctx)
			reply.Message.Content = thought
			return reply, err
		}
		got, err := play(t, d, examples[0], []turn{calling, say(thought + `{"a": 1}`)}, []turn{cut("<think>\n" + `{"a": 1}`)})
		require.NoError(t, err)
		require.NoError(t, errors.Join(got[0].Err, got[1].Err))
		assert.Equal(t, []float64{1, 0}, []float64{got[0].Score.Total, got[1].Score.Total})
		assert.Equal(t, []string{thought, thought + `{"a": 1}`}, []string{got[0].Messages[1].Content, got[0].Messages[3].Content})

		got, err = play(t, d, script("streamed()"), []turn{say(thought + "Hi.")})
		require.NoError(t, err)
		assert.EqualValues(t, len("Hi."), got[0].Score.Total)
	})

	t.Run("a loop of its own that calls every rollout finished", func(t *testing.T) {
		for want, turns := range map[string][]turn{
			"finished": hello, "output_exceeded": {cut("<think>\nHm"), say("Bye.")}, "context_exceeded": {say("Hi."), fail(rollout.ErrContextExceeded)},
		} {
			got, err := play(t, d, script("twice()"), turns)
			require.NoError(t, err)
			assert.Equal(t, want, got[0].Reason)
		}
	})

	t.Run("a replay calls the environment only if it lost a rollout, and then under new ids", func(t *testing.T) {
		task := rollout.Task{Example: script(`vars(envs).setdefault("ids", set()).add(request.rollout_id) or len(envs.ids)`), Seeds: []uint64{0}}
		ids := func(task rollout.Task) ([]rollout.Rollout, float64) {
			groups, err := rollout.Collect(t.Context(), d, rollout.Scripted(nil), nil, rollout.Sampling{}, []rollout.Task{task})
			require.NoError(t, err)
			return groups[0], groups[0][0].Score.Total
		}
		first, _ := ids(task)
		_, kept := ids(task.Again(first))
		_, lost := ids(task.Again([]rollout.Rollout{{}}))
		assert.Equal(t, []float64{1, 2}, []float64{kept, lost})
	})

	t.Run("group rewards see only the scored", func(t *testing.T) {
		ranked := []turn{say(`{"ranked": 1}`)}
		got, err := play(t, d, examples[0], ranked, []turn{run("1/0")}, ranked)
		require.NoError(t, err)
		assert.Equal(t, map[string]float64{"ranked": 1, "of": 2}, got[2].Score.Components)
	})

	t.Run("a malformed reward fails the run", func(t *testing.T) {
		_, err := play(t, d, examples[0], []turn{say(`{"a": float("nan")}`)})
		assert.ErrorIs(t, err, rollout.ErrContract)
		assert.ErrorContains(t, err, "'a' must be finite")
	})

	t.Run("credentials", func(t *testing.T) {
		for code, want := range map[string]string{
			"env.api_key": "sk-secret", "header(env.judge_auth)": "Bearer sk-secret", `header(envs.InjectedAuth("judge"))`: "Bearer sk-secret",
		} {
			got, err := play(t, d, examples[0], []turn{run(code), say(`{"a": 1}`)})
			require.NoError(t, err)
			assert.Equal(t, want, got[0].Messages[2].Content)
		}
	})

	t.Run("each broken rule is an error, though the harness hides it", func(t *testing.T) {
		scripts := map[string]string{
			`twice(tools=[TOOL])`: "changed the tools",
			`twice(lambda reply: [HELLO, reply | {"content": "x"}, HELLO])`: "rewrote message 2",
			`twice(lambda reply: [HELLO])`:                                  "send the whole history",
			`ask([{"role": "user", "content": [{"type": "image_url"}]}])`:   "only text",
		}
		for setting, want := range broken {
			scripts[fmt.Sprintf("ask(**__import__('json').loads(%q))", setting)] = want
		}
		for code, want := range scripts {
			_, err := play(t, d, script(code), hello)
			assert.ErrorIs(t, err, rollout.ErrContract, code)
			assert.ErrorContains(t, err, want)
		}
		_, err := play(t, d, script("together()"), []turn{func(ctx context.Context) (rollout.Reply, error) {
			<-ctx.Done()
			return rollout.Reply{}, ctx.Err()
		}})
		assert.ErrorIs(t, err, rollout.ErrContract)
		assert.ErrorContains(t, err, "two replies at once")
	})

	t.Run("a harness is held to the trainer's limits", func(t *testing.T) {
		defer func() { d.options.Limits = rollout.Limits{} }()
		for want, limits := range map[string]rollout.Limits{"env.max_turns = 1": {MaxTurns: 1}, "env.max_tool_calls = 1": {MaxToolCalls: 1}} {
			d.options.Limits = limits
			_, err := play(t, d, examples[0], []turn{run("1", "2"), say("")})
			assert.ErrorIs(t, err, rollout.ErrContract)
			assert.ErrorContains(t, err, want)
		}
	})

	t.Run("what is allowed", func(t *testing.T) {
		for _, c := range []struct {
			code          string
			turns, result int
		}{
			{fmt.Sprintf("twice(**__import__('json').loads(%q))", harmless), 2, 0},
			{"ask(max_tokens=5)", 1, 0},
			{"streamed()", 1, len("Hi.")},
			{"stale()", 0, 1},
		} {
			got, err := play(t, d, script(c.code), hello)
			require.NoError(t, err, c.code)
			assert.Equal(t, c.turns, got[0].Turns, c.code)
			assert.Equal(t, float64(c.result), got[0].Score.Total, c.code)
		}
		assert.Contains(t, strings.Join(d.Warnings(), "\n"), "max_tokens is set")
	})
}

func TestAnEnvironmentsOwnErrorsBlockIt(t *testing.T) {
	t.Parallel()
	_, err := Open(t.Context(), "puppet.py:Puppet", Options{Dir: "testdata", Python: fixture.Benchmax(t), Args: table(t,
		`{"max_turns": null, "diagnostics": [{"severity": "error", "code": "c", "message": "is the trainer's", "location": "agent.top_p"}]}`)})
	assert.ErrorIs(t, err, rollout.ErrContract)
	assert.ErrorContains(t, err, "agent.top_p: is the trainer's; it has no max_turns")
}

func TestOnlyTheEnvironmentsOwnTimeCounts(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	d, examples := open(t, "puppet.py:Puppet", Options{Dir: "testdata", Timeout: timeout})
	slow := func(ctx context.Context) (rollout.Reply, error) {
		time.Sleep(timeout + grace + time.Second/2)
		return say(`{"a": 1}`)(ctx)
	}
	got, err := play(t, d, examples[0], []turn{slow}, []turn{run("asyncio.sleep(600)")})
	require.NoError(t, err)
	assert.Equal(t, "finished", got[0].Reason)
	assert.Equal(t, "harness_timeout", got[1].Reason, "a stuck rollout does not hold its sibling")
}

func TestInTheExampleAShortWrongAnswerNeverBeatsARightOne(t *testing.T) {
	t.Parallel()
	d, examples := open(t, "stock.py:Stock", Options{Dir: filepath.Join(fixture.Root(), "examples", "benchmax")})
	e := examples[0]
	var row struct{ Items []string }
	require.NoError(t, json.Unmarshal(e.Row, &row))
	look := call("count", "item", row.Items...)
	got, err := play(t, d, e,
		[]turn{look, say(e.Answer)}, []turn{say(strings.Repeat("Well. ", 99) + e.Answer)},
		[]turn{look, say("1")}, []turn{say("")}, []turn{call("count", "tool_name", "x"), say(e.Answer + " or 1")})
	require.NoError(t, err)
	for i, want := range []float64{1.298, 1, 0.2, 0, 0} {
		require.NoError(t, got[i].Err)
		assert.InDelta(t, want, got[i].Score.Total, 1e-9, i)
	}
}
