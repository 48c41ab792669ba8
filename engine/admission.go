package engine

import (
	"slices"

	"hone/kernels/ops"
	"hone/model"
)

// patience is the number of decode steps for which a paused thread keeps its
// place. A quick tool answers sooner, and so costs no swap.
const patience = 8

// admit starts waiting turns, oldest thread first. A turn takes every page that
// it could need, so it always finishes; with nothing running, the oldest always fits.
func (d *decoder) admit() error {
	for len(d.waiting) > 0 && len(d.running) < d.plan.Lanes {
		t := d.waiting[0]
		for {
			pages, slots := t.lacks()
			if pages <= len(d.pages) && slots <= len(d.slots) {
				break
			}
			if freed, err := d.evict(t, slots > len(d.slots)); !freed {
				return err
			}
		}
		d.waiting, d.running = d.waiting[1:], append(d.running, t)
		d.house(t)
	}
	return nil
}

// turnPages returns the pages that the thread holds if its turn runs to the limit.
func (t *thread) turnPages() int {
	return pagesFor(len(t.turn.Context) - 1 + t.turn.MaxTokens - len(t.prompt.tokens))
}

// needsPromptSlot reports whether the turn forks from the prompt's state, or must compute the prompt again.
func (t *thread) needsPromptSlot() bool {
	return len(t.prompt.tokens) > 0 && (len(t.ids) == 0 || t.prompt.pages == nil)
}

// lacks returns what the thread's turn needs beyond what it and its prompt hold.
func (t *thread) lacks() (pages, slots int) {
	pages = t.turnPages() - len(t.pages) + pagesFor(len(t.prompt.tokens)) - len(t.prompt.pages)
	if t.slot == ops.NoSlot {
		slots++
	}
	if t.needsPromptSlot() && t.prompt.slot == ops.NoSlot {
		slots++
	}
	return pages, slots
}

// house gives a thread what it lacks.
func (d *decoder) house(t *thread) {
	p := t.prompt
	if t.needsPromptSlot() {
		if p.slot == ops.NoSlot { // computing it again gives the same bits
			p.slot, p.ids = d.slots.take(1)[0], p.ids[:0]
		}
		if p.pages == nil {
			p.pages, d.cached = d.pages.take(pagesFor(len(p.tokens))), append(d.cached, p)
		}
		p.starting++
	}
	if t.slot == ops.NoSlot {
		t.slot = d.slots.take(1)[0]
		p.resident++
	}
	t.pages = append(t.pages, d.pages.take(t.turnPages()-len(t.pages))...)
	d.paused = without(d.paused, t)
	if t.swapped != nil {
		for i, part := range d.memoryOf(t) {
			d.engine.device.Upload(part, t.swapped[i])
		}
		t.swapped = nil
	}
}

// evict frees one thing for t's sake, the cheapest to get back first.
func (d *decoder) evict(t *thread, slotsAreShort bool) (freed bool, err error) {
	for _, p := range d.cached {
		if p != t.prompt && p.resident == 0 {
			d.drop(p)
			return true, nil
		}
		if slotsAreShort && p.slot != ops.NoSlot && p.starting == 0 && (p != t.prompt || !t.needsPromptSlot()) {
			d.slots.give(p.slot)
			p.slot = ops.NoSlot
			return true, nil
		}
	}
	victims := slices.DeleteFunc(slices.Clone(d.paused), func(v *thread) bool {
		return v == t || len(d.running) > 0 && d.steps-v.pausedAt < patience
	})
	if len(victims) == 0 {
		return false, nil
	}
	err = d.swapOut(slices.MaxFunc(victims, byAge))
	return err == nil, err
}

// swapOut moves a paused thread to the host. Computing it again would be no
// substitute: prefill rounds differently from the decode steps that made it.
func (d *decoder) swapOut(t *thread) error {
	for _, part := range d.memoryOf(t) {
		saved := make([]byte, part.Bytes())
		if err := d.engine.device.Download(saved, part); err != nil {
			return err
		}
		t.swapped = append(t.swapped, saved)
	}
	d.swaps++
	d.vacate(t)
	return nil
}

// memoryOf returns the parts of the cache that hold a thread's own tokens.
func (d *decoder) memoryOf(t *thread) []ops.Buffer {
	cache := d.space.cache
	parts := cache.Range(model.CacheSize{Slots: t.slot}, model.CacheSize{Slots: t.slot + 1})
	for _, page := range t.pages[:pagesFor(len(t.ids))] {
		parts = append(parts, cache.Range(model.CacheSize{Rows: page * pageRows}, model.CacheSize{Rows: (page + 1) * pageRows})...)
	}
	return parts
}

// pause keeps a thread's tokens for its next turn, and frees the pages that it did not fill.
func (d *decoder) pause(t *thread) {
	used := pagesFor(len(t.ids))
	d.pages.give(t.pages[used:]...)
	t.pages, t.pausedAt, d.paused = t.pages[:used], d.steps, append(d.paused, t)
}

// vacate takes a thread out of the cache.
func (d *decoder) vacate(t *thread) {
	if t.slot != ops.NoSlot {
		d.paused = without(d.paused, t)
		t.prompt.resident--
		d.release(&t.chain)
	}
}

// drop takes a prompt out of the cache.
func (d *decoder) drop(p *prompt) {
	d.cached, p.ids = without(d.cached, p), nil
	d.release(&p.chain)
}

func (d *decoder) release(c *chain) {
	d.pages.give(c.pages...)
	if c.slot != ops.NoSlot {
		d.slots.give(c.slot)
	}
	c.pages, c.slot = nil, ops.NoSlot
}
