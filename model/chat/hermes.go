package chat

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
)

// hermesInstructions takes the tools' definitions. It is part of every prompt, so an
// adapter that was trained with it depends on its exact words.
const hermesInstructions = "You can call these tools:\n<tools>\n%s</tools>\nTo call one, write:\n" +
	callOpen + "\n" + `{"name": NAME, "arguments": {...}}` + "\n" + callClose

// probeTools finds out how the template writes tools and calls.
func (f *Format) probeTools() {
	const name = "probe_" + probeText
	c := exchange(Message{ToolCalls: []ToolCall{{Function: Function{Name: name}}}})
	c.Tools = []json.RawMessage{probeTool(name)}
	text, err := f.render(c.first(1), options{})
	if f.ignoresTools = err == nil && !strings.Contains(text, name); f.ignoresTools {
		return
	}
	defined := strings.Count(text, name)
	text, err = f.render(c, options{})
	f.bareCalls = err == nil && !strings.Contains(text, callOpen) && strings.Contains(text, name+`", "parameters": {}`)
	f.foreignCalls = !f.bareCalls && !strings.Contains(text, callOpen) && strings.Count(text, name) > defined
}

func probeTool(name string) json.RawMessage {
	return json.RawMessage(`{"type": "function", "function": {"name": "` + name + `", "description": "Counts.",` +
		`"parameters": {"type": "object", "properties": {}, "required": []}}}`)
}

// inHermesForm spells out tools, calls and results in the text of plain messages, for a template that knows none of them.
func inHermesForm(messages []Message, tools jinja.Value) ([]Message, error) {
	var plain []Message
	for i, m := range messages {
		for _, call := range m.ToolCalls {
			arguments, err := argumentsValue(call.Function.Arguments)
			if err != nil {
				return nil, callError(i, call, err)
			}
			m.Content = join(m.Content, "\n", fmt.Sprintf("%s\n{\"name\": %s, \"arguments\": %s}\n%s",
				callOpen, quote(call.Function.Name), plainJSON(arguments), callClose))
		}
		m.ToolCalls = nil
		if m.Role == "tool" {
			m = Message{Role: "user", Content: "<tool_response>\n" + m.Content + "\n</tool_response>"}
			if i > 0 && messages[i-1].Role == "tool" {
				plain[len(plain)-1].Content += "\n" + m.Content
				continue
			}
		}
		plain = append(plain, m)
	}
	if !tools.IsTruthy() {
		return plain, nil
	}
	var definitions strings.Builder
	for _, tool := range tools.AsList().Items {
		definitions.WriteString(plainJSON(tool) + "\n")
	}
	if plain[0].Role != "system" {
		plain = append([]Message{{Role: "system"}}, plain...)
	}
	plain[0].Content = join(plain[0].Content, "\n\n", fmt.Sprintf(hermesInstructions, &definitions))
	return plain, nil
}

// plainJSON writes a value as a template's tojson would, but as text that is yet to be escaped.
func plainJSON(value jinja.Value) string {
	w := jsonWriter{comma: ", ", colon: ": "}
	w.value(value, 0)
	return unmark(string(w.out))
}

func join(first, separator, second string) string {
	if first == "" {
		return second
	}
	return first + separator + second
}
