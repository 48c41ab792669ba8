package rl

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"hone/internal/runs"
	"hone/internal/usage"
	"hone/rl/internal/ranks"
)

// Rank is a process's place among those that train one run, each on one GPU. Rank 0 calls Resume and
// Train, and alone writes the run's store. The others call Follow.
type Rank struct {
	Index, Count int
	// Attempt is the same in all the processes, and new at each start of the run. It becomes a folder's name.
	Attempt string
}

func (r Rank) open(runDir string) (*ranks.Exchange, error) {
	if runDir == "" {
		return nil, usage.Errorf("ranks meet in a run's folder; create the run first, and resume it")
	}
	return ranks.Open(filepath.Join(runDir, "ranks"), r.Attempt, r.Index, r.Count)
}

// join waits for the other processes. On rank 0 they become members.
func (t *team) join(ctx context.Context, r Rank) error {
	w := t.workers[0]
	if err := t.exchange.Join(ctx, w.device); err != nil {
		return err
	}
	w.link, w.together = t.exchange.Link, t.exchange.Together
	for rank := 1; r.Index == 0 && rank < r.Count; rank++ {
		t.members = append(t.members, &remote{exchange: t.exchange, rank: rank, prints: t.prints})
	}
	return nil
}

// stopRequested returns a channel that another process may close.
func (t *team) stopRequested() <-chan struct{} {
	if t.exchange == nil {
		return nil
	}
	return t.exchange.StopRequested()
}

func (t *team) leave(cause error) error {
	if cause != nil && t.exchange.Context().Err() == nil {
		t.exchange.Blame(cause)
	}
	if errors.Is(cause, context.Canceled) { // a stop, before the first step
		cause = nil
	}
	for rank := 1; rank < len(t.members); rank++ {
		_ = send(t.exchange, rank, letter{Farewell: true, Err: portable(cause)}) // it has nothing that gob could refuse
	}
	return t.exchange.Close()
}

// remote is the worker of another process.
type remote struct {
	exchange *ranks.Exchange
	rank     int
	prints   *prints
}

// do waits for the report even after a cancellation, so that no answer is left for the next order.
func (r *remote) do(ctx context.Context, o order) (any, error) {
	if err := send(r.exchange, r.rank, letter{Order: o}); err != nil {
		return nil, err
	}
	cancelled := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(cancelled)
		_ = send(r.exchange, r.rank, letter{}) // as above
	})
	answer, err := receive(r.exchange, r.rank)
	if !stop() {
		<-cancelled
	}
	if err != nil {
		return nil, err
	}
	if answer.Printed != "" {
		r.prints.keep([]byte(answer.Printed + "\n"))
	}
	if answer.Err != nil {
		return nil, fmt.Errorf("%s: %w", r.exchange.Name(r.rank), answer.Err)
	}
	if s, ok := answer.Report.(setup); ok {
		s.Rank = r.exchange.Name(r.rank)
		return s, nil
	}
	return answer.Report, nil
}

// Follow works for rank 0 until that ends, and returns an error only if the run failed. A cancelled context asks
// rank 0 to save and stop. sets are those that rank 0 gives to Resume.
func Follow(ctx context.Context, run *runs.Run, sets []string, o Options) (err error) {
	if o.Rank.Index < 1 || o.Rank.Count < 2 {
		return usage.Errorf("rank %d of %d has no rank 0 to follow", o.Rank.Index, o.Rank.Count)
	}
	c, _, err := resumedConfig(run, sets)
	if err != nil {
		return err
	}
	o.runDir = run.Dir()
	j := newJob(c, o)
	defer func() { j.abandon(err) }()
	if err := j.team.open(ctx, c, o); err != nil {
		return err
	}
	x := j.team.exchange
	defer context.AfterFunc(ctx, x.RequestStop)()
	// Rank 0 has the rows, so only an environment is needed here. A failure is the answer to its first order.
	unready := j.load(x.Context(), c.Method == "grpo")
	j.adapter = nil // the worker has it
	return j.follow(unready)
}

// follow carries out each order while it listens for the next letter, which may cancel it.
func (j *Job) follow(unready error) error {
	x, w := j.team.exchange, j.team.workers[0]
	finish := func() {}
	for {
		l, err := receive(x, 0)
		finish()
		switch {
		case err != nil:
			return err
		case l.Farewell:
			<-x.Context().Done() // rank 0 leaves first
			return l.Err
		case l.Order == nil:
			continue
		}
		ctx, cancel := context.WithCancel(x.Context())
		done := make(chan struct{})
		finish = func() {
			cancel()
			<-done
		}
		go func() {
			defer close(done)
			var answer letter
			err := unready
			if err == nil {
				answer.Report, err = w.do(ctx, l.Order)
			}
			if err != nil {
				answer.Report = nil
			}
			if err != nil && ctx.Err() == nil {
				x.Blame(err) // a fault of the GPU also ends its link
			}
			answer.Err, answer.Printed = portable(err), j.prints.take(true)
			j.prints.beginStep()
			if unsent := send(x, 0, answer); unsent != nil {
				_ = send(x, 0, letter{Err: portable(unsent)})
			}
		}()
	}
}

// errNotTrained is what the other ranks hear if rank 0 closes a job that it never trained.
var errNotTrained = errors.New("rank 0 ended before it trained; see its output")
