package infer

import (
	"context"
	"errors"
	"fmt"

	"hone/engine"
	"hone/model/chat"
)

// Completion asks for one reply, with thinking off.
type Completion struct {
	Messages    []chat.Message
	MaxTokens   int
	Temperature float32 // 0 is greedy
	Seed        uint64
}

// Complete returns the text of a reply. It is safe for concurrent use.
type Complete func(context.Context, Completion) (string, error)

// ErrTooLong is Complete's error for a prompt that leaves no room for the reply.
var ErrTooLong = errors.New("the prompt is too long for the model")

// WithCompletions loads a model, and lets work ask it for replies, lanes of them at a time.
func WithCompletions(ctx context.Context, o Options, lanes int, work func(context.Context, Complete) error) error {
	const maxContext, maxReply = 8192, 512
	m, err := Open(ctx, o)
	if err != nil {
		return err
	}
	defer m.Close()
	format, err := m.format()
	if err != nil {
		return err
	}
	limit := min(maxContext, m.Positions())
	if err := m.Start(ctx, engine.Options{Context: limit, NewTokens: min(maxReply, limit-1), Lanes: lanes}); err != nil {
		return err
	}
	return m.Engine.Serve(ctx, func(ctx context.Context, sampler *engine.Sampler) error {
		return work(ctx, func(ctx context.Context, c Completion) (string, error) {
			prompt, err := format.Prompt(chat.Conversation{Messages: c.Messages}, false)
			if err != nil {
				return "", err
			}
			budget := min(c.MaxTokens, maxReply)
			if len(prompt)+budget > limit {
				return "", fmt.Errorf("%w: %d tokens and %d for the reply, of %d", ErrTooLong, len(prompt), budget, limit)
			}
			thread := sampler.Open(m.Engine.Live())
			defer thread.Close()
			sample, err := thread.Sample(ctx, engine.Turn{
				Context: prompt, Seed: c.Seed, MaxTokens: budget, Stop: format.StopIDs(), Temperature: c.Temperature,
			})
			return format.Tokenizer().Decode(sample.Content()), err
		})
	})
}
