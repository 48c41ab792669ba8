package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hone/internal/data"
	"hone/internal/failure"
	"hone/model/chat"
	"hone/rollout/reward"
	"hone/rollout/tool"
)

var question = data.Example{Line: 7, Answer: "42", HasAnswer: true, Messages: []chat.Message{{Role: "user", Content: "6 times 7?"}}}

func says(text string) Reply { return Reply{Message: chat.Message{Content: text}, Tokens: 2} }

// calls takes a name and arguments for each call.
func calls(parts ...string) Reply {
	r := Reply{Tokens: 5}
	for i := 0; i < len(parts); i += 2 {
		r.Message.ToolCalls = append(r.Message.ToolCalls, chat.ToolCall{Function: chat.Function{Name: parts[i], Arguments: json.RawMessage(parts[i+1])}})
	}
	return r
}

const product = `{"expression": "6*7"}`

var (
	multiply = calls("calculator", product)
	probe    = calls("probe", `{}`)
)

// scripted gives each sibling its script. One that runs out has no context left.
func scripted(scripts ...[]Reply) Model {
	return Scripted(func(_ context.Context, s Sampling, c chat.Conversation) (Reply, error) {
		turn := strings.Count(roles(c.Messages), "a")
		if turn == len(scripts[s.Seed]) {
			return Reply{}, ErrContextExceeded
		}
		return scripts[s.Seed][turn], nil
	})
}

// roles gives each message's first letter.
func roles(messages []chat.Message) (letters string) {
	for _, m := range messages {
		letters += m.Role[:1]
	}
	return letters
}

func probing(call func(context.Context) (string, error)) Extension {
	return Extension{Tools: []tool.Func{{Name: "probe", Call: func(ctx context.Context, _ data.Example, _ json.RawMessage) (string, error) { return call(ctx) }}}}
}

// newLoop has the calculator, and a reward for the number.
func newLoop(t *testing.T, e Extension, more ...reward.Spec) *Loop {
	tools, err := tool.Open(t.Context(), []tool.Spec{{Kind: "calculator"}}, tool.Options{Go: e.Tools})
	require.NoError(t, err)
	rewards, err := reward.New(append(more, reward.Spec{Kind: "number"}), reward.Options{Funcs: e.Rewards})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(tools.Close(), rewards.Close())) })
	return &Loop{Tools: tools, Rewards: rewards, Limits: Limits{MaxTurns: 3, MaxToolCalls: 3}}
}

func group(ctx context.Context, d Driver, m Model, example data.Example, siblings int) ([]Rollout, error) {
	return judgedGroup(ctx, d, m, nil, example, siblings)
}

func judgedGroup(ctx context.Context, d Driver, m Model, judge reward.LocalJudge, example data.Example, siblings int) ([]Rollout, error) {
	task := Task{Example: example}
	for i := range siblings {
		task.Seeds = append(task.Seeds, uint64(i))
	}
	groups, err := Collect(ctx, d, m, judge, Sampling{MaxNewTokens: 10, MaxContext: 100}, []Task{task})
	return groups[0], err
}

func play(t *testing.T, d Driver, scripts ...[]Reply) []Rollout {
	rollouts, err := group(t.Context(), d, scripted(scripts...), question, len(scripts))
	require.NoError(t, err)
	return rollouts
}

func TestEachLimitHasItsReasonAndIsScored(t *testing.T) {
	cut, twice := multiply, calls("calculator", product, "calculator", product)
	cut.Reason = OutputExceeded
	for name, c := range map[string]struct {
		script        []Reply
		reason, roles string
		reward        float64
	}{
		"no tool":                    {[]Reply{says("42")}, Finished, "ua", 1},
		"a zero is a success":        {[]Reply{multiply, says("41")}, Finished, "uata", 0},
		"an answer at both limits":   {[]Reply{twice, multiply, says("42")}, Finished, "uattata", 1},
		"a call in the last turn":    {[]Reply{multiply, multiply, multiply}, MaxTurnsExceeded, "uatata", 0},
		"a turn beyond the budget":   {[]Reply{twice, twice}, ToolBudgetExceeded, "uatta", 0},
		"a reply that was cut short": {[]Reply{cut}, OutputExceeded, "ua", 0},
		"no room after the result":   {[]Reply{multiply}, ContextExceeded, "uat", 0},
	} {
		r := play(t, newLoop(t, Extension{}), c.script)[0]
		require.Equal(t, c.reason, r.Reason, name)
		require.Equal(t, c.roles, roles(r.Messages), name)
		require.NoError(t, r.Err, name)
		require.Equal(t, c.reward, r.Score.Total, name)
	}
}

