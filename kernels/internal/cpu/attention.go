package cpu

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"

	"hone/kernels/internal/ops"
)

const (
	taskQueries = 192            // queries that share the work of transposing keys
	bandQueries = 48             // queries whose scores exist at once
	chunkKeys   = 256            // keys whose scores exist at once
	chunkStride = chunkKeys + 16 // not a power of two, to spread a column over the cache's sets
)

func attentionScratch(l ops.Limits) int {
	s := l.Attention
	if s.Heads == 0 {
		return 0
	}
	rows := max(taskQueries, s.Heads/s.KVHeads)
	return 3*arenaFloats(rows*s.Dim) + 2*arenaFloats(rows, s.Dim*chunkStride, bandQueries*chunkStride)
}

// queries are those of some consecutive tokens of a segment that use one
// key-value head. They are numbered by token, then by head.
type queries struct {
	segment       *ops.Segment
	first, tokens int // in the segment
	kvHead        int
	group, dim    int
}

func (q queries) len() int { return q.tokens * q.group }

// place returns the row of the pass, and the head, of query i.
func (q queries) place(i int) (row, head int) {
	return q.segment.Start + q.first + i/q.group, q.kvHead*q.group + i%q.group
}

// in returns query i's part of a matrix of all heads.
func (q queries) in(m matrix, i int) []float32 {
	row, head := q.place(i)
	return m.part(row, head, q.dim)
}

// sees returns how many keys query i attends to.
func (q queries) sees(i int) int { return q.segment.Position + q.first + i/q.group + 1 }

// head returns the columns of a pool that these queries use.
func (q queries) head(pool matrix) matrix { return pool.colRange(q.kvHead*q.dim, (q.kvHead+1)*q.dim) }

func (q queries) scale() float32 { return float32(1 / math.Sqrt(float64(q.dim))) }

func (w *worker) gather(q queries, m matrix, scale float32) matrix {
	gathered := w.matrix(q.len(), q.dim)
	for i := range gathered.rows {
		w.scale(gathered.row(i), q.in(m, i), scale)
	}
	return gathered
}

func taskTokens(s ops.AttentionShape) int { return max(1, taskQueries/(s.Heads/s.KVHeads)) }

// eachQueries shares out the queries of the pass, the last and so the slowest first.
func (b *backend) eachQueries(s ops.AttentionShape, run func(w *worker, q queries)) {
	b.queries = b.queries[:0]
	for i := range slices.Backward(b.pass.Segments) {
		segment := &b.pass.Segments[i]
		pieces := ceilDiv(segment.Len, taskTokens(s))
		for piece := pieces - 1; piece >= 0; piece-- {
			from, to := share(segment.Len, pieces, piece)
			b.queries = append(b.queries, queries{segment, from, to - from, 0, s.Heads / s.KVHeads, s.Dim})
		}
	}
	b.each(len(b.queries)*s.KVHeads, func(w *worker, i int) {
		q := b.queries[i/s.KVHeads]
		q.kvHead = i % s.KVHeads
		run(w, q)
	})
}

// runs yields the rows of a pool that hold positions from first to end, each run with its distance from first.
func runs(pool matrix, spans []ops.Span, first, end int) iter.Seq2[int, matrix] {
	return func(yield func(int, matrix) bool) {
		i := sort.Search(len(spans), func(i int) bool { return spans[i].Position+spans[i].Len > first })
		for at := first; at < end; i++ {
			row, n := spans[i].Row+at-spans[i].Position, min(spans[i].Position+spans[i].Len, end)-at
			if !yield(at-first, pool.rowRange(row, row+n)) {
				return
			}
			at += n
		}
	}
}

func (w *worker) transposeRuns(dst, pool matrix, spans []ops.Span, first, end int) {
	for at, run := range runs(pool, spans, first, end) {
		w.transposeTo(dst.colRange(at, dst.cols), run)
	}
}

// weigh adds to out the rows of a pool from position first on, weighted by the columns of weights.
func (w *worker) weigh(out, weights, pool matrix, spans []ops.Span, first int) {
	for at, run := range runs(pool, spans, first, first+weights.cols) {
		w.product(out, weights.colRange(at, at+run.rows), run, 1)
	}
}

