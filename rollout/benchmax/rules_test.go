package benchmax

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/rollout"
)

// broken holds a setting for each rule of sampling, and what its error says.
var broken = map[string]string{
	`{"temperature": 0}`:             "temperature is set",
	`{"top_p": 0.9}`:                 "top_p is set",
	`{"top_k": 5}`:                   "top_k is set",
	`{"presence_penalty": 0.1}`:      "presence_penalty is set",
	`{"frequency_penalty": 0.1}`:     "frequency_penalty is set",
	`{"repetition_penalty": 1.1}`:    "repetition_penalty is set",
	`{"seed": 1}`:                    "seed is set",
	`{"stop": ["x"]}`:                "stop is set",
	`{"extra_body": {"top_k": 5}}`:   "extra_body.top_k is set",
	`{"n": 2}`:                       `n = "2" is not supported`,
	`{"tool_choice": "required"}`:    `tool_choice = "required" is not supported`,
	`{"tool_choice": {"type": "x"}}`: "tool_choice = ",
	`{"logprobs": true}`:             "logprobs = ",
	`{"top_logprobs": 2}`:            "top_logprobs = ",

	`{"response_format": {"type": "json_object"}}`: "response_format = ",
}

const harmless = `{"temperature": null, "n": 1, "tool_choice": "auto", "logprobs": false, "response_format": {"type": "text"}}`

func table(t *testing.T, text string) (value map[string]any) {
	require.NoError(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestEachRuleHoldsForTheArguments(t *testing.T) {
	for setting, want := range broken {
		_, err := Open(t.Context(), "absent.py:Env", Options{Args: table(t, `{"agent": {"model": `+setting+`}}`)})
		assert.ErrorIs(t, err, rollout.ErrContract, setting)
		assert.ErrorContains(t, err, "env.args.agent.model."+want)
	}
	assert.Len(t, checkArgs(table(t, `{"temperature": 1}`)).errors, 1)
	assert.Zero(t, checkArgs(table(t, `{"seed": 1, "n": 9, "judge": {"temperature": 0}, "model": `+harmless+`}`)))

	capped := checkArgs(table(t, `{"max_tokens": 9, "model": {"max_completion_tokens": 9}}`))
	assert.Empty(t, capped.errors)
	assert.Len(t, capped.warnings, 2)
}

func TestAToolMayHaveAParameterNamedLikeAControl(t *testing.T) {
	assert.Zero(t, checkRequest(table(t, `{"tools": [{"function": {"parameters": {"properties": {"temperature": {}}}}}]}`)))
}

func TestACredentialMustNameAVariableThatIsSet(t *testing.T) {
	for want, o := range map[string]Options{
		"env.credentials.judge must be judge_env":       {Credentials: map[string]string{"judge": "sk-pasted"}},
		"env.credentials.judge_env must name":           {Credentials: map[string]string{"judge_env": "sk-pasted"}},
		"env.args.search.key_env must name an environm": {Args: table(t, `{"search": {"key_env": "sk-pasted"}}`)},
	} {
		_, err := Open(t.Context(), "absent.py:Env", o)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "sk-pasted")
	}
}

func TestTheEnvironmentsLimitsMustFitTheTrainers(t *testing.T) {
	own := description{Base: true, MaxTurns: new(3), MaxToolCalls: new(2), Tools: []json.RawMessage{nil}}
	assert.Zero(t, own.check(rollout.Limits{}))
	assert.Zero(t, own.check(rollout.Limits{MaxTurns: 3, MaxToolCalls: 2}))
	found := own.check(rollout.Limits{MaxTurns: 2, MaxToolCalls: 1})
	assert.ErrorContains(t, found.err(), "env.max_turns = 2")
	assert.ErrorContains(t, found.err(), "env.max_tool_calls = 1")
}