func TestResultsAndMistakesGoBackToTheModelInOrder(t *testing.T) {
	loop, first := newLoop(t, Extension{}), calls("abacus", `{}`, "calculator", `{"sum": 1}`)
	first.Malformed, loop.Limits.MaxToolCalls = []string{"unclosed call"}, 0
	r := play(t, loop, []Reply{first, calls("calculator", strconv.Quote(product)), says("42")})[0]
	require.Equal(t, "uatttata", roles(r.Messages))
	require.Contains(t, r.Messages[2].Content, "abacus")
	require.Contains(t, r.Messages[3].Content, "expression")
	require.Contains(t, r.Messages[4].Content, "unclosed call")
	require.Equal(t, chat.Message{Role: "tool", Content: "42", ToolCallID: "call_4"}, r.Messages[6])
	require.Equal(t, "call_4", r.Messages[5].ToolCalls[0].ID)
	require.Equal(t, []int{3, 4, 12}, []int{r.Turns, r.ToolCalls, r.Tokens})
}

func TestACallToARowsOwnToolIsTheAnswer(t *testing.T) {
	example := question
	for _, name := range []string{"refund", "calculator"} {
		example.Tools = append(example.Tools, json.RawMessage(`{"type": "function", "function": {"name": "`+name+`"}}`))
	}
	rollouts, err := group(t.Context(), newLoop(t, Extension{}), scripted([]Reply{multiply, calls("refund", `{}`)}), example, 1)
	require.NoError(t, err)
	require.Equal(t, Finished, rollouts[0].Reason)
	require.Equal(t, "uata", roles(rollouts[0].Messages))
	require.Len(t, rollouts[0].Conversation.Tools, 2)
}

func TestAFailureCostsOneRolloutItsRewardAndNoSibling(t *testing.T) {
	e := probing(func(context.Context) (string, error) { return "", failure.New("tool_error", errors.New("HTTP 503")) })
	e.Rewards = map[string]reward.Func{"style": func(_ context.Context, e reward.Episode) (float64, error) {
		if e.Messages[1].Content == "poison" {
			return 0, failure.Rejected("judge_error", errors.New("HTTP 401"))
		}
		return 0, nil
	}}
	r := play(t, newLoop(t, e), []Reply{probe}, []Reply{says("poison")}, []Reply{multiply, says("42")})
	require.Equal(t, []string{"tool_error", "judge_error", Finished}, []string{r[0].Reason, r[1].Reason, r[2].Reason})
	require.Nil(t, r[0].Score)
	require.ErrorContains(t, r[0].Err, "HTTP 503")
	require.Equal(t, "ua", roles(r[0].Messages))
	require.Nil(t, r[1].Score)
	require.True(t, failure.IsRejected(r[1].Err))
	require.Equal(t, 1.0, r[2].Score.Total)
}

func TestSiblingsWaitForToolsTogether(t *testing.T) {
	var arrived sync.WaitGroup
	arrived.Add(3)
	e := probing(func(context.Context) (string, error) { arrived.Done(); arrived.Wait(); return "ok", nil })
	script := []Reply{probe, says("42")}
	for _, r := range play(t, newLoop(t, e.Within(time.Minute)), script, script, script) {
		require.Equal(t, Finished, r.Reason)
	}
}

func TestGoCodeThatHangsTimesOut(t *testing.T) {
	never := make(chan struct{})
	defer close(never)
	e := probing(func(context.Context) (string, error) { <-never; return "", nil })
	e.Rewards = map[string]reward.Func{"slow": func(ctx context.Context, _ reward.Episode) (float64, error) { <-ctx.Done(); return 0, ctx.Err() }}
	r := play(t, newLoop(t, e.Within(time.Millisecond)), []Reply{probe}, []Reply{says("42")})
	require.Equal(t, []string{"tool_error", "reward_error"}, []string{r[0].Reason, r[1].Reason})
	require.ErrorContains(t, r[0].Err, "env.timeout_seconds")
}

