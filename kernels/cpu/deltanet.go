package cpu

import "hone/kernels/ops"

// chunkTokens is how many steps of the delta rule are taken at once, as matrix products.
const chunkTokens = 32

func deltaScratch(l ops.Limits) int {
	s := l.Delta
	if s.ValueHeads == 0 {
		return 0
	}
	states := 1
	if l.Backward {
		states = ceilDiv(l.Tokens, chunkTokens) + 3
	}
	// A chunk and its backward take fewer than 40 matrices between them.
	return states*arenaFloats(s.KeyDim*s.ValueDim) + 40*arenaFloats(chunkTokens*max(chunkTokens, s.KeyDim, s.ValueDim))
}

// deltaHead is one value head's view of some tokens' inputs, or of their gradients.
type deltaHead struct{ q, k, v, g, beta matrix }

func deltaHeadOf(qkv, gates ops.Buffer, s ops.DeltaShape, segment *ops.Segment, head int) deltaHead {
	key := head / (s.ValueHeads / s.KeyHeads)
	columns := func(h int) matrix { return convHeadOf(s, h).of(qkv, s.Channels(), segment) }
	scalars := matrixOf(gates, 2*s.ValueHeads).rowRange(segment.Start, segment.Start+segment.Len)
	return deltaHead{
		columns(key), columns(s.KeyHeads + key), columns(2*s.KeyHeads + head),
		scalars.colRange(head, head+1), scalars.colRange(s.ValueHeads+head, s.ValueHeads+head+1),
	}
}

func chunkOf(m matrix, i int) matrix {
	return m.rowRange(i*chunkTokens, min((i+1)*chunkTokens, m.rows))
}

func (h deltaHead) chunk(i int) deltaHead {
	return deltaHead{chunkOf(h.q, i), chunkOf(h.k, i), chunkOf(h.v, i), chunkOf(h.g, i), chunkOf(h.beta, i)}
}

// headOutputs returns one value head's part of a segment's outputs.
func headOutputs(out ops.Buffer, s ops.DeltaShape, segment *ops.Segment, head int) matrix {
	return tile{segment.Start, segment.Start + segment.Len, head * s.ValueDim, (head + 1) * s.ValueDim}.of(matrixOf(out, s.ValueWidth()))
}

// headState returns one value head's part of a slot, or nil for NoSlot.
func headState(pool ops.Buffer, index int, s ops.DeltaShape, head int) []float32 {
	if index == ops.NoSlot {
		return nil
	}
	size := s.KeyDim * s.ValueDim
	return slot(pool, index, s.StateLen())[head*size:][:size]
}

// copyState copies src, where nil stands for zeros.
func (w *worker) copyState(src []float32, s ops.DeltaShape) matrix {
	state := w.matrix(s.KeyDim, s.ValueDim)
	clear(state.data[copy(state.data, src):])
	return state
}

// chunk is the delta rule solved for a few tokens, given the state S before them.
type chunk struct {
	deltaHead
	fade   []float32 // the decay from before the chunk to each token
	betas  []float32
	decay  matrix // from token j to token i; zero above the diagonal
	kT, kk matrix // K' and K K'
	solver matrix // inverse(identity + what is below the diagonal of beta kk decay)
	r      matrix // V - fade K S
	u      matrix // what each token writes: solver (beta r)
}

// remaining returns the decay from each token to the end of the chunk.
func (c *chunk) remaining() []float32 { return c.decay.row(c.decay.rows - 1) }

// total returns the decay over the whole chunk.
func (c *chunk) total() float32 { return c.fade[len(c.fade)-1] }

// The helpers below return their result in scratch memory.

func (w *worker) times(a, b matrix) matrix {
	c := w.matrix(a.rows, b.cols)
	w.product(c, a, b, 0)
	return c
}

func (w *worker) transposed(m matrix) matrix {
	t := w.matrix(m.cols, m.rows)
	w.transposeTo(t, m)
	return t
}

func (w *worker) scaledRows(m matrix, scales []float32, sign float32) matrix {
	scaled := w.matrix(m.rows, m.cols)
	for i, scale := range scales {
		w.scale(scaled.row(i), m.row(i), sign*scale)
	}
	return scaled
}

func (w *worker) decayed(m matrix, c *chunk, sign float32) matrix {
	result := w.matrix(m.rows, m.cols)
	w.mul(result.data, m.data, c.decay.data, sign)
	return result
}

