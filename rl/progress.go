package rl

import (
	"context"
	"fmt"
	"sync"
	"time"

	"hone/internal/infer/completions"
	"hone/internal/runs"
)

// Progress is where a run stands.
type Progress struct {
	Phase       string // sampling, training, evaluating, waiting or saving
	Step, Total int
	// Done is set when a step or an evaluation has just ended. Scalars are those of the last that did.
	Done      bool
	Scalars   map[string]float64
	Remaining time.Duration // 0 until a step has been timed
}

func (t *trainer) report(phase string, done bool) {
	if t.progress == nil {
		return
	}
	steps, evals := max(t.total-t.step, 0), 0
	if t.evalRows > 0 && steps > 0 {
		interval := t.Config.Train.EvalInterval
		evals = (t.total-1)/interval - t.step/interval + 1
	}
	t.progress(Progress{Phase: phase, Step: t.step, Total: t.total, Done: done, Scalars: t.last, Remaining: t.clock.remaining(steps, evals)})
}

// logf tells both the user and the run's log.
func (t *trainer) logf(format string, args ...any) {
	t.writer.Logf(format, args...)
	_, _ = fmt.Fprintf(t.Log, format+"\n", args...)
}

// logPrints copies the environment's prints to the run's log each second, so that they can explain a stall.
// Calling stop copies the last of them.
func (t *trainer) logPrints() (stop func()) {
	ended := make(chan struct{})
	var copying sync.WaitGroup
	copying.Go(func() {
		for end := false; !end; {
			select {
			case <-ended:
				end = true
			case <-time.After(time.Second):
			}
			if text := t.Prints.Take(end); text != "" {
				t.writer.Logf("the environment printed:\n%s", text)
			}
		}
	})
	return func() {
		close(ended)
		copying.Wait()
	}
}

// openChat answers chat on the run's socket until end is called.
func (t *trainer) openChat() (end func()) {
	if got, want := t.Engine.Plan().ChatTokens, t.Config.Train.ChatTokens; got < want {
		t.writer.Logf("memory is short, so chat has %d tokens of the %d in train.chat_tokens", got, want)
	}
	chat := t.Engine.OpenChat()
	t.writer.ServeChat(completions.Handler(completions.Model{
		Chat: chat, Dir: t.Model.Dir, Start: t.StartDir, Modules: t.Model.Checkpoint.Modules(),
		Remedy: "a run that is training has only train.chat_tokens for chat, and only where its memory allows that",
	}))
	if chat == nil {
		return func() {}
	}
	return chat.Close
}

// wait pauses for an outage, and names it in the run's status.
func (t *trainer) wait(ctx context.Context, pause time.Duration, cause error) error {
	if !t.waiting {
		t.waiting = true
		t.logf("waiting up to %g seconds (env.outage_seconds) for the environment: %v", t.Config.Env.OutageSeconds, cause)
	}
	t.writer.SetWaiting("retrying through an outage: " + cause.Error())
	t.report("waiting", false)
	paused, cancel := context.WithTimeout(context.Background(), pause)
	defer cancel()
	return t.Engine.Idle(ctx, paused.Done())
}

func (t *trainer) endWait(mended bool) {
	if !t.waiting {
		return
	}
	t.waiting = false
	t.writer.SetWaiting("")
	if mended {
		t.logf("the environment is back")
	}
}

// clock estimates the time left.
type clock struct {
	step, eval time.Duration // a moving average, and the last one
}

func (c *clock) addStep(d time.Duration) {
	if c.step == 0 {
		c.step = d
	}
	c.step += (d - c.step) / 8
}

func (c *clock) remaining(steps, evals int) time.Duration {
	if c.step == 0 {
		return 0
	}
	return time.Duration(steps)*c.step + time.Duration(evals)*c.eval
}

// uses pairs each device with its count of tokens.
func (t *trainer) uses(tokens []int64) (uses []runs.DeviceUse) {
	for i, name := range t.Team.Names() {
		uses = append(uses, runs.DeviceUse{Name: name, Tokens: tokens[i]})
	}
	return uses
}
