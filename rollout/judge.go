package rollout

import (
	"context"
	"errors"
	"fmt"

	"hone/internal/failure"
	"hone/model/chat"
	"hone/rollout/reward"
)

// JudgeBy has model answer the judges that have no base_url. It is greedy, so that a verdict repeats.
// A Local model should have no adapter, and maxContext must be within its engine's plan.
func JudgeBy(model Model, maxContext int) reward.LocalJudge {
	return func(ctx context.Context, messages []chat.Message, maxTokens int) (answer string, cut bool, err error) {
		s := model.Open(Sampling{MaxNewTokens: maxTokens, MaxContext: maxContext})
		defer s.Close()
		reply, err := s.Reply(ctx, chat.Conversation{Messages: messages})
		if errors.Is(err, ErrContextExceeded) {
			err = failure.New("judge_error", fmt.Errorf("the judge's prompt does not fit in %d tokens; shorten the rubric, or give the judge a base_url", maxContext))
		}
		return reply.Message.Content, err == nil && reply.Reason != Finished, err
	}
}
