package rl

import (
	"fmt"
	"sync"
	"time"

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
