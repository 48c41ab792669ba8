package rl

import (
	"context"
	"fmt"
	"io"

	"hone/engine"
	"hone/internal/hub"
	"hone/internal/runs"
	"hone/kernels"
	"hone/lora"
	"hone/model/chat"
	"hone/model/weights"
)

// ModelOptions names a model and where to run it.
type ModelOptions struct {
	Model     string // a folder or a hub name
	Adapter   string // a PEFT folder or a run; optional
	Device    string // auto, cpu, cuda or cuda:N
	Precision string // bf16 or f32
	Log       io.Writer
}

// base is an open device and a model's files. The weights are read only by
// start, so that every cheap check comes first.
type base struct {
	log        io.Writer
	notes      []string // what has been logged
	prints     prints   // the environment's
	rank       Rank
	dir        string
	stamps     map[string]string // of the files in dir
	device     *kernels.Device
	checkpoint *weights.Checkpoint
	adapter    *lora.Adapter
	adapterDir string // that readModel read it from
	engine     *engine.Engine
}

func newBase(log io.Writer) *base {
	b := &base{log: log}
	if b.log == nil {
		b.log = io.Discard
	}
	b.prints.console = b.log
	return b
}

func openBase(ctx context.Context, o ModelOptions) (_ *base, err error) {
	b := newBase(o.Log)
	defer func() {
		if err != nil {
			b.close()
		}
	}()
	if b.device, err = kernels.Open(o.Device, o.Precision); err != nil {
		return nil, err
	}
	b.notef("device: %s", b.device)
	if err = b.readModel(ctx, o.Model, o.Adapter); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *base) readModel(ctx context.Context, model, adapter string) (err error) {
	if b.dir, err = hub.Resolve(ctx, model, b.log); err != nil {
		return err
	}
	b.stamps = runs.StampModel(b.dir)
	if b.checkpoint, err = weights.Open(b.dir); err != nil || adapter == "" {
		return err
	}
	if b.adapterDir, err = runs.ResolveAdapter(adapter); err == nil {
		b.adapter, err = lora.Load(b.adapterDir, b.checkpoint.Modules())
	}
	return err
}

// loadFormat reads the model's tokenizer and template, or those saved beside its adapter.
func (b *base) loadFormat() (*chat.Format, error) { return chat.LoadAdapted(b.dir, b.adapterDir) }

func (b *base) notef(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	b.notes = append(b.notes, note)
	_, _ = fmt.Fprintln(b.log, note)
}

func (b *base) start(ctx context.Context, o engine.Options) (err error) {
	o.Adapter = b.adapter
	b.engine, err = engine.New(ctx, b.device, b.checkpoint, o)
	for _, line := range b.device.LeftOut() { // tuning may have added to them
		b.notef("%s", line)
	}
	return err
}

func (b *base) close() {
	if b.engine != nil {
		b.engine.Close()
	}
	if b.checkpoint != nil {
		_ = b.checkpoint.Close() // only read
	}
	if b.device != nil {
		_ = b.device.Close() // any failure has surfaced at a sync
	}
}

// checkIDs refuses ids that the embedding has no row for.
func (b *base) checkIDs(ids []int32) error {
	for _, id := range ids {
		if vocab := b.checkpoint.Config.Vocab; id < 0 || int(id) >= vocab {
			return fmt.Errorf("token id %d is outside the model's 0 to %d; use the model's own tokenizer", id, vocab-1)
		}
	}
	return nil
}
