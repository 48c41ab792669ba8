package eval

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"hone/internal/config"
	"hone/internal/failure"
	"hone/internal/openai"
	"hone/internal/web"
	"hone/rollout"
)

const modelError = "model_error"

const (
	defaultConcurrency = 8
	defaultTimeout     = 600 // seconds, for a model that reasons at length
	// A request waits out rate limits for up to longestLimit in all.
	longestLimit = 15 * time.Minute
	// A server is given up after giveUpAfter failures in a row.
	giveUpAfter = 32
	// grace is how long an interruption waits for the replies that are being paid for.
	grace = 5 * time.Second
)

// server paces the requests to an external model.
type server struct {
	model rollout.Remote
	slots chan struct{}

	mu       sync.Mutex
	quiet    time.Time // no request starts before it
	failures int       // in a row
	givenUp  error
}

func newServer(m config.EvalModel, key string) *server {
	params := map[string]any{}
	maps.Copy(params, m.Params)
	for _, field := range m.Omit {
		params[field] = nil
	}
	return &server{
		model: rollout.Remote{
			BaseURL: m.BaseURL, Model: m.Model, APIKey: key, Params: params, Dialect: new(openai.Dialect),
			Timeout: time.Duration(cmp.Or(m.TimeoutSeconds, defaultTimeout) * float64(time.Second)),
		},
		slots: make(chan struct{}, cmp.Or(m.Concurrency, defaultConcurrency)),
	}
}

// allowance returns the tokens by which the model's own limit on a reply passes the usual one. Its context grows by as many.
func (s *server) allowance(usual int) (extra int) {
	for _, field := range []string{"max_tokens", "max_completion_tokens"} {
		switch limit := s.model.Params[field].(type) {
		case int64:
			extra = max(extra, int(limit)-usual)
		case float64: // from a run's stored config
			extra = max(extra, int(limit)-usual)
		}
	}
	return extra
}

// call gets a reply in its turn. The client tries again by itself for a short while. A Retry-After that
// outlasts that holds back every request to the server.
func (s *server) call(ctx context.Context, reply replier) (timedReply, error) {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return timedReply{}, ctx.Err()
	}
	paid, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })()
	deadline := time.Now().Add(longestLimit)
	for tries := 1; ; tries++ {
		if err := s.await(ctx); err != nil {
			return timedReply{}, err
		}
		r, err := timed(paid, reply)
		wait := web.RetryAfter(err)
		if again := time.Now().Add(wait); wait <= 0 || tries == 3 || again.After(deadline) {
			s.note(err, again.After(deadline))
			return r, err
		}
		s.mu.Lock()
		if again := time.Now().Add(wait); again.After(s.quiet) {
			s.quiet = again
		}
		s.mu.Unlock()
	}
}

func (s *server) await(ctx context.Context) error {
	for ctx.Err() == nil {
		s.mu.Lock()
		wait, givenUp := time.Until(s.quiet), s.givenUp
		s.mu.Unlock()
		if givenUp != nil || wait <= 0 {
			return givenUp
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// note gives the server up where more requests would only fail too. A 400 is about one request alone, unless it refuses the key.
func (s *server) note(err error, hopeless bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if failure.Reason(err) == "" || web.Status(err) == http.StatusBadRequest && !failure.IsRejected(err) {
		s.failures = 0
	} else if s.failures++; s.givenUp == nil && (hopeless || s.failures >= giveUpAfter || failure.IsRejected(err)) {
		s.givenUp = failure.New(modelError, fmt.Errorf("not sent, after an earlier request failed: %w", err))
	}
}