// bands yields the queries that see any of the keys from first to end, a few at
// a time, as tiles of scores just wide enough for their last query.
func (q queries) bands(first, end int) iter.Seq[tile] {
	return func(yield func(tile) bool) {
		for top := max(0, first+1-q.sees(0)) * q.group; top < q.len(); top += bandQueries {
			bottom := min(top+bandQueries, q.len())
			if !yield(tile{top, bottom, 0, min(q.sees(bottom-1), end) - first}) {
				return
			}
		}
	}
}

// score multiplies a band of x by transposed keys or values. It computes whole
// panels, which is faster, and leaves the surplus columns out of the result.
func (w *worker) score(room, x, transposed matrix, band tile) matrix {
	scores := room.rowRange(0, band.bottom-band.top).colRange(0, roundUp(band.right, w.panel))
	w.product(scores, band.rowsOf(x), transposed.colRange(0, scores.cols), 0)
	return scores.colRange(0, band.right)
}

func (b *backend) Attention(op ops.Attention) {
	s := op.Shape
	allQ, allOut, logSum := matrixOf(op.Q, s.QWidth()), matrixOf(op.Out, s.QWidth()), matrixOf(op.LogSum, s.Heads)
	keys, values := matrixOf(op.Keys, s.KVWidth()), matrixOf(op.Values, s.KVWidth())
	b.eachQueries(s, func(w *worker, q queries) {
		n, spans := q.len(), q.segment.Spans
		scaled, out, peaks, sums := w.gather(q, allQ, q.scale()), w.matrix(n, s.Dim), w.take(n), w.take(n)
		keysT, room := w.matrix(s.Dim, chunkStride), w.matrix(bandQueries, chunkStride)
		clear(out.data)
		for first := 0; first < q.sees(n-1); first += chunkKeys {
			end := min(first+chunkKeys, q.sees(n-1))
			w.transposeRuns(keysT, q.head(keys), spans, first, end)
			for band := range q.bands(first, end) {
				scores := w.score(room, scaled, keysT, band)
				for i := band.top; i < band.bottom; i++ {
					row := scores.row(i - band.top)
					seen := row[:min(q.sees(i), end)-first]
					if peak := w.maximum(seen); first == 0 {
						peaks[i], sums[i] = peak, 0
					} else if peak > peaks[i] {
						fade := exp(peaks[i] - peak)
						w.scale(out.row(i), out.row(i), fade)
						peaks[i], sums[i] = peak, sums[i]*fade
					}
					sum, _ := w.exp(seen, seen, peaks[i], 1)
					sums[i] += sum
					clear(row[len(seen):])
				}
				w.weigh(band.rowsOf(out), scores, q.head(values), spans, first)
			}
		}
		for i := range n {
			w.scale(q.in(allOut, i), out.row(i), 1/sums[i])
			if row, head := q.place(i); logSum.rows > 0 {
				logSum.row(row)[head] = peaks[i] + float32(math.Log(float64(sums[i])))
			}
		}
	})
}

// attentionGrad is what both halves of the backward need to know about some queries.
type attentionGrad struct {
	queries
	scaled, dOut   matrix
	logSums, means []float32
	p, dp          matrix // room for a band
}

func (w *worker) newAttentionGrad(op *ops.AttentionBackward, q queries) attentionGrad {
	width := op.Shape.QWidth()
	g := attentionGrad{
		q, w.gather(q, matrixOf(op.Q, width), q.scale()), w.gather(q, matrixOf(op.DOut, width), 1),
		w.take(q.len()), w.take(q.len()), w.matrix(bandQueries, chunkStride), w.matrix(bandQueries, chunkStride),
	}
	out, logSum := matrixOf(op.Out, width), matrixOf(op.LogSum, op.Shape.Heads)
	for i := range q.len() {
		row, head := q.place(i)
		g.logSums[i], g.means[i] = logSum.row(row)[head], w.dot(g.dOut.row(i), out.part(row, head, q.dim))
	}
	return g
}

// scoreBackward returns a band's probabilities, and the gradient of its scores, for the keys from first on.
func (w *worker) scoreBackward(g *attentionGrad, keysT, valuesT matrix, first int, band tile) (p, dScores matrix) {
	p, dScores = w.score(g.p, g.scaled, keysT, band), w.score(g.dp, g.dOut, valuesT, band)
	for r := range p.rows {
		i := band.top + r
		seen := min(g.sees(i)-first, p.cols)
		w.softmaxBackward(p.row(r)[:seen], dScores.row(r), g.logSums[i], g.means[i])
		clear(p.row(r)[seen:])
		clear(dScores.row(r)[seen:])
	}
	return p, dScores
}

