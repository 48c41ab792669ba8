package rollout

import (
	"context"
	"errors"
	"fmt"

	"hone/internal/failure"
	"hone/model/chat"
)

type judgeKey struct{}

type judge struct {
	model      Model
	maxContext int
}

// WithJudge makes model answer the judges that have no base_url, for all that is scored under the
// returned context. For a Local model it should have the Base policy, and maxContext must be within the engine's plan.
func WithJudge(ctx context.Context, model Model, maxContext int) context.Context {
	return context.WithValue(ctx, judgeKey{}, judge{model, maxContext})
}

// AskJudge is a reward.Options.Local. It is greedy, so that a verdict repeats.
func AskJudge(ctx context.Context, messages []chat.Message, maxTokens int) (answer string, cut bool, err error) {
	j, ok := ctx.Value(judgeKey{}).(judge)
	if !ok {
		return "", false, errors.New("the judge has no base_url, and no local model is loaded; give it a base_url and a model")
	}
	s := j.model.Open(Sampling{MaxNewTokens: maxTokens, MaxContext: j.maxContext})
	defer s.Close()
	reply, err := s.Reply(ctx, chat.Conversation{Messages: messages})
	if errors.Is(err, ErrContextExceeded) {
		err = failure.New("judge_error", fmt.Errorf("the judge's prompt does not fit in %d tokens; shorten the rubric, or give the judge a base_url", j.maxContext))
	}
	return reply.Message.Content, err == nil && reply.Reason != Finished, err
}
