package engine

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"hone/internal/random"
	"hone/kernels/ops"
	"hone/model"
)

// ErrBrokenModel means that a forward pass gave NaN or infinity.
var ErrBrokenModel = errors.New("the model's output is not finite: its weights or its adapter hold NaN, infinity or huge values")

// decoder samples many turns at once, and admits waiting ones as others finish.
// One that borrows the engine's arena ends with the engine's next batch, update or decoder.
type decoder struct {
	engine   *Engine
	space    *sampleSpace
	plan     Plan
	adapters []*model.Adapter // by policy
	lease    int              // the engine's turn, or 0 if the memory is its own

	prompts map[promptKey]*prompt // of the open threads
	waiting []*thread             // oldest first
	running []*thread

	pages, slots freeList
	cached       []*prompt // those that hold pages, oldest first
	paused       []*thread // those that hold pages, and are not running

	steps, prefilled, swaps int
}

// sampleSpace is the arena's layout while sampling.
type sampleSpace struct {
	workspace      *model.Workspace
	cache          *model.Cache
	draws, results ops.Buffer
}

// prompt is the first context of some threads, without the last token, which each feeds in as its first step.
type prompt struct {
	chain
	key    promptKey
	tokens []int32
	// The threads that are open, that hold pages, and that are about to read the slot.
	open, resident, starting int
}

type promptKey struct {
	policy Policy
	tokens string
}

// thread is a conversation. Its chain holds what follows its prompt.
type thread struct {
	chain
	number int
	policy Policy
	prompt *prompt
	turn   *turn // nil between turns

	pausedAt int      // the step at which its last turn ended
	swapped  [][]byte // its pages and slot, while the host holds them
}

func newThread(number int, policy Policy) *thread {
	return &thread{number: number, policy: policy, chain: chain{slot: ops.NoSlot}}
}

// turn is a Turn under way.
type turn struct {
	Turn
	sample Sample
	last   bool          // the thread closes with it
	broken bool          // its last token was not finite
	done   chan<- Sample // for a Sampler
}

func (e *Engine) newDecoder() *decoder {
	e.turn++
	d := e.decoderIn(&e.sampleSpace, e.plan, e.adapters[:])
	d.lease = e.turn
	return d
}

func (e *Engine) decoderIn(space *sampleSpace, p Plan, adapters []*model.Adapter) *decoder {
	return &decoder{
		engine: e, space: space, plan: p, adapters: adapters,
		prompts: map[promptKey]*prompt{}, pages: newFreeList(p.pages), slots: newFreeList(p.slots()),
	}
}

func (e *Engine) checkTurn(t Turn) error {
	if e.plan.Lanes == 0 {
		return errors.New("engine: sampling needs Options.Lanes")
	}
	if t.MaxTokens < 1 {
		return errors.New("engine: a sample needs room for a token")
	}
	return e.checkIDs(t.Context, t.MaxTokens)
}

// begin queues a turn. A context that does not extend the thread's cache starts it afresh.
func (d *decoder) begin(t *thread, next *turn) {
	known := next.Context[:len(next.Context)-1]
	if t.prompt == nil || t.turn != nil || !hasPrefix(known, t.prompt.tokens) || !hasPrefix(known[len(t.prompt.tokens):], t.ids) {
		d.forget(t)
		key := promptKey{t.policy, string(ops.AsBytes(known))}
		if d.prompts[key] == nil {
			d.prompts[key] = &prompt{key: key, tokens: slices.Clone(known), chain: chain{slot: ops.NoSlot}}
		}
		t.prompt = d.prompts[key]
		t.prompt.open++
		t.parent = &t.prompt.chain
	}
	t.turn = next
	at, _ := slices.BinarySearchFunc(d.waiting, t, byAge)
	d.waiting = slices.Insert(d.waiting, at, t)
}

func byAge(a, b *thread) int { return cmp.Compare(a.number, b.number) }

func hasPrefix(ids, prefix []int32) bool {
	return len(ids) >= len(prefix) && slices.Equal(ids[:len(prefix)], prefix)
}

