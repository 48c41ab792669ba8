package openai

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
)

const (
	maxChoices = 16
	maxStops   = 16
)

// Received is a request that hone's own server can answer in full. MaxTokens stands for both its spellings.
type Received struct {
	Request
	TopK int
	// Thinking is nil where the request leaves that to the model's run.
	Thinking *bool
}

// idle holds the parameters that are not supported, each with the value, in JSON, that asks for nothing.
var idle = map[string]string{
	"frequency_penalty": "0", "presence_penalty": "0", "logit_bias": "{}", "logprobs": "false", "top_logprobs": "0", "store": "false",
	"parallel_tool_calls": "true", "response_format": `{"type": "text"}`, "modalities": `["text"]`, "service_tier": `"auto"`,
}

// labels describe the caller, and ask for nothing.
var labels = []string{"user", "metadata", "safety_identifier", "prompt_cache_key"}

// Receive reads a request's body. It refuses by name every parameter that would have no effect.
func Receive(body []byte) (r Received, err error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(body, &fields) != nil {
		return r, Errorf(http.StatusBadRequest, "", `the body must be a JSON object, as in {"model": "...", "messages": [...]}`)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if value := fields[name]; string(value) != "null" && !slices.Contains(labels, name) {
			if err := r.set(name, value); err != nil {
				return r, badParam(name, err)
			}
		}
	}
	if len(r.Messages) == 0 {
		return r, badParam("messages", errors.New("must hold at least one message"))
	}
	if string(r.ToolChoice) == `"none"` {
		r.Tools = nil
	}
	return r, nil
}

var errUnsupported = errors.New("is not supported")

func badParam(name string, cause error) error {
	e := Errorf(http.StatusBadRequest, "invalid_value", "the parameter %.60q %v", name, cause)
	if e.Param = name; errors.Is(cause, errUnsupported) {
		e.Code = "unsupported_parameter"
	}
	return e
}

func (r *Received) set(name string, value json.RawMessage) error {
	read := func(into any, valid func() bool, form string) error {
		if json.Unmarshal(value, into) != nil || valid != nil && !valid() {
			return fmt.Errorf("must be %s", form)
		}
		return nil
	}
	switch name {
	case "model":
		return read(&r.Model, nil, "a model's name")
	case "messages":
		return r.setMessages(value)
	case "tools":
		return read(&r.Tools, r.toolsAreFunctions, `a list of {"type": "function", "function": {"name": ...}}`)
	case "tool_choice":
		if r.ToolChoice = value; string(value) != `"auto"` && string(value) != `"none"` {
			return fmt.Errorf(`%w, except as "auto" or "none": a call cannot be forced`, errUnsupported)
		}
		return nil
	case "max_tokens", "max_completion_tokens":
		if r.MaxTokens > 0 {
			return errors.New("is the older name of max_completion_tokens; give only one")
		}
		return read(&r.MaxTokens, func() bool { return r.MaxTokens > 0 }, "a whole number above 0")
	case "temperature":
		return read(&r.Temperature, func() bool { return *r.Temperature >= 0 && *r.Temperature <= 2 }, "a number from 0 to 2")
	case "top_p":
		return read(&r.TopP, func() bool { return *r.TopP >= 0 && *r.TopP <= 1 }, "a number from 0 to 1")
	case "top_k":
		return read(&r.TopK, func() bool { return r.TopK >= 0 && r.TopK <= 1<<24 }, "a count of tokens, or 0 for all")
	case "seed":
		return read(&r.Seed, nil, "a whole number of 64 bits")
	case "n":
		return read(&r.N, func() bool { return r.N >= 1 && r.N <= maxChoices }, fmt.Sprintf("a whole number from 1 to %d", maxChoices))
	case "stop":
		return read(&r.Stop, func() bool { return len(r.Stop) <= maxStops && !slices.Contains(r.Stop, "") }, fmt.Sprintf("a text or up to %d, none empty", maxStops))
	case "stream":
		return read(&r.Stream, nil, "true or false")
	case "stream_options":
		return read(&r.StreamOptions, nil, `{"include_usage": true or false}`)
	case "chat_template_kwargs":
		var options map[string]*bool
		err := read(&options, func() bool { return len(options) == 0 || len(options) == 1 && options["enable_thinking"] != nil }, `{"enable_thinking": true or false}`)
		r.Thinking = options["enable_thinking"]
		return err
	case "reasoning_effort":
		var effort string
		err := read(&effort, nil, `a level, or "none"`)
		if r.Thinking != nil && *r.Thinking != (effort != "none") {
			return errors.New("contradicts enable_thinking; give only one")
		}
		r.Thinking = new(effort != "none")
		return err
	}
	return checkIdle(name, value)
}

func checkIdle(name string, value json.RawMessage) error {
	var given, harmless any
	if json.Unmarshal([]byte(idle[name]), &harmless) != nil {
		return fmt.Errorf("%w; leave it out", errUnsupported)
	}
	if json.Unmarshal(value, &given) != nil || !reflect.DeepEqual(given, harmless) {
		return fmt.Errorf("%w, except as %s", errUnsupported, idle[name])
	}
	return nil
}

func (r *Received) setMessages(value json.RawMessage) error {
	var list []json.RawMessage
	if json.Unmarshal(value, &list) != nil {
		return errors.New(`must be a list, as in [{"role": "user", "content": "Hi"}]`)
	}
	r.Messages = make(Messages, len(list))
	for i, text := range list {
		m := (*Message)(&r.Messages[i])
		err := json.Unmarshal(text, m)
		if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); mistyped {
			err = errors.New("it must have a role and a text as its content, and any tool_calls in the protocol's form")
		}
		if m.Role == "developer" {
			m.Role = "system"
		}
		if err == nil && !slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role) {
			err = fmt.Errorf("its role must be system, developer, user, assistant or tool, not %.40q", m.Role)
		}
		if err != nil {
			return fmt.Errorf("has a fault in message %d: %w", i+1, err)
		}
	}
	return nil
}

func (r *Received) toolsAreFunctions() bool {
	return !slices.ContainsFunc(r.Tools, func(text json.RawMessage) bool {
		var tool struct {
			Type     string
			Function struct{ Name string }
		}
		return json.Unmarshal(text, &tool) != nil || tool.Type != "function" || tool.Function.Name == ""
	})
}
