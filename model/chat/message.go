// Package chat turns conversations into token ids with a model's own Jinja template.
package chat

import (
	"encoding/json"
	"slices"
)

// Message is one turn of a conversation, in the OpenAI layout.
type Message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
	// Reasoning is an assistant's thinking, where Content does not hold it as <think>...</think>.
	Reasoning string `json:"reasoning_content,omitempty"`
	// Weight is 0 on an assistant turn that is context only. Nil means 1.
	Weight *int `json:"weight,omitempty"`
}

// IsTrained reports whether m is an assistant turn that carries loss.
func IsTrained(m Message) bool { return m.Role == "assistant" && (m.Weight == nil || *m.Weight != 0) }

// Last returns the last message of a role, or an empty one.
func Last(messages []Message, role string) Message {
	for _, m := range slices.Backward(messages) {
		if m.Role == role {
			return m
		}
	}
	return Message{}
}

// ToolCall is an assistant's request to run a tool.
type ToolCall struct {
	ID       string   `json:"id,omitempty"`
	Type     string   `json:"type,omitempty"`
	Function Function `json:"function"`
	// Extra is what a server needs sent back with the call, such as Gemini's signature of its thought.
	Extra json.RawMessage `json:"extra_content,omitempty"`
}

// Function names the tool of a call and its arguments.
type Function struct {
	Name string `json:"name"`
	// Arguments is a JSON object, or a JSON string that holds one. It stays raw
	// because key order and the spelling of numbers reach the rendered text.
	Arguments json.RawMessage `json:"arguments"`
}

// Conversation is what a template renders.
type Conversation struct {
	Messages []Message `json:"messages"`
	// Tools are OpenAI function definitions.
	Tools []json.RawMessage `json:"tools,omitempty"`
}
