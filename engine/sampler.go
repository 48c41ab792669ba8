package engine

import (
	"context"
	"errors"
	"math"
	"slices"

	"hone/internal/random"
	"hone/kernels"
	"hone/model"
)

// ErrBrokenModel means that a forward pass gave NaN or infinity.
var ErrBrokenModel = errors.New("the model's output is not finite: its weights or its adapter hold NaN, infinity or huge values")

// Request asks for one or more continuations of a prompt, which is computed once.
type Request struct {
	Prompt []int32
	// Seeds has one entry for each sample. A sample depends on its seed and its
	// request alone, never on what else is being sampled.
	Seeds     []uint64
	MaxTokens int
	Stop      []int32

	Temperature float32 // 0 is greedy
	TopK        int     // 0 is off
	TopP        float32 // 0 or 1 is off
}

// Sample is a finished continuation.
type Sample struct {
	Request, Index int // the place among the requests, and in Seeds
	IDs            []int32
	// LogProbs are those of the softmax at the request's temperature, before top-k and top-p.
	LogProbs []float32
	Stopped  bool // the last id is a stop token; otherwise MaxTokens ended it
}

// Content returns the ids without the stop token.
func (s Sample) Content() []int32 {
	if s.Stopped {
		return s.IDs[:len(s.IDs)-1]
	}
	return s.IDs
}

// sampler decodes many sequences at once, and admits waiting ones as others
// finish. It borrows the engine's arena, so it ends with the engine's next
// batch, update or sampler.
type sampler struct {
	engine  *Engine
	adapter *model.Adapter
	turn    int
	added   int

	waiting      []*group // in order; only the first can be partly admitted
	running      []*sequence
	pages, slots freeList
}

// sampleSpace is the arena's layout while sampling.
type sampleSpace struct {
	workspace      *model.Workspace
	cache          *model.Cache
	draws, results kernels.Buffer
}

// group is a request under way. It caches all of the prompt but the last token,
// which each sample feeds in as its first step.
type group struct {
	Request
	number int
	pages  []int
	slot   int
	filled int // prompt tokens in the cache

	admitted, started, finished int // samples
}

// sequence is a sample under way.
type sequence struct {
	Sample
	group *group
	pages []int
	slot  int
	spans []kernels.Span
}

// Generate samples every request, and hands each sample over as it finishes.
func (e *Engine) Generate(ctx context.Context, policy Policy, requests []Request, finished func(Sample) error) error {
	s := e.newSampler(policy)
	for _, r := range requests {
		if _, err := s.add(r); err != nil {
			return err
		}
	}
	for !s.idle() {
		if err := ctx.Err(); err != nil {
			return err
		}
		samples, err := s.step()
		if err != nil {
			return err
		}
		for _, sample := range samples {
			if err := finished(sample); err != nil {
				return err
			}
		}
	}
	return nil
}

// newSampler returns an idle sampler.
func (e *Engine) newSampler(policy Policy) *sampler {
	e.turn++
	return &sampler{engine: e, adapter: e.adapters[policy], turn: e.turn, pages: newFreeList(e.plan.pages), slots: newFreeList(e.plan.slots())}
}

// add queues a request, and returns its number, counted from 0.
func (s *sampler) add(r Request) (int, error) {
	if s.engine.plan.Lanes == 0 {
		return 0, errors.New("engine: sampling needs Options.Lanes")
	}
	if len(r.Seeds) == 0 || r.MaxTokens < 1 {
		return 0, errors.New("engine: a request needs a seed, and room for a token")
	}
	if err := s.engine.checkIDs(r.Prompt, r.MaxTokens); err != nil {
		return 0, err
	}
	if r.TopP == 0 {
		r.TopP = 1
	}
	s.waiting = append(s.waiting, &group{Request: r, number: s.added, slot: kernels.NoSlot})
	s.added++
	return s.added - 1, nil
}

// idle reports whether every sample has been returned.
func (s *sampler) idle() bool { return len(s.waiting) == 0 && len(s.running) == 0 }

// step admits what fits, gives each running sequence one more token, and returns those that finished.
func (s *sampler) step() ([]Sample, error) {
	if s.turn != s.engine.turn {
		return nil, errors.New("engine: this sampler's cache has been given to other work")
	}
	if s.idle() {
		return nil, nil
	}
	s.prefill(s.admit())
	tokens, logProbs, err := s.decode()
	if err != nil {
		return nil, err
	}
	var finished []Sample
	running := s.running[:0]
	for i, q := range s.running {
		if math.IsNaN(float64(logProbs[i])) {
			return nil, ErrBrokenModel
		}
		if s.extend(q, tokens[i], logProbs[i]) {
			finished = append(finished, q.Sample)
		} else {
			running = append(running, q)
		}
	}
	s.running = running
	return finished, nil
}

