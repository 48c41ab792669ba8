package rollout

import (
	"context"
	"math"
	"time"

	"hone/internal/openai"
	"hone/internal/web"
	"hone/model/chat"
)

// Remote is a Model behind an OpenAI-compatible server. Its rollouts can be scored, but not trained on.
type Remote struct {
	BaseURL, Model, APIKey string
	// Params are laid over each request. A nil value removes a field.
	Params map[string]any
	// Dialect is shared by the sessions. It may be nil.
	Dialect *openai.Dialect
	// Timeout bounds each attempt at a request. The default is two minutes.
	Timeout time.Duration
}

// Open implements Model. The context is counted in the server's tokens, as far as it reports them.
func (r Remote) Open(sampling Sampling) *Session {
	client := openai.Client{BaseURL: r.BaseURL, Model: r.Model, APIKey: r.APIKey, Params: r.Params, Dialect: r.Dialect, Web: web.Client{Timeout: r.Timeout}}
	seed, s := int64(sampling.Seed&math.MaxInt32), &Session{sampling: sampling}
	s.sample = func(ctx context.Context, c chat.Conversation, _, maxTokens int) (Reply, error) {
		tokensLeft := maxTokens
		if sampling.MaxContext > 0 {
			tokensLeft = min(tokensLeft, sampling.MaxContext-s.used)
		}
		if tokensLeft < 1 {
			return Reply{}, ErrContextExceeded
		}
		response, err := client.Chat(ctx, openai.Request{Messages: c.Messages, Tools: c.Tools, MaxTokens: tokensLeft, Temperature: &sampling.Temperature, Seed: &seed})
		switch {
		case ctx.Err() != nil:
			return Reply{}, ctx.Err()
		case openai.IsTooLong(err):
			return Reply{}, ErrContextExceeded
		case err != nil:
			return Reply{}, web.Failure("model_error", err)
		}
		choice, usage := response.Choices[0], response.Usage
		reply := Reply{Message: chat.Message(choice.Message), PromptTokens: usage.PromptTokens, Tokens: usage.CompletionTokens}
		used := usage.PromptTokens + usage.CompletionTokens
		switch cut := choice.FinishReason == "length"; {
		case cut && tokensLeft < maxTokens, sampling.MaxContext > 0 && used > sampling.MaxContext:
			reply.Reason = ContextExceeded
		case cut:
			reply.Reason = OutputExceeded
		}
		return reply, nil
	}
	return s
}
