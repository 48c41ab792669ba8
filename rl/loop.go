package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"hone/engine"
	"hone/internal/runs"
)

// maxSkipped is the number of skipped updates in a row that ends a run.
const maxSkipped = 3

// trainer is a run under way.
type trainer struct {
	*Job
	run    *runs.Run
	writer *runs.Writer
	total  int
	order  dataOrder

	step  int // the last finished one
	saved int // the step of the last checkpoint, or -1
	state loopState
	// torn is set while the weights belong to no finished step.
	torn    bool
	waiting bool // for an outage to end

	skipCause error
	gradNorm  float64 // of the step's last update
	last      map[string]float64
	clock     clock
}

// Train runs the job in run, from its latest checkpoint, whose step it returns.
// A cancelled context or a stop request saves first, and is no error. An outage stops the run with one.
func (j *Job) Train(ctx context.Context, run *runs.Run) (resumedFrom int, err error) {
	defer func() { j.failure = err }()
	writer, err := run.Open()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-writer.StopRequested():
			cancel()
		case <-j.team.stopRequested():
			cancel()
		case <-ctx.Done():
		}
	}()

	rows, _ := j.method.rows()
	t := &trainer{Job: j, run: run, writer: writer, saved: -1, total: totalSteps(j.config.Train, rows), order: dataOrder{config: j.config.Train, rows: rows}}
	if err = t.restore(); err == nil {
		err = t.planDisk(t.engine.AdapterSize())
	}
	if err != nil {
		return 0, errors.Join(err, writer.Finish(runs.Failed, err))
	}
	resumedFrom = t.step
	defer t.openChat()()

	status := runs.Completed
	stopLogging := t.logPrints()
	err = t.loop(ctx)
	stopLogging()
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		status, err = runs.Stopped, nil
	}
	var saveErr error
	if !t.torn {
		saveErr = t.save()
	}
	if errors.Is(err, errOutage) && saveErr == nil {
		status = runs.Stopped
	} else if err = errors.Join(err, saveErr); err != nil {
		status = runs.Failed
	}
	return resumedFrom, errors.Join(err, writer.Finish(status, err))
}

func (t *trainer) loop(ctx context.Context) error {
	c := t.config.Train
	for {
		if t.evalDue(t.step) && !t.state.Evaluated {
			if err := t.evaluate(ctx); err != nil {
				return err
			}
		}
		if t.step >= t.total {
			return nil
		}
		if stop, err := t.stopsEarly(); stop || err != nil {
			return err
		}
		if t.step > 0 && t.step%c.SaveInterval == 0 {
			if err := t.save(); err != nil {
				return err
			}
		}
		if err := t.advance(ctx); err != nil {
			return fmt.Errorf("step %d: %w", t.step+1, err)
		}
		// A run too short for maxSkipped must not pass for trained either.
		if t.state.Skipped >= min(maxSkipped, t.total) {
			return fmt.Errorf("%d updates in a row were skipped, up to step %d: %w", t.state.Skipped, t.step, t.skipCause)
		}
	}
}

// stopsEarly reads the stored evaluations, so that a resume decides as the run would have.
func (t *trainer) stopsEarly() (bool, error) {
	if !t.state.Evaluated {
		return false, nil
	}
	stop, err := t.run.Stagnant()
	if stop {
		t.logf("stopping early at step %d, after %d evaluations without a gain (eval.patience); %s@best is the best step",
			t.step, t.config.Eval.Patience, t.run.ID())
	}
	return stop, err
}

func (t *trainer) evalDue(step int) bool {
	_, rows := t.method.rows()
	return rows > 0 && (step == t.total || step%t.config.Train.EvalInterval == 0)
}

// advance takes one step and records it.
func (t *trainer) advance(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), t.writer.DiskFull()); err != nil {
		return err
	}
	started := time.Now()
	t.gradNorm = 0
	t.prints.beginStep()
	out, err := t.method.step(ctx, t, t.order.batch(t.step+1))
	if err != nil {
		return errors.Join(err, t.keepAttempt("train", t.step+1, out, err))
	}
	elapsed := time.Since(started)
	if out.failure != nil {
		t.logf("step %d: %v", t.step+1, out.failure)
	}
	out.scalars["lr"], out.scalars["grad_norm"] = t.rate(), t.gradNorm
	t.last = prefixed("train/", out.scalars)
	t.last["perf/step_seconds"] = elapsed.Seconds()
	tokens, added := slices.Clone(t.state.Tokens), 0
	for device, n := range out.tokens {
		tokens[device], added = tokens[device]+int64(n), added+n
	}
	t.last["perf/tokens_per_second"] = float64(added) / elapsed.Seconds()
	if err := t.writer.Record(runs.Step{Step: t.step + 1, Mode: "train", Scalars: t.last, Rollouts: out.rollouts, Devices: t.team.uses(tokens)}); err != nil {
		return err
	}
	t.step, t.torn = t.step+1, false
	t.state.Tokens, t.state.Evaluated = tokens, false
	t.clock.addStep(elapsed)
	t.report("training", true)
	return nil
}

