// Package env writes an environment in Go: tools, rewards, rows, and the other side of a conversation.
// A program calls [Use] and then cli.Main, and is the whole of hone with that environment added to each GRPO config.
//
// The functions of an [Environment] are called from many goroutines at once, and should return when their context ends.
// An error from one fails the run, unless [Failure] or [Rejection] marks it.
package env

import (
	"context"
	"encoding/json"

	"hone/internal/failure"
	"hone/model/chat"
)

// Environment is what a program adds to a config. Each field works without the others.
type Environment struct {
	// Tools are offered after those of the config.
	Tools []Tool
	// Rewards have weight 1, unless a [[reward]] table of the kind "go" has their name.
	Rewards map[string]Reward
	// Rows takes the place of the config's data files. The split is "train" or "eval", and the latter may be empty.
	// Each row must marshal as a JSON object with a "prompt", which is text or messages, and may have an "answer".
	Rows func(ctx context.Context, split string) ([]any, error)
	// Play runs one episode. Without it, an episode is one call of [Session.Ask].
	Play func(context.Context, *Session) error
}

// Tool is a function that the model may call.
type Tool struct {
	Name, Description string
	// Parameters is the JSON Schema of the arguments. Nil takes any object.
	Parameters json.RawMessage
	// Call gets arguments that fit Parameters. Its text goes to the model.
	Call func(ctx context.Context, example Example, arguments json.RawMessage) (string, error)
}

// Reward scores a finished episode.
type Reward func(context.Context, Episode) (float64, error)

// Example is one row of the data.
type Example struct {
	// Answer is the answer column as text, or empty.
	Answer string
	// Row is the whole row as a JSON object.
	Row json.RawMessage
}

// Episode is a conversation that has ended.
type Episode struct {
	Example Example
	// Messages are the prompt and all that followed it. An assistant's Content is its reply, and its Reasoning its
	// thinking. Thinking that was cut off leaves the reply empty.
	Messages []Message
	// Tokens is how many tokens the model sampled.
	Tokens int
}

type (
	// Message is a turn in the OpenAI layout, with a Role, Content, Reasoning, ToolCalls and a ToolCallID.
	Message = chat.Message
	// ToolCall is an assistant's request to run a Function.
	ToolCall = chat.ToolCall
	// Function has the Name of a tool, and its Arguments as JSON.
	Function = chat.Function
)

// Failure marks err as an outage, with a termination reason such as "tool_error". It costs one rollout its reward.
func Failure(reason string, err error) error { return failure.New(reason, err) }

// Rejection is [Failure] for a refused key, which stops the run at once.
func Rejection(reason string, err error) error { return failure.Rejected(reason, err) }