// solve builds decays as running products, which can only underflow; a quotient of them could be 0/0.
func (w *worker) solve(h deltaHead, state matrix) chunk {
	n := h.k.rows
	c := chunk{deltaHead: h, fade: w.take(n), betas: w.take(n), decay: w.matrix(n, n), kT: w.transposed(h.k), solver: w.matrix(n, n)}
	c.kk, c.r = w.times(h.k, c.kT), w.times(h.k, state)
	clear(c.decay.data)
	clear(c.solver.data)
	coefficients, fade := w.matrix(1, n), float32(1)
	for i := range n {
		step := exp(h.g.row(i)[0])
		fade *= step
		c.fade[i], c.betas[i] = fade, h.beta.row(i)[0]
		if i > 0 {
			w.scale(c.decay.row(i), c.decay.row(i-1), step)
			w.mul(coefficients.data, c.kk.row(i), c.decay.row(i), -c.betas[i])
			w.product(c.solver.rowRange(i, i+1), coefficients.colRange(0, i), c.solver.rowRange(0, i), 0)
		}
		c.decay.row(i)[i], c.solver.row(i)[i] = 1, 1
		w.mix(c.r.row(i), h.v.row(i), c.r.row(i), 1, -fade)
	}
	c.u = w.times(c.solver, w.scaledRows(c.r, c.betas, 1))
	return c
}

// advance takes the state to the end of the chunk.
func (w *worker) advance(state matrix, c *chunk) {
	w.product(state, c.kT, w.scaledRows(c.u, c.remaining(), 1), c.total())
}

// step is the delta rule for one token. It reads the state once, for both k and q, and then updates it.
func (w *worker) step(out []float32, state matrix, h deltaHead) {
	k, q, fade, beta := h.k.row(0), h.q.row(0), exp(h.g.row(0)[0]), h.beta.row(0)[0]
	probes := w.matrix(2, len(k))
	copy(probes.row(0), k)
	copy(probes.row(1), q)
	read := w.times(probes, state)
	u := read.rowRange(0, 1)
	w.mix(u.row(0), h.v.row(0), u.row(0), beta, -beta*fade)
	w.mix(out, read.row(1), u.row(0), fade, w.dot(k, q))
	if state.cols%(2*w.panel) == 0 {
		w.outer(&state.data[0], k, u.row(0), fade)
	} else {
		w.productT(state, h.k, u, fade)
	}
}

func (b *backend) DeltaNet(op ops.DeltaNet) {
	s := op.Shape
	b.eachHead(s.ValueHeads, s.KeyDim*s.ValueDim, func(w *worker, segment *ops.Segment, head int) {
		h, out := deltaHeadOf(op.QKV, op.Gates, s, segment, head), headOutputs(op.Out, s, segment, head)
		from, state := headState(op.State, segment.From, s, head), newMatrix(headState(op.State, segment.To, s, head), s.ValueDim)
		if segment.To == ops.NoSlot {
			state = w.copyState(from, s)
		} else if segment.To != segment.From {
			clear(state.data[copy(state.data, from):])
		}
		if segment.Len == 1 {
			w.step(out.row(0), state, h)
			return
		}
		for i, used := 0, w.used; i*chunkTokens < segment.Len; i++ {
			c := w.solve(h.chunk(i), state)
			w.product(chunkOf(out, i), w.scaledRows(c.q, c.fade, 1), state, 0)
			w.product(chunkOf(out, i), w.decayed(w.times(c.q, c.kT), &c, 1), c.u, 1)
			w.advance(state, &c)
			w.release(used)
		}
	})
}

// DeltaNetBackward gives a task a key head, since its value heads all add to the gradients of q and k.
func (b *backend) DeltaNetBackward(op ops.DeltaNetBackward) {
	s := op.Shape
	group := s.ValueHeads / s.KeyHeads
	b.eachHeadBackward(s.KeyHeads, func(w *worker, segment *ops.Segment, key int) {
		d := deltaHeadOf(op.DQKV, op.DGates, s, segment, key*group)
		for t := range segment.Len {
			clear(d.q.row(t))
			clear(d.k.row(t))
		}
		for head := key * group; head < (key+1)*group; head++ {
			w.deltaBackward(&op, segment, head)
		}
	})
}

