package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"hone/engine"
	"hone/internal/config"
	"hone/internal/runs"
	"hone/internal/usage"
	"hone/kernels"
	"hone/model/weights"
	"hone/rl/internal/ranks"
)

// member is a worker of this process, or one that another process has.
type member interface {
	do(context.Context, order) (report any, err error)
}

// team is the devices that train a run. The trainer makes every decision, and gives each device its
// share of the work as an order. The first device is the trainer's own, and checkpoints come from it.
type team struct {
	members  []member
	workers  []*worker       // those of this process
	exchange *ranks.Exchange // nil unless there are other processes
	prints   *prints         // takes what their environments print
	setups   []setup         // of each member, once started
}

// open opens this process's devices, and links them to the rest. Even after an error, close must follow.
func (t *team) open(ctx context.Context, c config.Config, o Options) (err error) {
	if o.Rank.Count > 1 {
		if t.exchange, err = o.Rank.open(o.runDir); err != nil {
			return err
		}
	}
	if len(o.Devices) == 0 {
		o.Devices = c.DeviceNames()
	}
	names, err := kernels.Expand(o.Devices)
	if err != nil {
		return err
	} else if t.exchange != nil && len(names) > 1 {
		return usage.Errorf("a rank has one GPU, but this one was given %s; start a process for each", strings.Join(names, ", "))
	}
	devices, err := kernels.OpenAll(names, c.Precision)
	if err != nil {
		return err
	}
	for _, d := range devices {
		w := &worker{device: d, together: func(ctx context.Context, run func(context.Context) error) error { return run(ctx) }}
		t.members, t.workers = append(t.members, w), append(t.workers, w)
	}
	switch {
	case t.exchange != nil:
		return t.join(ctx, o.Rank)
	case len(devices) > 1:
		links, err := kernels.Connect(ctx, devices)
		for i, link := range links {
			t.workers[i].link = link
		}
		return err
	}
	return nil
}

// equip gives this process's workers what b has read.
func (t *team) equip(b *base, m method) (err error) {
	for _, w := range t.workers {
		if w.checkpoint, err = weights.Open(b.dir); err != nil {
			return err
		}
		w.adapter = b.adapter
		if g, ok := m.(*grpo); ok {
			w.env = g.env
		}
	}
	return nil
}

// ask gives each member an order, and returns their reports. The first error cancels the rest, as does a lost rank.
func ask[R any](ctx context.Context, t *team, orderFor func(member int) order) ([]R, error) {
	reports := make([]R, len(t.members))
	all, ctx := errgroup.WithContext(ctx)
	if t.exchange != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.exchange.Context(), cancel)()
	}
	var reported atomic.Int32
	allReported := make(chan struct{})
	for i, m := range t.members {
		all.Go(func() error {
			o := orderFor(i)
			report, err := m.do(ctx, o)
			reports[i], _ = report.(R)
			if int(reported.Add(1)) == len(t.members) {
				close(allReported)
			} else if _, plays := o.(playOrder); plays && i == 0 && err == nil { // another may wait long for a tool or a judge
				err = leaveToChat(ctx, t.workers[0].engine, allReported)
			}
			return err
		})
	}
	err := all.Wait()
	if errors.Is(err, context.Canceled) && t.exchange != nil {
		err = cmp.Or(context.Cause(t.exchange.Context()), err)
	}
	return reports, err
}

func everyone(o order) func(int) order { return func(int) order { return o } }

// start plans each device's memory and loads its weights. Only the first keeps room for chat.
func (t *team) start(ctx context.Context, o engine.Options, keepStart bool) (err error) {
	shares := 1
	if t.workers[0].device.Info().Host {
		shares = len(t.workers)
	}
	o.MemoryLimit = (o.MemoryLimit + shares - 1) / shares
	t.setups, err = ask[setup](ctx, t, func(i int) order {
		o := o
		if i > 0 {
			o.ChatTokens = 0
		}
		return startOrder{o, keepStart}
	})
	if usage.Is(err) && shares > 1 {
		return fmt.Errorf("%w. That is the share of each of %d CPU devices", err, shares)
	} else if err != nil {
		return err
	}
	for _, s := range t.setups {
		if s.Weights != t.setups[0].Weights {
			return usage.Errorf("%s has other weights than %s; give every machine the same model", s.name(), t.setups[0].name())
		}
	}
	return nil
}