// admit starts waiting samples in order, and returns the groups whose prompts
// are new. A sample takes every page that it could need, so it always finishes.
func (s *sampler) admit() []*group {
	var fresh []*group
	for len(s.waiting) > 0 && len(s.running) < s.engine.plan.Lanes {
		g := s.waiting[0]
		promptPages, promptSlots := 0, 0
		if g.admitted == 0 {
			promptPages = pagesFor(len(g.Prompt) - 1)
			promptSlots = min(promptPages, 1)
		}
		if len(s.pages) < promptPages+pagesFor(g.MaxTokens) || len(s.slots) < promptSlots+1 {
			break
		}
		if promptPages > 0 {
			g.pages, g.slot = s.pages.take(promptPages), s.slots.take(1)[0]
			fresh = append(fresh, g)
		}
		s.running = append(s.running, &sequence{
			Sample: Sample{Request: g.number, Index: g.admitted},
			group:  g, pages: s.pages.take(pagesFor(g.MaxTokens)), slot: s.slots.take(1)[0], spans: spansOf(g.pages, len(g.Prompt)-1),
		})
		if g.admitted++; g.admitted == len(g.Seeds) {
			s.waiting = s.waiting[1:]
		}
	}
	return fresh
}

// prefill caches the groups' prompts. A long prompt is cut at multiples of the
// pass size, counted from its own start, so its neighbours cannot change its bits.
func (s *sampler) prefill(groups []*group) {
	capacity := s.engine.plan.capacity()
	for len(groups) > 0 {
		p := new(kernels.Pass)
		groups = slices.DeleteFunc(groups, func(g *group) bool {
			piece := g.Prompt[g.filled:min(g.filled+capacity.tokens, len(g.Prompt)-1)]
			if len(p.IDs)+len(piece) > capacity.tokens || len(p.Segments) == capacity.segments {
				return false
			}
			segment := kernels.Segment{
				Start: len(p.IDs), Len: len(piece), Position: g.filled, Spans: spansOf(g.pages, g.filled+len(piece)), From: g.slot, To: g.slot,
			}
			if g.filled == 0 {
				segment.From = kernels.NoSlot
			}
			p.IDs, p.Segments = append(p.IDs, piece...), append(p.Segments, segment)
			g.filled += len(piece)
			return g.filled == len(g.Prompt)-1
		})
		s.forward(p)
	}
}

// decode feeds each running sequence its last token, and draws the next.
func (s *sampler) decode() (tokens []int32, logProbs []float32, err error) {
	n := len(s.running)
	p := &kernels.Pass{Decode: true, IDs: make([]int32, n), Segments: make([]kernels.Segment, n)}
	draws := make([]float32, 0, n*kernels.DrawLen)
	for i, q := range s.running {
		g, drawn := q.group, len(q.IDs)
		position := len(g.Prompt) - 1 + drawn
		if drawn%pageRows == 0 {
			q.spans = append(q.spans, kernels.Span{Row: q.pages[drawn/pageRows] * pageRows, Position: position})
		}
		q.spans[len(q.spans)-1].Len++
		p.Segments[i] = kernels.Segment{Start: i, Len: 1, Position: position, Spans: q.spans, From: q.slot, To: q.slot}
		if drawn == 0 { // reading the prompt's state and writing its own is the fork
			p.IDs[i], p.Segments[i].From = g.Prompt[position], g.slot
		} else {
			p.IDs[i] = q.IDs[drawn-1]
		}
		draws = append(draws, g.Temperature, float32(g.TopK), g.TopP, random.Uniform(g.Seeds[q.Index], uint64(drawn)))
	}
	device, space := s.engine.device, &s.engine.sampleSpace
	results := space.results.Slice(0, 2*n)
	device.Sample(kernels.Sample{
		Token: results.Slice(0, n), LogProb: results.View(n*kernels.I32.Size(), kernels.F32, n),
		Draws: upload(device, space.draws, draws), X: s.forward(p), W: s.engine.model.Head(),
	})
	both := make([]int32, 2*n)
	err = device.Download(kernels.AsBytes(both), results)
	logProbs = make([]float32, n)
	copy(kernels.AsBytes(logProbs), kernels.AsBytes(both[n:]))
	return both[:n], logProbs, err
}

func (s *sampler) forward(p *kernels.Pass) kernels.Buffer {
	space := &s.engine.sampleSpace
	return s.engine.model.Forward(model.Run{Pass: p, Workspace: space.workspace, Cache: space.cache, Adapter: s.adapter})
}

// extend appends a token, frees what is no longer needed, and reports whether the sequence is finished.
func (s *sampler) extend(q *sequence, token int32, logProb float32) bool {
	g := q.group
	if len(q.IDs) == 0 {
		if g.started++; g.started == len(g.Seeds) && g.slot != kernels.NoSlot {
			s.slots.give(g.slot)
		}
	}
	q.IDs, q.LogProbs = append(q.IDs, token), append(q.LogProbs, logProb)
	q.Stopped = slices.Contains(g.Stop, token)
	if !q.Stopped && len(q.IDs) < g.MaxTokens {
		return false
	}
	s.slots.give(q.slot)
	s.pages.give(q.pages...)
	if g.finished++; g.finished == len(g.Seeds) {
		s.pages.give(g.pages...)
	}
	return true
}
