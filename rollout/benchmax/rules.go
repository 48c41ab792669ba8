package benchmax

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hone/rollout"
)

var (
	// trainerOwned are the controls of sampling. Training needs the distribution that it sampled from.
	trainerOwned = []string{
		"temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "stop", "stop_token_ids",
		"presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty",
	}
	// unsupported holds other controls, with the values, as printed, that ask for nothing.
	unsupported = map[string][]string{
		"n": {"1"}, "best_of": {"1"}, "tool_choice": {"auto"}, "parallel_tool_calls": {"true"},
		"logprobs": {"false"}, "top_logprobs": {}, "prompt_logprobs": {}, "response_format": {"map[]", "map[type:text]"},
		"functions": {}, "function_call": {}, "grammar": {}, "prediction": {}, "reasoning_effort": {}, "verbosity": {},
		"do_sample": {}, "num_beams": {}, "min_tokens": {}, "max_new_tokens": {}, "logit_bias": {"map[]"}, "chat_template_kwargs": {"map[]"},
	}
)

// findings is what the rules make of some settings.
type findings struct{ errors, warnings []string }

// inspect applies the sampling rules to a table and those inside it, except the ones that skip names.
func (f *findings) inspect(path string, value any, skip func(path string) bool) {
	table, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(table)) {
		at, value := strings.TrimPrefix(path+"."+key, "."), table[key]
		harmless, isUnsupported := unsupported[key]
		switch text := fmt.Sprint(value); {
		case value == nil || skip(at):
		case slices.Contains(trainerOwned, key):
			f.errors = append(f.errors, at+" is set, but the trainer owns sampling; remove it")
		case isUnsupported && !slices.Contains(harmless, text):
			f.errors = append(f.errors, fmt.Sprintf("%s = %.60q is not supported in training; remove it", at, text))
		case key == "max_tokens" || key == "max_completion_tokens":
			f.warnings = append(f.warnings, at+" is set, and the trainer may lower it to train.max_new_tokens or to what remains of the context")
		default:
			f.inspect(at, value, skip)
		}
	}
}

func (f *findings) err() error {
	if len(f.errors) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", rollout.ErrContract, strings.Join(f.errors, "; "))
}

// checkArgs applies the rules to a constructor's arguments. A judge's settings are not the
// policy's, and a seed or an n of the environment's own is usually its dataset's.
func checkArgs(args map[string]any) findings {
	var f findings
	f.inspect("env.args", args, func(path string) bool {
		return strings.Contains(path, "judge") || path == "env.args.seed" || path == "env.args.n"
	})
	return f
}

// checkRequest applies the rules to a request's body. What the conversation itself holds is only text.
func checkRequest(body map[string]any) findings {
	var f findings
	f.inspect("", body, func(path string) bool { return path == "messages" || path == "tools" || path == "metadata" })
	return f
}

// description is what an environment says of itself.
type description struct {
	Base         bool // whether it runs BaseEnv's loop, whose limits follow
	MaxTurns     *int `json:"max_turns"`
	MaxToolCalls *int `json:"max_tool_calls"`
	Public       bool
	Tools        []json.RawMessage
	Diagnostics  []struct{ Severity, Message, Location string }
}

// check holds an environment to its own diagnostics and to the trainer's limits.
func (d description) check(limits rollout.Limits) findings {
	var f findings
	for _, each := range d.Diagnostics {
		text := each.Message
		if !strings.Contains(text, each.Location) {
			text = each.Location + ": " + text
		}
		if each.Severity == "error" {
			f.errors = append(f.errors, text)
		} else {
			f.warnings = append(f.warnings, text)
		}
	}
	if d.Public {
		f.errors = append(f.errors, "it needs a public model endpoint, and hone serves rollouts only on loopback; run its sandbox on this machine")
	}
	within := func(name string, own *int, limit int) {
		if d.Base && limit > 0 && (own == nil || *own > limit) {
			f.errors = append(f.errors, fmt.Sprintf("its own %s allows more than env.%[1]s = %d; lower the former, or remove the latter", name, limit))
		}
	}
	if d.Base && d.MaxTurns == nil {
		f.errors = append(f.errors, "it has no max_turns; set one in the class, or in env.args")
	} else {
		within("max_turns", d.MaxTurns, limits.MaxTurns)
	}
	if len(d.Tools) > 0 {
		within("max_tool_calls", d.MaxToolCalls, limits.MaxToolCalls)
	}
	return f
}
