// Package openai speaks the chat completions protocol: its wire types, and a client.
package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"hone/model/chat"
)

// Request is the body of POST /chat/completions.
type Request struct {
	Model               string            `json:"model"`
	Messages            Messages          `json:"messages"`
	Tools               []json.RawMessage `json:"tools,omitempty"`
	ToolChoice          json.RawMessage   `json:"tool_choice,omitempty"`
	MaxTokens           int               `json:"max_tokens,omitempty"`
	MaxCompletionTokens int               `json:"max_completion_tokens,omitempty"`
	Temperature         *float64          `json:"temperature,omitempty"`
	TopP                *float64          `json:"top_p,omitempty"`
	Seed                *int64            `json:"seed,omitempty"`
	N                   int               `json:"n,omitempty"`
	Stop                Stop              `json:"stop,omitempty"`
	ResponseFormat      json.RawMessage   `json:"response_format,omitempty"`
	Stream              bool              `json:"stream,omitempty"`
	StreamOptions       *StreamOptions    `json:"stream_options,omitempty"`
}

// StreamOptions asks for a last chunk that holds the usage.
type StreamOptions struct {
	IncludeUsage bool `json:"include_usage"`
}

// Stop is the texts that end a reply. On the wire it is one string or a list.
type Stop []string

// UnmarshalJSON implements json.Unmarshaler.
func (s *Stop) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		*s = Stop{""}
		return json.Unmarshal(text, &(*s)[0])
	}
	return json.Unmarshal(text, (*[]string)(s))
}

// Response is a whole completion. Its Object is "chat.completion".
type Response struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []Choice `json:"choices"`
	Usage   Usage    `json:"usage"`
	// Fingerprint names the weights that answered.
	Fingerprint string `json:"system_fingerprint,omitempty"`
}

// Choice is one reply. Its FinishReason is "stop", "length" or "tool_calls".
type Choice struct {
	Index        int     `json:"index"`
	Message      Message `json:"message"`
	FinishReason string  `json:"finish_reason"`
}

// Usage counts the tokens of a call.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
}

// Chunk is one event of a streamed completion. Its Object is "chat.completion.chunk".
type Chunk struct {
	ID      string        `json:"id"`
	Object  string        `json:"object"`
	Created int64         `json:"created"`
	Model   string        `json:"model"`
	Choices []ChunkChoice `json:"choices"`
	Usage   *Usage        `json:"usage,omitempty"`

	Fingerprint string `json:"system_fingerprint,omitempty"`
}

// ChunkChoice is a piece of one reply. FinishReason is nil until the last.
type ChunkChoice struct {
	Index        int     `json:"index"`
	Delta        Delta   `json:"delta"`
	FinishReason *string `json:"finish_reason"`
}

// Delta is what a chunk adds to a reply.
type Delta struct {
	Role      string          `json:"role,omitempty"`
	Content   string          `json:"content,omitempty"`
	Reasoning string          `json:"reasoning_content,omitempty"`
	ToolCalls []ToolCallDelta `json:"tool_calls,omitempty"`
}

// ToolCallDelta is a piece of a call. WireCall gives the call its form.
type ToolCallDelta struct {
	Index int `json:"index"`
	chat.ToolCall
}

// Message is a chat.Message as the protocol writes it: a call's arguments are a
// string, and content may also be null or a list of text and thinking parts.
type Message chat.Message

// WireCall returns a call as the protocol writes it: with a type, and its arguments in a string.
func WireCall(call chat.ToolCall) chat.ToolCall {
	call.Type = cmp.Or(call.Type, "function")
	if arguments := cmp.Or(string(call.Function.Arguments), "{}"); arguments[0] != '"' {
		call.Function.Arguments, _ = json.Marshal(arguments) // a string always encodes
	}
	return call
}

// MarshalJSON implements json.Marshaler.
func (m Message) MarshalJSON() ([]byte, error) {
	m.Weight, m.ToolCalls = nil, slices.Clone(m.ToolCalls)
	for i, call := range m.ToolCalls {
		m.ToolCalls[i] = WireCall(call)
	}
	return json.Marshal(chat.Message(m))
}

// UnmarshalJSON implements json.Unmarshaler. A call's arguments stay as they came.
func (m *Message) UnmarshalJSON(text []byte) error {
	var wire struct {
		chat.Message
		Content content `json:"content"`
		// Reasoning is what some servers call reasoning_content.
		Reasoning any `json:"reasoning"`
	}
	if err := json.Unmarshal(text, &wire); err != nil {
		return err
	}
	reasoning, _ := wire.Reasoning.(string)
	*m = Message(wire.Message)
	m.Content, m.Reasoning = wire.Content.text, cmp.Or(m.Reasoning, reasoning, wire.Content.thinking)
	return nil
}

type content struct{ text, thinking string }

func (c *content) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		return json.Unmarshal(text, &c.text)
	}
	var parts []struct {
		Type, Text string
		Thinking   json.RawMessage // Anthropic's is a string, and Mistral's a list of parts
	}
	if err := json.Unmarshal(text, &parts); err != nil {
		return err
	}
	for _, part := range parts {
		switch part.Type {
		case "text":
			c.text += part.Text
		case "thinking":
			for _, thought := range gjson.ParseBytes(part.Thinking).Array() {
				c.thinking += cmp.Or(thought.Str, thought.Get("text").Str)
			}
		case "redacted_thinking", "reference": // these hold no words
		default:
			return fmt.Errorf("a message has a part of type %.40q, and only text is supported", part.Type)
		}
	}
	return nil
}

// Messages is a conversation that is read and written like Message.
type Messages []chat.Message

// MarshalJSON implements json.Marshaler.
func (ms Messages) MarshalJSON() ([]byte, error) {
	wire := make([]Message, len(ms))
	for i, m := range ms {
		wire[i] = Message(m)
	}
	return json.Marshal(wire)
}

// UnmarshalJSON implements json.Unmarshaler.
func (ms *Messages) UnmarshalJSON(text []byte) error {
	var wire []Message
	if err := json.Unmarshal(text, &wire); err != nil {
		return err
	}
	*ms = make(Messages, len(wire))
	for i, m := range wire {
		(*ms)[i] = chat.Message(m)
	}
	return nil
}