func (w *worker) deltaBackward(op *ops.DeltaNetBackward, segment *ops.Segment, head int) {
	defer w.release(w.used)
	s, chunks := op.Shape, ceilDiv(segment.Len, chunkTokens)
	h, d := deltaHeadOf(op.QKV, op.Gates, s, segment, head), deltaHeadOf(op.DQKV, op.DGates, s, segment, head)
	dOut, dState := headOutputs(op.DOut, s, segment, head), w.copyState(headState(op.DState, segment.To, s, head), s)
	states := w.matrix(chunks, s.KeyDim*s.ValueDim) // before each chunk
	before := func(i int) matrix { return newMatrix(states.row(i), s.ValueDim) }
	used := w.used

	clear(states.row(0)[copy(states.row(0), headState(op.State, segment.From, s, head)):])
	for i := range chunks - 1 {
		c := w.solve(h.chunk(i), before(i))
		copy(states.row(i+1), states.row(i))
		w.advance(before(i+1), &c)
		w.release(used)
	}
	for i := chunks - 1; i >= 0; i-- {
		c := w.solve(h.chunk(i), before(i))
		w.chunkBackward(d.chunk(i), dState, chunkOf(dOut, i), &c, before(i))
		w.release(used)
	}
	dFrom := headState(op.DState, segment.From, s, head)
	w.mix(dFrom, dFrom, dState.data, 1, 1)
}

// chunkBackward adds to the gradients of q and k, sets the others, and takes dState back to the chunk's start.
func (w *worker) chunkBackward(d deltaHead, dState, dOut matrix, c *chunk, state matrix) {
	n, qk := dOut.rows, w.times(c.q, c.kT)
	dU := w.times(w.scaledRows(c.k, c.remaining(), 1), dState)
	w.productT(dU, w.decayed(qk, c, 1), dOut, 1)
	dBetaR := w.times(w.transposed(c.solver), dU)
	uT := w.transposed(c.u)
	dQK, dBetaKK := w.decayed(w.times(dOut, uT), c, 1), w.decayed(w.times(dBetaR, uT), c, -1)
	for i := range n {
		dBetaKK.row(i)[i] = 0
		w.scale(d.v.row(i), dBetaR.row(i), c.betas[i])
		d.beta.row(i)[0] = w.dot(dBetaR.row(i), c.r.row(i)) + w.dot(dBetaKK.row(i), c.kk.row(i))
	}
	dKK := w.scaledRows(dBetaKK, c.betas, 1)

	// What q and k get from reading the first state, and k from writing to the last.
	dQS, dKS, stateT := w.scaledRows(dOut, c.fade, 1), w.scaledRows(d.v, c.fade, -1), w.transposed(state)
	dQRead, dKRead := w.times(dQS, stateT), w.times(dKS, stateT)
	dKWrite := w.times(w.scaledRows(c.u, c.remaining(), 1), w.transposed(dState))

	// A token's g scales every path from before it to itself or later. Summing
	// just those paths, from the last token back, avoids any cancellation.
	fromState, fromTokens, products := c.total()*w.dot(state.data, dState.data), w.take(n), w.take(n)
	for i := range n {
		fromTokens[i] = w.dot(dKWrite.row(i), c.k.row(i))
	}
	for i := n - 1; i >= 0; i-- {
		fromState += w.dot(dQRead.row(i), c.q.row(i)) + w.dot(dKRead.row(i), c.k.row(i))
		w.mul(products, dQK.row(i), qk.row(i), 1)
		w.mulAdd(products, dKK.row(i), c.kk.row(i))
		w.mix(fromTokens, fromTokens, products, 1, 1)
		d.g.row(i)[0] = fromState + w.dot(fromTokens[:i], ones)

		w.mix(d.q.row(i), d.q.row(i), dQRead.row(i), 1, 1)
		w.mix(d.k.row(i), d.k.row(i), dKRead.row(i), 1, 1)
		w.mix(d.k.row(i), d.k.row(i), dKWrite.row(i), 1, 1)
	}
	w.product(d.q, dQK, c.k, 1)
	w.productT(d.k, dQK, c.q, 1)
	w.mix(dKK.data, dKK.data, w.transposed(dKK).data, 1, 1)
	w.product(d.k, dKK, c.k, 1)

	w.productT(dState, c.q, dQS, c.total())
	w.product(dState, c.kT, dKS, 1)
}
