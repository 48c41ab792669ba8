package team

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"hone/internal/team/ranks"
	"hone/internal/usage"
)

// Rank is a process's place among those that train one run, each on one GPU. Rank 0 trains, and
// alone writes the run's store. The others call Follow.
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
func (t *Team) join(ctx context.Context, r Rank) error {
	w := t.workers[0]
	if err := t.exchange.Join(ctx, w.Device); err != nil {
		return err
	}
	w.link, w.together = t.exchange.Link, t.exchange.Together
	for rank := 1; r.Index == 0 && rank < r.Count; rank++ {
		t.members = append(t.members, &remote{exchange: t.exchange, rank: rank, prints: t.prints})
	}
	return nil
}

// StopRequested returns a channel that another process may close.
func (t *Team) StopRequested() <-chan struct{} {
	if t.exchange == nil {
		return nil
	}
	return t.exchange.StopRequested()
}

func (t *Team) leave(cause error) error {
	if cause != nil && t.exchange.Context().Err() == nil {
		t.exchange.Blame(cause)
	}
	if errors.Is(cause, context.Canceled) { // a stop, before the first step
		cause = nil
	}
	for rank := 1; rank < len(t.members); rank++ {
		_ = send(t.exchange, rank, message{Farewell: true, Err: portable(cause)}) // it has nothing that gob could refuse
	}
	return t.exchange.Close()
}

// remote is the worker of another process.
type remote struct {
	exchange *ranks.Exchange
	rank     int
	prints   *Prints
}

// do waits for the report even after a cancellation, so that no answer is left for the next order.
func (r *remote) do(ctx context.Context, o order) (report, error) {
	if err := send(r.exchange, r.rank, message{Order: o}); err != nil {
		return report{}, err
	}
	cancelled := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(cancelled)
		_ = send(r.exchange, r.rank, message{}) // as above
	})
	answer, err := receive(r.exchange, r.rank)
	if !stop() {
		<-cancelled
	}
	if err != nil {
		return report{}, err
	}
	if answer.Printed != "" {
		r.prints.keep([]byte(answer.Printed + "\n"))
	}
	if answer.Err != nil {
		return report{}, fmt.Errorf("%s: %w", r.exchange.Name(r.rank), answer.Err)
	}
	answer.Report.Setup.Rank = r.exchange.Name(r.rank)
	return answer.Report, nil
}

// Follow calls prepare, and then carries out the orders of rank 0 until that ends. It returns an error
// only if the run failed. A cancelled context asks rank 0 to save and stop.
func (t *Team) Follow(ctx context.Context, prepare func(context.Context) error) error {
	x, w := t.exchange, t.workers[0]
	defer context.AfterFunc(ctx, x.RequestStop)()
	unready := prepare(x.Context()) // a failure is the answer to the first order
	// An order is carried out while the next message is awaited, since that may cancel it.
	finish := func() {}
	for {
		m, err := receive(x, 0)
		finish()
		switch {
		case err != nil:
			return err
		case m.Farewell:
			<-x.Context().Done() // rank 0 leaves first
			return m.Err
		case m.Order == nil:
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
			var answer message
			err := unready
			if err == nil {
				answer.Report, err = w.do(ctx, m.Order)
			}
			if err != nil {
				answer.Report = report{}
			}
			if err != nil && ctx.Err() == nil {
				x.Blame(err) // a fault of the GPU also ends its link
			}
			answer.Err, answer.Printed = portable(err), t.prints.Take(true)
			t.prints.BeginStep()
			if unsent := send(x, 0, answer); unsent != nil {
				_ = send(x, 0, message{Err: portable(unsent)})
			}
		}()
	}
}