// keepAttempt stores the rollouts that met an outage, so that their errors can be read. A resume replaces them.
func (t *trainer) keepAttempt(mode string, step int, out outcome, cause error) error {
	if !errors.Is(cause, errOutage) {
		return nil
	}
	return t.writer.Record(runs.Step{Step: step, Mode: mode, Rollouts: out.rollouts, Unfinished: true})
}

// rate returns the learning rate of the step under way.
func (t *trainer) rate() float64 { return learningRate(t.config.Train, t.step+1, t.total) }

// update applies the engines' gradient, unless it or its loss is not finite.
func (t *trainer) update(loss float64) error {
	c, err := t.config.Train, engine.ErrNonFinite
	t.gradNorm = math.NaN()
	if finite(loss) {
		t.gradNorm, err = t.team.update(engine.AdamW{
			Rate: t.rate(), WeightDecay: c.WeightDecay, Beta1: 0.9, Beta2: c.AdamBeta2, Eps: c.AdamEps, MaxNorm: c.GradClip,
		}, func() { t.torn = true })
	}
	if errors.Is(err, engine.ErrNonFinite) {
		t.skip(fmt.Errorf("the loss (%g) or its gradient is not finite; lower train.learning_rate, or check the rewards' scale", loss))
		return nil
	}
	t.state.Skipped = 0
	return err
}

// skip counts an update that a fault prevented.
func (t *trainer) skip(cause error) {
	t.state.Skipped++
	t.skipCause = cause
	t.logf("step %d: the adapter was left unchanged: %v", t.step+1, cause)
}

func (t *trainer) evaluate(ctx context.Context) error {
	t.report("evaluating", false)
	started := time.Now()
	out, err := t.method.evaluate(ctx, t)
	if err != nil {
		err = errors.Join(err, t.keepAttempt("eval", t.step, out, err))
		return fmt.Errorf("evaluation at step %d: %w", t.step, err)
	}
	if out.failure != nil {
		t.logf("evaluation at step %d: %v", t.step, out.failure)
	}
	t.last = prefixed("eval/", out.scalars)
	if err := t.writer.Record(runs.Step{Step: t.step, Mode: "eval", Scalars: t.last, Rollouts: out.rollouts}); err != nil {
		return err
	}
	t.state.Evaluated = true
	t.clock.eval = time.Since(started)
	t.report("evaluating", true)

	// RUN@best can pick only a saved step, or step 0. The best trained one is saved even if it is behind that.
	merit, ok := out.scalars["reward"]
	if loss, isSFT := out.scalars["loss"]; isSFT {
		merit, ok = -loss, true
	}
	if !ok || t.step == 0 || !finite(merit) || (t.state.Best != nil && merit <= *t.state.Best) {
		return nil
	}
	t.state.Best = &merit
	return t.save()
}

func (t *trainer) report(phase string, done bool) {
	if t.progress == nil {
		return
	}
	steps, evals := max(t.total-t.step, 0), 0
	if _, rows := t.method.rows(); rows > 0 && steps > 0 {
		interval := t.config.Train.EvalInterval
		evals = (t.total-1)/interval - t.step/interval + 1
	}
	t.progress(Progress{Phase: phase, Step: t.step, Total: t.total, Done: done, Scalars: t.last, Remaining: t.clock.remaining(steps, evals)})
}

// logf tells both the user and the run's log.
func (t *trainer) logf(format string, args ...any) {
	t.writer.Logf(format, args...)
	_, _ = fmt.Fprintf(t.log, format+"\n", args...)
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func prefixed(prefix string, scalars map[string]float64) map[string]float64 {
	named := make(map[string]float64, len(scalars))
	for name, value := range scalars {
		named[prefix+name] = value
	}
	return named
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