// forget abandons the thread's turn, if it has one, and frees all that it holds.
func (d *decoder) forget(t *thread) {
	if t.turn != nil {
		d.waiting, d.running, t.turn = without(d.waiting, t), without(d.running, t), nil
	}
	p := t.prompt
	if p == nil {
		return
	}
	d.vacate(t)
	t.prompt, t.ids, t.swapped = nil, nil, nil
	if p.open--; p.open == 0 {
		d.drop(p)
		delete(d.prompts, p.key)
	}
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// idle reports whether every turn has been returned.
func (d *decoder) idle() bool { return len(d.waiting) == 0 && len(d.running) == 0 }

// advance admits what fits, gives each running turn one more token, and returns those that finished.
// ErrBrokenModel ends the turns that it marks, and any other error the decoder.
func (d *decoder) advance(ctx context.Context) ([]*turn, error) {
	if d.lease != 0 && d.lease != d.engine.turn {
		return nil, errors.New("engine: this sampler's cache has been given to other work")
	}
	if err := d.admit(); err != nil {
		return nil, err
	}
	d.steps++
	for policy := range Policy(len(d.adapters)) {
		threads := slices.DeleteFunc(slices.Clone(d.running), func(t *thread) bool { return t.policy != policy })
		if len(threads) == 0 {
			continue
		}
		if err := d.catchUp(ctx, policy, threads); err != nil {
			return nil, err
		}
		if err := d.decode(policy, threads); err != nil {
			return nil, err
		}
	}
	for _, p := range d.cached {
		p.starting = 0
	}
	var finished []*turn
	d.running = slices.DeleteFunc(d.running, func(t *thread) bool {
		ended := t.turn.broken || t.turn.sample.Stopped || len(t.turn.sample.IDs) == t.turn.MaxTokens
		if ended {
			finished = append(finished, d.finish(t))
		}
		return ended
	})
	if slices.ContainsFunc(finished, isBroken) {
		return nil, ErrBrokenModel
	}
	return finished, nil
}

func isBroken(t *turn) bool { return t.broken }

func (d *decoder) finish(t *thread) *turn {
	finished := t.turn
	t.turn = nil
	if finished.last {
		d.forget(t)
	} else {
		d.pause(t)
	}
	return finished
}

// backlog is tokens that a chain has yet to take in.
type backlog struct {
	*chain
	rest []int32
}

// catchUp caches all of each new turn's context but its last token: first the prompts, then what tools and users added.
func (d *decoder) catchUp(ctx context.Context, policy Policy, threads []*thread) error {
	var work []*backlog
	for _, p := range d.cached {
		if p.key.policy == policy && len(p.ids) < len(p.tokens) {
			work = append(work, &backlog{&p.chain, p.tokens[len(p.ids):]})
		}
	}
	if err := d.prefill(ctx, policy, work); err != nil {
		return err
	}
	work = nil
	for _, t := range threads {
		if known := len(t.turn.Context) - 1; t.end() < known {
			work = append(work, &backlog{&t.chain, t.turn.Context[t.end():known]})
		}
	}
	return d.prefill(ctx, policy, work)
}

// prefill cuts a long backlog at multiples of the pass size, counted from its
// own start, so that its neighbours cannot change its bits.
func (d *decoder) prefill(ctx context.Context, policy Policy, work []*backlog) error {
	capacity := d.plan.capacity()
	for len(work) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		p := new(ops.Pass)
		work = slices.DeleteFunc(work, func(b *backlog) bool {
			n := min(len(b.rest), capacity.tokens)
			if len(p.IDs)+n > capacity.tokens || len(p.Segments) == capacity.segments {
				return false
			}
			b.feed(p, b.rest[:n]...)
			b.rest = b.rest[n:]
			return len(b.rest) == 0
		})
		d.prefilled += len(p.IDs)
		d.forward(policy, p)
	}
	return nil
}

// decode feeds each thread its last token, and draws the next.
func (d *decoder) decode(policy Policy, threads []*thread) error {
	n := len(threads)
	p := &ops.Pass{Decode: true, IDs: make([]int32, 0, n), Segments: make([]ops.Segment, 0, n)}
	draws := make([]float32, 0, n*ops.DrawLen)
	for _, t := range threads {
		before, drawn := t.turn.Context, len(t.turn.sample.IDs)
		if drawn > 0 {
			before = t.turn.sample.IDs
		}
		t.feed(p, before[len(before)-1])
		draws = append(draws, t.turn.Temperature, float32(t.turn.TopK), cmp.Or(t.turn.TopP, 1), random.Uniform(t.turn.Seed, uint64(drawn)))
	}
	device, space := d.engine.device, d.space
	results := space.results.Slice(0, 2*n)
	device.Sample(ops.Sample{
		Token: results.Slice(0, n), LogProb: results.View(n*ops.I32.Size(), ops.F32, n),
		Draws: upload(device, space.draws, draws), X: d.forward(policy, p), W: d.engine.model.Head(),
	})
	both := make([]int32, 2*n)
	if err := device.Download(ops.AsBytes(both), results); err != nil {
		return err
	}
	for i, t := range threads {
		token, logProb := both[i], math.Float32frombits(uint32(both[n+i]))
		if t.turn.broken = math.IsNaN(float64(logProb)); t.turn.broken {
			continue
		}
		s := &t.turn.sample
		s.IDs, s.LogProbs, s.Stopped = append(s.IDs, token), append(s.LogProbs, logProb), slices.Contains(t.turn.Stop, token)
	}
	return nil
}

func (d *decoder) forward(policy Policy, p *ops.Pass) ops.Buffer {
	return d.engine.model.Forward(model.Run{Pass: p, Workspace: d.space.workspace, Cache: d.space.cache, Adapter: d.adapters[policy]})
}
