package env

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
)

// ErrLimit ends an episode that ran out of tokens, turns or tool calls. The episode is still scored and trained.
// Play passes it on from [Session.Ask], or returns it for a limit of its own, which counts as max_turns_exceeded.
var ErrLimit = errors.New("the episode met a limit")

// Session is one episode's conversation with the model. It starts as the row's prompt, and can only grow.
// It is not safe for concurrent use.
type Session struct {
	example      Example
	conversation chat.Conversation
	converse     func(context.Context, chat.Conversation) (rollout.Episode, error)
	limit        string // the termination reason, once Ask has met a limit
	given        map[string]float64
}

// Example returns the row that is being played.
func (s *Session) Example() Example { return s.example }

// Tell adds a user's message.
func (s *Session) Tell(text string) {
	s.conversation.Messages = append(slices.Clip(s.conversation.Messages), Message{Role: "user", Content: text})
}

// Ask lets the model reply and call tools until it answers, and returns that answer, with any thinking apart in its Reasoning.
// The config's env.max_turns and env.max_tool_calls bound each call.
func (s *Session) Ask(ctx context.Context) (Message, error) {
	if s.limit != "" {
		return Message{}, ErrLimit
	}
	e, err := s.converse(ctx, s.conversation)
	s.conversation.Messages = e.Messages
	if err != nil {
		return Message{}, err
	} else if e.Reason != rollout.Finished {
		s.limit = e.Reason
		return Message{}, ErrLimit
	}
	return reward.Apart(chat.Last(e.Messages, "assistant")), nil // the results of its other calls may follow a call that is the answer
}

// Give sets a component of the episode's reward. It has weight 1, unless a [[reward]] table of the kind "given" has its name.
func (s *Session) Give(name string, value float64) { s.given[name] = value }

type driver struct {
	*rollout.Loop
	play func(context.Context, *Session) error
}

// Run implements rollout.Driver.
func (d driver) Run(ctx context.Context, g rollout.Group) ([]rollout.Outcome, error) {
	return rollout.Play(ctx, g, d.Rewards, func(ctx context.Context, _ int, model *rollout.Session) (rollout.Episode, error) {
		opening, call, end := d.Begin(g.Example)
		defer end()
		s := &Session{example: exampleOf(g.Example), conversation: opening, given: map[string]float64{}}
		s.converse = func(ctx context.Context, c chat.Conversation) (rollout.Episode, error) {
			return rollout.Converse(ctx, model, c, d.Limits, call)
		}
		err := d.play(ctx, s)
		if errors.Is(err, ErrLimit) {
			s.limit, err = cmp.Or(s.limit, rollout.MaxTurnsExceeded), nil
		}
		return rollout.Episode{Reason: s.limit, Messages: s.conversation.Messages, Given: s.given}, err
	})
}
