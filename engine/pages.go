package engine

import (
	"slices"

	"hone/kernels/ops"
)

// pageRows is the number of keys in a page of the sampler's cache.
const pageRows = ops.MaxSpan

func pagesFor(tokens int) int { return (tokens + pageRows - 1) / pageRows }

// chain is consecutive tokens in the sampler's cache: their keys in pages, and the state after them in a slot.
type chain struct {
	parent *chain // the tokens before these, or nil
	ids    []int32
	pages  []int
	slot   int
}

// end returns the position after the chain's last token.
func (c *chain) end() int {
	if c == nil {
		return 0
	}
	return c.parent.end() + len(c.ids)
}

// appendSpans lists every key up to the chain's end. A chain starts a page, so
// the lengths depend on its own history alone.
func (c *chain) appendSpans(spans []ops.Span) []ops.Span {
	if c == nil {
		return spans
	}
	spans = c.parent.appendSpans(spans)
	start := c.parent.end()
	for i := 0; i < len(c.ids); i += pageRows {
		spans = append(spans, ops.Span{Row: c.pages[i/pageRows] * pageRows, Len: min(pageRows, len(c.ids)-i), Position: start + i})
	}
	return spans
}

// feed extends the chain by ids, and adds the segment that computes them to p.
func (c *chain) feed(p *ops.Pass, ids ...int32) {
	segment := ops.Segment{Start: len(p.IDs), Len: len(ids), Position: c.end(), From: c.slot, To: c.slot}
	if len(c.ids) == 0 { // reading the parent's state and writing its own is the fork
		segment.From = ops.NoSlot
		if c.parent != nil {
			segment.From = c.parent.slot
		}
	}
	c.ids = append(c.ids, ids...)
	segment.Spans = c.appendSpans(make([]ops.Span, 0, pagesFor(c.end())+1))
	p.IDs, p.Segments = append(p.IDs, ids...), append(p.Segments, segment)
}

// freeList holds unused pages or slots. The last given back is the first taken,
// so that a light load touches little memory.
type freeList []int

func newFreeList(n int) freeList {
	list := make(freeList, n)
	for i := range list {
		list[i] = n - 1 - i
	}
	return list
}

func (l *freeList) take(n int) []int {
	rest := len(*l) - n
	taken := slices.Clone((*l)[rest:])
	*l = (*l)[:rest]
	return taken
}

func (l *freeList) give(items ...int) { *l = append(*l, items...) }
