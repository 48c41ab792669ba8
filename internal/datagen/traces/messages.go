package traces

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"hone/internal/datagen/pipeline"
	"hone/model/chat"
)

// The services store whatever a client logged, so all three share these readers. They know the shapes
// of OpenAI's chat and Responses APIs, Anthropic, LangChain and Vercel's AI SDK.
// Their errors reach the manifest, and so quote no message.

// first returns the first of the paths that holds something other than null or "".
func first(v gjson.Result, paths ...string) gjson.Result {
	for _, path := range paths {
		if found := v.Get(path); found.Type != gjson.Null && found.Raw != `""` {
			return found
		}
	}
	return gjson.Result{}
}

// unquote decodes an object or list that was stored as text, once or twice over.
func unquote(v gjson.Result) gjson.Result {
	if text := strings.TrimSpace(v.Str); v.Type == gjson.String && text != "" && strings.ContainsAny(text[:1], `{["`) && isJSON(text) {
		return unquote(gjson.Parse(text))
	}
	return v
}

// Limits on a call, far above what a training row may hold. The work on a call grows with their square.
const (
	maxDepth    = 100
	maxMessages = 4096
	maxTools    = 512
)

// isJSON reports whether text is JSON that is shallow enough for gjson and the readers here, which recurse.
func isJSON(text string) bool {
	d := jsontext.NewDecoder(strings.NewReader(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for d.StackDepth() <= maxDepth {
		if _, err := d.ReadToken(); err != nil {
			return err == io.EOF && gjson.Valid(text) // which refuses no value, or several
		}
	}
	return false
}

// dialogue gathers messages and tool definitions, and keeps the first error.
type dialogue struct {
	chat.Conversation
	err error
}

func (d *dialogue) failf(format string, args ...any) {
	d.err = cmp.Or(d.err, fmt.Errorf(format, args...))
}

// readCall returns a model call's messages, which end in its reply.
func readCall(input, output, tools gjson.Result) (chat.Conversation, error) {
	var d dialogue
	d.input(unquote(input))
	d.tools(unquote(tools))
	if !slices.ContainsFunc(d.Messages, func(m chat.Message) bool { return m.Role != "assistant" }) {
		d.failf("the input holds no messages")
	}
	var reply dialogue
	reply.output(output)
	if len(reply.Messages) == 0 || reply.Messages[len(reply.Messages)-1].Role != "assistant" {
		reply.failf("the output holds no reply")
	}
	// An agent's output often repeats its input.
	if n := len(d.Messages); len(reply.Messages) > n && slices.Equal(digests(reply.Messages[:n]), digests(d.Messages)) {
		reply.Messages = reply.Messages[n:]
	}
	if d.Messages = append(d.Messages, reply.Messages...); len(d.Messages) > maxMessages {
		d.failf("the call has more than %d messages", maxMessages)
	}
	if err := cmp.Or(d.err, reply.err); err != nil {
		return d.Conversation, err
	}
	return d.Conversation, pairResults(d.Messages)
}

func (d *dialogue) input(v gjson.Result) {
	switch {
	case v.Type == gjson.String:
		d.add(chat.Message{Role: "user", Content: v.Str})
	case v.IsArray() && v.Get("0").IsArray(): // LangChain's batch of one
		d.input(v.Get("0"))
	case v.IsArray():
		for _, m := range v.Array() {
			d.message(m, "")
		}
	case v.Get("role").Exists():
		d.message(v, "")
	case first(v, "previous_response_id").Exists():
		d.failf("the call continues a conversation that its provider kept, so its earlier messages are not in the log")
	case v.IsObject():
		if system := first(v, "system", "instructions"); system.Exists() {
			d.content(chat.Message{Role: "system"}, system)
		}
		d.input(unquote(first(v, "messages", "kwargs.messages", "input", "prompt", "prompts.0")))
		d.tools(first(v, "tools", "kwargs.tools", "functions"))
	}
}

func (d *dialogue) output(raw gjson.Result) {
	v := unquote(raw)
	choice := first(v, "choices.0", "generations.0.0", "generations.0", "0")
	reason := first(choice, "finish_reason", "generation_info.finish_reason").Str + first(v, "stop_reason", "finishReason", "incomplete_details.reason").Str
	if slices.Contains([]string{"length", "max_tokens", "max_output_tokens", "content_filter", "content-filter"}, reason) {
		d.failf("the reply was cut short (%s)", reason)
	}
	list := first(v, "messages", "output", "@this")
	switch {
	case choice.Get("message").IsObject():
		d.message(choice.Get("message"), "assistant")
	// A model's own JSON, such as a quiz, may have choices with a text too.
	case choice.Get("text").Exists() && !v.IsArray() && (v.Get("generations").Exists() || first(choice, "finish_reason", "index").Exists() || v.Get("choices.#").Int() == 1):
		d.add(chat.Message{Role: "assistant", Content: choice.Get("text").Str})
	case isMessage(v):
		d.message(v, "assistant")
	case isMessage(v.Get("message")):
		d.message(v.Get("message"), "assistant")
	case list.IsArray() && isMessage(list.Get("0")):
		for _, m := range list.Array() {
			d.message(m, "assistant")
		}
	case v.IsArray() && slices.Contains(replyParts, v.Get("0.type").Str):
		d.content(chat.Message{Role: "assistant"}, v)
	case v.Get("output").Exists() && len(v.Map()) == 1: // LangSmith wraps what is not an object
		d.output(v.Get("output"))
	case v.Get("candidates.0.content").Exists():
		d.failf("the output is in Gemini's layout, which is not supported")
	case v.Get("finishReason").Exists() && first(v, "text", "toolCalls").Exists() && v.Get("steps.#").Int() <= 1: // Vercel's result
		m := chat.Message{Role: "assistant", Content: v.Get("text").Str}
		for _, call := range first(v, "toolCalls").Array() {
			m.ToolCalls = append(m.ToolCalls, d.call(call))
		}
		d.add(m)
	case v.Get("usage").IsObject(), first(v, "finishReason", "stopReason", "llm_output", "generations.0.#").Exists(), v.Get("choices").Raw == "[]":
		d.failf("the output is an API's response, with no reply in a known layout")
	case v.Type == gjson.String:
		d.add(chat.Message{Role: "assistant", Content: v.Str})
	case v.Raw != "{}" && v.Raw != "[]": // the model answered in JSON
		d.add(chat.Message{Role: "assistant", Content: raw.String()})
	}
}

var replyParts = []string{"text", "output_text", "thinking", "tool_use", "tool-call"}

var roles = map[string]string{
	"system": "system", "developer": "system", "user": "user", "human": "user",
	"assistant": "assistant", "ai": "assistant", "model": "assistant", "tool": "tool", "function": "tool",
}

// isMessage tells a message from a model's own JSON, which may have a field called role or content.
func isMessage(v gjson.Result) bool {
	said := v.Get("content").Exists() || v.Get("data.content").Exists() || v.Get("function_call").Exists() || v.Get("parts").IsArray() && v.Get("role").Exists()
	return v.IsObject() && (v.Get("lc").Exists() || v.Get("tool_calls").Exists() ||
		said && (roles[first(v, "role", "type").Str] != "" || len(v.Map()) == 1) ||
		v.Get("type").Str == "function_call" || v.Get("type").Str == "reasoning")
}

func (d *dialogue) message(v gjson.Result, fallback string) {
	name := first(v, "role", "type").Str
	switch {
	case v.Get("lc").Exists():
		class := v.Get("id|@reverse|0").Str
		v = v.Get("kwargs")
		name = cmp.Or(v.Get("role").Str, strings.TrimSuffix(strings.TrimSuffix(class, "Chunk"), "Message"))
	case v.Get("data").IsObject():
		v = v.Get("data")
	case name == "reasoning":
		return
	case name == "function_call": // the Responses API lists a turn's calls after its text
		if n := len(d.Messages); n > 0 && d.Messages[n-1].Role == "assistant" {
			d.Messages[n-1].ToolCalls = append(d.Messages[n-1].ToolCalls, d.call(v))
		} else {
			d.add(chat.Message{Role: "assistant", ToolCalls: []chat.ToolCall{d.call(v)}})
		}
		return
	case name == "function_call_output":
		d.content(chat.Message{Role: "tool", ToolCallID: v.Get("call_id").Str}, v.Get("output"))
		return
	}
	m := chat.Message{Role: cmp.Or(roles[strings.ToLower(strings.TrimSpace(name))], fallback)}
	if v.Get("parts").Exists() && !v.Get("content").Exists() {
		d.failf(`a message has "parts" and no "content", a layout that is not supported`)
	}
	content := v.Get("content")
	switch m.Role {
	case "":
		d.failf("a message has no known role")
	case "tool":
		m.ToolCallID = first(v, "tool_call_id", "additional_kwargs.tool_call_id").String()
		// Langfuse's LangChain handler lists the tools' definitions as messages.
		if tool := unquote(content); m.ToolCallID == "" && (tool.Get("function.name").Exists() || tool.Get("input_schema").Exists()) {
			d.tool(tool)
			return
		}
	case "assistant":
		calls := first(v, "tool_calls").Array()
		if len(calls) == 0 {
			calls = first(v, "additional_kwargs.tool_calls", "function_call", "additional_kwargs.function_call").Array()
		}
		for _, call := range calls {
			m.ToolCalls = append(m.ToolCalls, d.call(call))
		}
		content = first(v, "content", "refusal")
	}
	d.content(m, content)
}

// content adds m with its text, after any tool results that its parts hold.
func (d *dialogue) content(m chat.Message, v gjson.Result) {
	kind := v.Get("0.type").Str
	isData := m.Role == "tool" && !slices.Contains([]string{"text", "input_text", "image", "image_url", "tool-result"}, kind)
	if !v.IsArray() || isData {
		m.Content = v.String()
		d.add(m)
		return
	}
	var texts []string
	listed := len(m.ToolCalls) > 0 // LangChain gives Anthropic's calls both as parts and in a list
	for _, part := range v.Array() {
		switch kind := part.Get("type").Str; {
		case part.Type == gjson.String:
			texts = append(texts, part.Str)
		case kind == "text", kind == "input_text", kind == "output_text", kind == "refusal":
			texts = append(texts, first(part, "text", "refusal").Str)
		case kind == "thinking", kind == "redacted_thinking", kind == "reasoning":
		case kind == "tool_use", kind == "tool-call", kind == "tool_call", kind == "function_call":
			if !listed {
				m.ToolCalls = append(m.ToolCalls, d.call(part))
			}
		case kind == "tool_result", kind == "tool-result":
			result := chat.Message{Role: "tool", ToolCallID: first(part, "tool_use_id", "toolCallId").Str}
			d.content(result, first(part, "content", "result", "output.value", "output"))
		default:
			d.failf("a message has a part that is not text (%.30q)", kind)
		}
	}
	if m.Content = strings.Join(texts, "\n"); m.Role != "tool" || kind != "tool-result" {
		d.add(m)
	}
}

// add leaves out a message that says nothing. An empty tool result still answers its call.
func (d *dialogue) add(m chat.Message) {
	if m.Role == "tool" || strings.TrimSpace(m.Content) != "" || len(m.ToolCalls) > 0 {
		d.Messages = append(d.Messages, m)
	}
}

// call returns a tool call whose arguments are a compact object.
func (d *dialogue) call(v gjson.Result) chat.ToolCall {
	call := chat.ToolCall{ID: first(v, "call_id", "toolCallId", "id").String(), Type: "function"}
	call.Function.Name = first(v, "function.name", "name", "toolName").Str
	arguments := unquote(first(v, "function.arguments", "arguments", "args", "input"))
	call.Function.Arguments = json.RawMessage("{}")
	switch {
	case call.Function.Name == "":
		d.failf("a tool call has no name")
	case arguments.IsObject():
		call.Function.Arguments = json.RawMessage(arguments.Get("@ugly").Raw)
	case arguments.Exists():
		d.failf("the arguments of a tool call are not a JSON object")
	}
	return call
}

func (d *dialogue) tools(list gjson.Result) {
	for _, tool := range list.Array() {
		d.tool(tool)
	}
}

// tool adds a function's definition. A provider's built-in tools have no name, and are left out.
func (d *dialogue) tool(v gjson.Result) {
	if len(d.Tools) > maxTools {
		return
	}
	v = first(v, "function", "@this")
	f := function{Name: v.Get("name").Str, Description: v.Get("description").Str}
	if schema := unquote(first(v, "parameters", "input_schema", "inputSchema")); schema.IsObject() {
		f.Parameters = json.RawMessage(schema.Raw)
	}
	if d.Tools = define(d.Tools, f); len(d.Tools) > maxTools {
		d.failf("the call has more than %d tools", maxTools)
	}
}

type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

func toolName(tool json.RawMessage) string { return gjson.GetBytes(tool, "function.name").Str }

// define appends f, unless tools has its name.
func define(tools []json.RawMessage, f function) []json.RawMessage {
	if f.Name == "" || slices.ContainsFunc(tools, func(t json.RawMessage) bool { return toolName(t) == f.Name }) {
		return tools
	}
	return append(tools, fmt.Appendf(nil, `{"type":"function","function":%s}`, pipeline.Marshal(f)))
}

// pairResults puts each turn's results in the order of its calls, and supplies missing ids.
// Only the last turn's calls may lack results.
func pairResults(messages []chat.Message) error {
	for i := 0; i < len(messages)-1; i++ {
		if messages[i].Role == "tool" {
			return errors.New("a tool result answers no call")
		}
		calls := messages[i].ToolCalls
		for j := range calls {
			rest := messages[i+1+j:]
			if end := slices.IndexFunc(rest, func(m chat.Message) bool { return m.Role != "tool" }); end >= 0 {
				rest = rest[:end]
			}
			k := slices.IndexFunc(rest, func(m chat.Message) bool { return m.ToolCallID == calls[j].ID })
			if k < 0 {
				k = slices.IndexFunc(rest, func(m chat.Message) bool { return m.ToolCallID == "" || calls[j].ID == "" })
			}
			if k < 0 {
				return errors.New("a tool call has no result")
			}
			result := rest[k]
			copy(rest[1:k+1], rest[:k])
			calls[j].ID = cmp.Or(calls[j].ID, result.ToolCallID, fmt.Sprintf("call_%d_%d", i, j))
			result.ToolCallID = calls[j].ID
			rest[0] = result
		}
		i += len(calls)
	}
	last := len(messages) - 1
	for j := range messages[last].ToolCalls {
		call := &messages[last].ToolCalls[j]
		call.ID = cmp.Or(call.ID, fmt.Sprintf("call_%d_%d", last, j))
	}
	return nil
}

// digests returns, for each message, a digest of it and all before it. What an
// application may change in sending a turn back is left out: ids, spacing and key order.
func digests(messages []chat.Message) []pipeline.Digest {
	all, before := make([]pipeline.Digest, len(messages)), pipeline.Digest{}
	for i, m := range messages {
		fields := []any{before[:], m.Role, strings.TrimSpace(m.Content)}
		for _, call := range m.ToolCalls {
			var arguments any
			decoder := json.NewDecoder(strings.NewReader(string(call.Function.Arguments)))
			decoder.UseNumber()
			_ = decoder.Decode(&arguments) // they were valid when they were read
			fields = append(fields, call.Function.Name, arguments)
		}
		before = pipeline.Sum(pipeline.Marshal(fields))
		all[i] = before
	}
	return all
}
