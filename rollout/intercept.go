package rollout

import (
	"context"

	"hone/model/chat"
)

// Request is all that decides one reply of a model.
type Request struct {
	Sampling     Sampling
	Conversation chat.Conversation
	MaxTokens    int
}

// Intercepted is a Model whose every reply passes through Around, which may time, repeat or replace it.
// A Local model's replies must not be replaced, since it keeps their ids.
type Intercepted struct {
	Model
	Around func(ctx context.Context, r Request, reply func(context.Context) (Reply, error)) (Reply, error)
}

// Open implements Model.
func (m Intercepted) Open(sampling Sampling) *Session {
	s := m.Model.Open(sampling)
	sample := s.sample
	s.sample = func(ctx context.Context, c chat.Conversation, from, maxTokens int) (Reply, error) {
		return m.Around(ctx, Request{sampling, c, maxTokens}, func(ctx context.Context) (Reply, error) { return sample(ctx, c, from, maxTokens) })
	}
	return s
}