// AttentionBackward computes the scores twice, so that each gradient has one owner and a fixed order of sums.
func (b *backend) AttentionBackward(op ops.AttentionBackward) {
	b.queryGradients(&op)
	b.keyGradients(&op)
}

func (b *backend) queryGradients(op *ops.AttentionBackward) {
	s := op.Shape
	keys, values, allDQ := matrixOf(op.Keys, s.KVWidth()), matrixOf(op.Values, s.KVWidth()), matrixOf(op.DQ, s.QWidth())
	b.eachQueries(s, func(w *worker, q queries) {
		n, spans := q.len(), q.segment.Spans
		g, dq := w.newAttentionGrad(op, q), w.matrix(n, s.Dim)
		keysT, valuesT := w.matrix(s.Dim, chunkStride), w.matrix(s.Dim, chunkStride)
		clear(dq.data)
		for first := 0; first < q.sees(n-1); first += chunkKeys {
			end := min(first+chunkKeys, q.sees(n-1))
			w.transposeRuns(keysT, q.head(keys), spans, first, end)
			w.transposeRuns(valuesT, q.head(values), spans, first, end)
			for band := range q.bands(first, end) {
				_, dScores := w.scoreBackward(&g, keysT, valuesT, first, band)
				w.weigh(band.rowsOf(dq), dScores, q.head(keys), spans, first)
			}
		}
		for i := range n {
			w.scale(q.in(allDQ, i), dq.row(i), q.scale())
		}
	})
}

// sighting says that a segment attends to a span.
type sighting struct {
	ops.Span
	segment *ops.Segment
}

// sortSightings lists those of the pass by span, and within a span in the order of the segments.
func (b *backend) sortSightings() {
	for i := range b.pass.Segments {
		for _, span := range b.pass.Segments[i].Spans {
			b.sightings = append(b.sightings, sighting{span, &b.pass.Segments[i]})
		}
	}
	slices.SortFunc(b.sightings, func(x, y sighting) int { return cmp.Or(x.Row-y.Row, x.segment.Start-y.segment.Start) })
}

func (b *backend) keyGradients(op *ops.AttentionBackward) {
	if len(b.sightings) == 0 {
		b.sortSightings()
	}
	s := op.Shape
	b.each(len(b.sightings)*s.KVHeads, func(w *worker, task int) {
		i, q := task/s.KVHeads, queries{kvHead: task % s.KVHeads, group: s.Heads / s.KVHeads, dim: s.Dim}
		span := b.sightings[i].Span
		if i > 0 && b.sightings[i-1].Row == span.Row {
			return // a span's first sighting does the work of all
		}
		of := func(pool ops.Buffer) matrix {
			return q.head(matrixOf(pool, s.KVWidth())).rowRange(span.Row, span.Row+span.Len)
		}
		dKeys, dValues := of(op.DKeys), of(op.DValues)
		keysT, valuesT := w.matrix(s.Dim, ops.MaxSpan), w.matrix(s.Dim, ops.MaxSpan)
		w.transposeTo(keysT, of(op.Keys))
		w.transposeTo(valuesT, of(op.Values))
		for used := w.used; i < len(b.sightings) && b.sightings[i].Row == span.Row; i++ {
			q.segment, span = b.sightings[i].segment, b.sightings[i].Span
			for q.first = max(0, span.Position-q.segment.Position); q.first < q.segment.Len; q.first += q.tokens {
				q.tokens = min(taskTokens(s), q.segment.Len-q.first)
				g := w.newAttentionGrad(op, q)
				for band := range q.bands(span.Position, span.Position+span.Len) {
					p, dScores := w.scoreBackward(&g, keysT, valuesT, span.Position, band)
					w.productT(dValues.rowRange(0, p.cols), p, band.rowsOf(g.dOut), 1)
					w.productT(dKeys.rowRange(0, p.cols), dScores, band.rowsOf(g.scaled), 1)
				}
				w.release(used)
			}
		}
	})
}
