package rollout

import (
	"context"
	"fmt"
	"time"

	"hone/internal/failure"
)

// episodeTimeout is the reason of an episode that passes Sampling.MaxTime.
const episodeTimeout = "episode_timeout"

// A clock counts down an episode's time. It stands still during sampling, whose
// speed depends on the rest of the batch. A nil clock sets no limit.
type clock struct {
	timer    *time.Timer
	deadline time.Time
}

// timed calls play with a context that ends when the session's time is up. A late episode is an operational failure.
func (s *Session) timed(ctx context.Context, play func(context.Context) (Episode, error)) (Episode, error) {
	limit := s.sampling.MaxTime
	if limit <= 0 {
		return play(ctx)
	}
	late := failure.New(episodeTimeout, fmt.Errorf("the episode took more than env.episode_seconds (%g), sampling not counted", limit.Seconds()))
	within, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c := &clock{deadline: time.Now().Add(limit), timer: time.AfterFunc(limit, func() { cancel(late) })}
	defer c.timer.Stop()
	s.clock.Store(c)
	e, err := play(within)
	if within.Err() != nil && ctx.Err() == nil {
		err = late
	}
	return e, err
}

// pause stops the clock until resume is called.
func (c *clock) pause() (resume func()) {
	if c == nil || !c.timer.Stop() {
		return func() {}
	}
	left := time.Until(c.deadline)
	return func() {
		c.deadline = time.Now().Add(left)
		c.timer.Reset(left)
	}
}
