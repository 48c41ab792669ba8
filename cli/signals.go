package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echoTime is how soon after a signal another counts as the same one. Tools such
// as timeout send to the process and then to its whole group.
const echoTime = 200 * time.Millisecond

// interruptible returns a context that the first Ctrl-C, SIGTERM or hang-up
// cancels, so that training saves. A second ends the process at once.
func (a *app) interruptible(parent context.Context) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancel(parent)
	signals, pipes, done := make(chan os.Signal, 4), make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// In `hone train 2>&1 | tee`, Ctrl-C ends tee first. Writing to it must not end the save.
	signal.Notify(pipes, syscall.SIGPIPE)
	go func() {
		var first time.Time
		for {
			select {
			case <-done:
				return
			case s := <-signals:
				if first.IsZero() {
					first = time.Now()
					a.console.notef("\nstopping; interrupt again to quit without saving")
					cancel()
				} else if s != syscall.SIGHUP && time.Since(first) > echoTime {
					a.console.show("")
					os.Exit(exitFailed)
				}
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		signal.Stop(pipes)
		close(done)
		cancel()
	}
}
