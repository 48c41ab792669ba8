package engine

import (
	"slices"

	"hone/kernels/ops"
	"hone/model"
)

// load is what a subtree needs of a pass, or what a pass can take.
type load struct{ tokens, segments, parents int }

func (a load) plus(b load) load {
	return load{a.tokens + b.tokens, a.segments + b.segments, a.parents + b.parents}
}

func (a load) within(b load) bool {
	return a.tokens <= b.tokens && a.segments <= b.segments && a.parents <= b.parents
}

func (n *node) ownLoad() load { return load{len(n.ids()), 1, min(len(n.children), 1)} }

func (n *node) subtreeLoad() load {
	total := n.ownLoad()
	for _, child := range n.children {
		total = total.plus(child.subtreeLoad())
	}
	return total
}

// pass is a part of a tree that runs at once.
type pass struct {
	ops.Pass
	nodes    []*node // one for each segment
	backward bool
	// The pass is the first to use the cache from start to end.
	start, end model.CacheSize
}

// scheduler cuts a tree into passes. The cache is a stack that holds the
// ancestors whose descendants are still to run, and above them one pass.
type scheduler struct {
	capacity load
	cache    model.CacheSize
	backward bool
	passes   []*pass
}

func schedule(root *node, capacity load, cache model.CacheSize, backward bool) []*pass {
	s := scheduler{capacity: capacity, cache: cache, backward: backward}
	s.run(root.children, model.CacheSize{})
	return s.passes
}

// capacityAbove returns what a pass can take when the stack is filled up to top.
func (s *scheduler) capacityAbove(top model.CacheSize) load {
	return load{min(s.capacity.tokens, s.cache.Rows-top.Rows), s.capacity.segments, min(s.capacity.parents, s.cache.Slots-top.Slots)}
}

// run schedules the subtrees of siblings. Those that fit a pass are packed into
// passes whole, in order, and cost no recomputation.
func (s *scheduler) run(siblings []*node, top model.CacheSize) {
	var whole []*node
	var used load
	flush := func() {
		if len(whole) > 0 {
			s.open(top, s.backward).addSubtrees(whole, 0)
		}
		whole, used = nil, load{}
	}
	for _, n := range siblings {
		need := n.subtreeLoad()
		if !need.within(s.capacityAbove(top)) {
			s.runApart(n, top)
			continue
		}
		if !used.plus(need).within(s.capacityAbove(top)) {
			flush()
		}
		whole, used = append(whole, n), used.plus(need)
	}
	flush()
}

// runApart schedules a node whose subtree is too large for one pass: the node
// forward, then its children, then the node again with their gradients.
func (s *scheduler) runApart(n *node, top model.CacheSize) {
	if len(n.ids()) > s.capacity.tokens {
		// The short piece goes first, since the last is the one never recomputed.
		n.split((len(n.ids())-1)%s.capacity.tokens + 1)
	}
	first := s.open(top, false)
	first.add(n, 0)
	if !s.backward {
		s.run(n.children, first.end)
		return
	}
	// Children that fit beside the node share its second pass.
	var beside, apart []*node
	used := n.ownLoad()
	for _, child := range n.children {
		if both := used.plus(child.subtreeLoad()); both.within(s.capacityAbove(top)) {
			beside, used = append(beside, child), both
		} else {
			apart = append(apart, child)
		}
	}
	s.run(apart, first.end)
	second := s.open(first.end, true)
	second.addPlaced(n, 0)
	second.addSubtrees(beside, 1)
}

func (s *scheduler) open(top model.CacheSize, backward bool) *pass {
	p := &pass{backward: backward, start: top, end: top}
	s.passes = append(s.passes, p)
	return p
}

// addSubtrees adds whole subtrees, level by level.
func (p *pass) addSubtrees(roots []*node, level int) {
	next := len(p.nodes)
	for _, n := range roots {
		p.add(n, level)
	}
	for ; next < len(p.nodes); next++ {
		for _, child := range p.nodes[next].children {
			p.add(child, p.Segments[next].Level+1)
		}
	}
}

// add gives a node its place in the cache, and adds it.
func (p *pass) add(n *node, level int) {
	n.spans, n.slot = n.parent.spans, ops.NoSlot
	// The pieces of a long row extend one list, as copies would grow with the square of its length.
	if len(n.parent.children) > 1 {
		n.spans = slices.Clone(n.spans)
	}
	for i := 0; i < len(n.ids()); i += ops.MaxSpan {
		n.spans = append(n.spans, ops.Span{Row: p.end.Rows + i, Len: min(ops.MaxSpan, len(n.ids())-i), Position: n.position + i})
	}
	p.end.Rows += len(n.ids())
	if len(n.children) > 0 {
		n.slot = p.end.Slots
		p.end.Slots++
	}
	p.addPlaced(n, level)
}

func (p *pass) addPlaced(n *node, level int) {
	p.Segments = append(p.Segments, ops.Segment{
		Start: len(p.IDs), Len: len(n.ids()), Position: n.position, Spans: n.spans, From: n.parent.slot, To: n.slot, Level: level,
	})
	p.IDs = append(p.IDs, n.ids()...)
	p.nodes = append(p.nodes, n)
}