// notes describes the started team, beyond this process's devices.
func (t *team) notes() (notes []string) {
	for _, s := range t.setups[len(t.workers):] {
		notes = append(notes, fmt.Sprintf("device: %s, of %s", s.Description, s.Rank))
	}
	for _, s := range t.setups {
		for _, line := range s.LeftOut {
			if s.Rank != "" {
				line += ", on " + s.Rank
			}
			notes = append(notes, line)
		}
	}
	if link := t.workers[0].link; link != nil {
		notes = append(notes, fmt.Sprintf("gradients: summed over %d devices through %s", len(t.members), link))
	}
	if tuning := t.workers[0].device.Info().Tuning; tuning != "" {
		notes = append(notes, "matmul: "+tuning)
	}
	return notes
}

// align gives the other devices the first one's state, and its kernels and size of pass where they can have them.
func (t *team) align(updates int) (err error) {
	if len(t.members) == 1 {
		return nil
	}
	ctx, first := context.Background(), t.workers[0].setup()
	if t.setups, err = ask[setup](ctx, t, everyone(alignOrder{first.Kernels, t.workers[0].device.Info().LibraryProducts, first.PassTokens})); err == nil {
		_, err = ask[any](ctx, t, everyone(adoptOrder{updates}))
	}
	return err
}

// String names all that decides rounding, beyond the first device's setup.
func (t *team) String() string {
	if len(t.members) == 1 {
		return "one device"
	}
	text := fmt.Sprintf("%d devices joined by %s", len(t.members), t.workers[0].link.Means)
	for i, s := range t.setups {
		if first := t.setups[0]; s.Kernels != first.Kernels || s.PassTokens != first.PassTokens {
			text += fmt.Sprintf(" (device %d with %s, and passes of %d tokens)", i, s.Kernels, s.PassTokens)
		}
	}
	return text
}

// update sums the devices' gradients, and has each apply the sum. applying is called when the weights are about to change.
func (t *team) update(o engine.AdamW, applying func()) (norm float64, err error) {
	ctx := context.Background() // a stop waits for it
	if len(t.members) > 1 {
		if _, err := ask[any](ctx, t, everyone(sumOrder{})); err != nil {
			return math.NaN(), err
		}
	}
	applying()
	norms, err := ask[float64](ctx, t, everyone(updateOrder{o}))
	if err != nil {
		return math.NaN(), err
	}
	// They have the same gradient, but GPUs of different models may round its norm apart.
	if i := slices.IndexFunc(norms, func(n float64) bool { return finite(n) != finite(norms[0]) || math.Abs(n-norms[0]) > 1e-4*norms[0] }); i >= 0 {
		return math.NaN(), fmt.Errorf("the summed gradient has the norm %g on %s and %g on %s, so one of them or their link is faulty; run `hone check`",
			norms[0], t.setups[0].name(), norms[i], t.setups[i].name())
	}
	if !finite(norms[0]) {
		return norms[0], engine.ErrNonFinite
	}
	return norms[0], nil
}

// uses pairs each device with its count of tokens.
func (t *team) uses(tokens []int64) []runs.DeviceUse {
	uses := make([]runs.DeviceUse, len(t.setups))
	for i, s := range t.setups {
		uses[i] = runs.DeviceUse{Name: s.name(), Tokens: tokens[i]}
	}
	return uses
}

// close frees the devices. cause is what the other processes are told, or nil if the run ended well.
func (t *team) close(cause error) {
	defer func() { *t = team{} }()
	var err error
	if t.exchange != nil {
		err = t.leave(cause)
	} else {
		var links []*kernels.Link
		for _, w := range t.workers {
			links = append(links, w.link)
		}
		err = kernels.CloseLinks(links)
	}
	if errors.Is(err, kernels.ErrStuck) {
		return // the end of the process frees them
	}
	for _, w := range t.workers {
		(&base{device: w.device, checkpoint: w.checkpoint, engine: w.engine}).close()
	}
}