func TestGroupRewardsSeeOnlyTheScoredSiblings(t *testing.T) {
	loop := newLoop(t, probing(func(context.Context) (string, error) { return "", failure.New("tool_error", errors.New("down")) }), reward.Spec{Kind: "diversity"})
	a, b, lost := []Reply{says("red green blue")}, []Reply{says("red green yellow")}, probe
	lost.Message.Content = "red green blue"
	alone, beside := play(t, loop, a, b), play(t, loop, []Reply{lost}, a, b)
	require.Positive(t, alone[0].Score.Components["diversity"])
	require.Nil(t, beside[0].Score)
	require.Equal(t, []*reward.Score{alone[0].Score, alone[1].Score}, []*reward.Score{beside[1].Score, beside[2].Score})
}

func TestAFailedGroupJudgeTakesEveryRewardAndTheGroupCompletes(t *testing.T) {
	down := Scripted(func(context.Context, Sampling, chat.Conversation) (Reply, error) { return Reply{}, errors.New("down") })
	loop := newLoop(t, Extension{}, reward.Spec{Kind: "ranking", Rubric: "Be right."})
	rollouts, err := judgedGroup(t.Context(), loop, scripted([]Reply{says("42")}, []Reply{says("41")}), JudgeBy(down, 100), question, 2)
	require.NoError(t, err)
	for _, r := range rollouts {
		require.Equal(t, "judge_error", r.Reason)
		require.Nil(t, r.Score)
	}
}

// fixed is a Driver whose episodes all end alike.
type fixed struct {
	*Loop
	episode Episode
}

func (f fixed) Run(ctx context.Context, g Group) ([]Outcome, error) {
	return Play(ctx, g, f.Rewards, func(context.Context, int, *Session) (Episode, error) { return f.episode, nil })
}

func TestABugIsNoOperationalFailure(t *testing.T) {
	nan := func(context.Context, reward.Episode) (float64, error) { return math.NaN(), nil }
	bug := func(context.Context, reward.Episode) (float64, error) { panic("bug") }
	fine := probing(func(context.Context) (string, error) { return "", nil })
	fine.Rewards = map[string]reward.Func{"broken": nan}
	panics := probing(func(context.Context) (string, error) { panic("oops") })
	for want, d := range map[string]Driver{
		"a typo":                 newLoop(t, probing(func(context.Context) (string, error) { return "", errors.New("a typo") })),
		"panic: oops":            newLoop(t, panics),
		"oops":                   newLoop(t, panics.Within(time.Minute)),
		"malformed reward":       newLoop(t, fine),
		"reward: panic: bug":     newLoop(t, Extension{Tools: fine.Tools, Rewards: map[string]reward.Func{"broken": bug}}.Within(time.Minute)),
		`ended in "judge_error"`: fixed{newLoop(t, Extension{}), Episode{Reason: "judge_error"}},
		"is not finite":          fixed{newLoop(t, Extension{}), Episode{Given: map[string]float64{"x": math.Inf(1)}}},
	} {
		_, err := group(t.Context(), d, scripted([]Reply{probe, says("42")}), question, 1)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "line 7")
	}
}

func TestABaseModelsVerdictThatRanOutOfTokensIsNotRead(t *testing.T) {
	for reason, want := range map[string]string{Finished: Finished, OutputExceeded: "judge_error", ContextExceeded: "judge_error"} {
		verdict := says("Score: 0.")
		verdict.Reason = reason
		judge := JudgeBy(scripted([]Reply{verdict, verdict, verdict}), 100)
		rollouts, err := judgedGroup(t.Context(), newLoop(t, Extension{}, reward.Spec{Kind: "judge", Rubric: "Be right."}), scripted([]Reply{says("42")}), judge, question, 1)
		require.NoError(t, err)
		require.Equal(t, want, rollouts[0].Reason, reason)
	}
}
