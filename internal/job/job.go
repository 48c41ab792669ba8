// Package rl trains adapters. One loop serves every method: each supplies
// sequences, and a gradient for each trained token's log-probability.
package rl

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/dustin/go-humanize"

	"hone/engine"
	"hone/internal/config"
	"hone/internal/random"
	"hone/internal/runs"
	"hone/internal/usage"
	"hone/lora"
	"hone/model/chat"
)

const (
	defaultRank    = 32
	defaultContext = 8192
)

// Options says where a job reports.
type Options struct {
	Log      io.Writer // notes, and the progress of downloads
	Progress func(Progress)
	// Devices, unless empty, take the place of the config's in this process. A rank has one.
	Devices []string
	// Rank is zero unless several processes train the run.
	Rank Rank

	runDir string // of a run that exists already; ranks meet there
}

// Progress is where a run stands.
type Progress struct {
	Phase       string // sampling, training, evaluating, waiting or saving
	Step, Total int
	// Done is set when a step or an evaluation has just ended. Scalars are those of the last that did.
	Done      bool
	Scalars   map[string]float64
	Remaining time.Duration // 0 until a step has been timed
}

// method is what differs between SFT, DPO and GRPO.
type method interface {
	// rows returns the sizes of the train and eval sets.
	rows() (train, eval int)
	// needs says what the engine must be planned for.
	needs() engine.Options
	// screen is the brief check of every launch. It must leave the engine as it found it.
	screen(ctx context.Context, j *Job, v *Validation) error
	// validate is the whole dry run. The job trains nothing afterwards.
	validate(ctx context.Context, j *Job, o ValidateOptions, v *Validation) error
	// step trains on a batch of rows. It calls t.update for each update of the adapter.
	step(ctx context.Context, t *trainer, batch []int) (outcome, error)
	evaluate(ctx context.Context, t *trainer) (outcome, error)
	close()
}

// outcome is the record of a step or an evaluation. Its scalars lack the prefix of their mode.
type outcome struct {
	scalars  map[string]float64
	rollouts []runs.Rollout
	tokens   []int // by device
	failure  error // describes the rollouts that got no reward, if any
}

// Job is a config that has passed every check, with its model loaded.
type Job struct {
	*base
	config   config.Config
	format   *chat.Format
	progress func(Progress)
	method   method
	team     team
	failure  error // what the other ranks are told at the end
}

// Prepare checks the device, the model and every row, plans the memory and loads
// the weights. It creates no run, so a refused launch leaves nothing behind.
func Prepare(ctx context.Context, c config.Config, o Options) (*Job, error) {
	j := newJob(c, o)
	err := j.team.open(ctx, c, o)
	if err == nil {
		err = j.load(ctx, true)
	}
	if err == nil && o.runDir == "" { // a run that has begun must be able to go on
		err = j.checkStops(j.format, c.Method)
	}
	if err == nil {
		err = j.plan(ctx)
	}
	if err != nil {
		j.abandon(err)
		return nil, err
	}
	return j, nil
}

func newJob(c config.Config, o Options) *Job {
	j := &Job{base: newBase(o.Log), config: c, progress: o.Progress, failure: errNotTrained}
	j.rank, j.team.prints = o.Rank, &j.prints
	return j
}

// load reads the model's files, and the rows if they are wanted, for the team's workers.
func (j *Job) load(ctx context.Context, rows bool) error {
	j.device = j.team.workers[0].device
	for _, w := range j.team.workers {
		j.notef("device: %s", w.device)
	}
	if err := j.readModel(ctx, j.config.Model, j.config.Adapter); err != nil {
		return err
	}
	c, positions := &j.config, j.checkpoint.Config.Positions
	if c.Train.MaxContextTokens > positions {
		return usage.Errorf("train.max_context_tokens is %d, but the model has only %d positions; lower it", c.Train.MaxContextTokens, positions)
	}
	c.Train.MaxContextTokens = cmp.Or(c.Train.MaxContextTokens, min(defaultContext, positions))
	if err := j.chooseAdapter(); err != nil {
		return err
	}
	var err error
	if j.format, err = j.loadFormat(); err == nil {
		err = j.format.CheckTemplate()
	}
	if err != nil {
		return err
	}
	if j.format.Source() != j.format.Base().Source() {
		j.notef("using the chat template that was saved with the adapter")
	}
	prepareMethod := newGRPO
	switch c.Method {
	case "sft":
		prepareMethod = newSFT
	case "dpo":
		prepareMethod = newDPO
	}
	if rows {
		if j.method, err = prepareMethod(ctx, j.base, j.format, *c); err != nil {
			return err
		}
	}
	return j.team.equip(j.base, j.method)
}

// plan plans each device's memory, and loads the weights.
func (j *Job) plan(ctx context.Context) error {
	c := j.config
	train, eval := j.method.rows()
	j.notef("data: %d train rows, %d eval rows, %d steps", train, eval, totalSteps(c.Train, train))
	debug.FreeOSMemory() // what tokenising left would otherwise lie beside the plan

	needs := j.method.needs()
	needs.Train, needs.MemoryLimit, needs.PassTokens = true, int(c.Train.MemoryLimit), c.Train.PassTokens
	needs.ChatTokens = c.Train.ChatTokens
	if err := j.team.start(ctx, needs, c.Adapter != "" && (c.Method == "dpo" || c.Method == "grpo" && c.Train.KLCoef > 0)); err != nil {
		return err
	}
	j.engine = j.team.workers[0].engine
	for _, note := range j.team.notes() {
		j.notef("%s", note)
	}
	if c.Adapter == "" {
		j.adapter = nil // the seed gives it again, and it is as large as the gradient
	}
	j.notef("%s", j.describePlan())
	return nil
}

func (j *Job) describePlan() string {
	plan := j.engine.Plan()
	text := fmt.Sprintf("memory: %s planned; passes of %d tokens, %d layers recomputed",
		humanize.IBytesN(uint64(plan.Bytes()), 3), plan.PassTokens, len(j.checkpoint.Config.Recurrent)-plan.KeptLayers)
	if plan.Lanes > 0 {
		text += fmt.Sprintf(", up to %d sequences sampled at once", plan.Lanes)
	}
	return text
}

// chooseAdapter makes a fresh adapter, or checks the starting one against the config.
func (j *Job) chooseAdapter() error {
	t := j.config.Train
	switch {
	case j.adapter == nil:
		rank := cmp.Or(t.LoRARank, defaultRank)
		j.adapter = lora.New(j.checkpoint.Modules(), rank, cmp.Or(t.LoRAAlpha, 2*float64(rank)), random.Hash(uint64(t.Seed), streamAdapter))
	case t.LoRARank != 0 && t.LoRARank != j.adapter.Rank:
		return usage.Errorf("train.lora_rank is %d, but the adapter %s has rank %d; remove the key", t.LoRARank, j.config.Adapter, j.adapter.Rank)
	case t.LoRAAlpha != 0 && t.LoRAAlpha != j.adapter.Alpha:
		return usage.Errorf("train.lora_alpha is %g, but the adapter %s has alpha %g; remove the key", t.LoRAAlpha, j.config.Adapter, j.adapter.Alpha)
	}
	return nil
}

// Close frees the devices, and ends the rewards' processes and the other ranks.
func (j *Job) Close() {
	j.team.close(j.failure)
	j.device, j.engine = nil, nil // they were the team's
	if j.method != nil {
		j.method.close()
	}
	j.close()
}

func (j *Job) abandon(cause error) {
	j.failure = cause
	j.Close()
}
