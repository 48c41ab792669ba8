package cpu

import (
	"cmp"
	"slices"

	"hone/kernels/ops"
)

// AttentionBackward gives each gradient one owner, and so a fixed order of sums.
// While there is a key-value head for every thread, one task does all of a head.
// The other heads are cut up by queries for DQ, then by keys for DKeys and
// DValues, which computes their scores twice. The sums are the same either way.
func (b *backend) AttentionBackward(op ops.AttentionBackward) {
	s := op.Shape
	all, whole := b.listQueries(s), s.KVHeads-s.KVHeads%len(b.workers)
	b.each(whole, func(w *worker, head int) {
		for _, q := range all {
			q.kvHead = head
			w.release(0)
			w.queryGradients(&op, q, true)
		}
	})
	if whole == s.KVHeads {
		return
	}
	b.eachQueries(s, whole, func(w *worker, q queries) { w.queryGradients(&op, q, false) })
	sightings, heads := b.listSightings(), s.KVHeads-whole
	b.each(len(sightings)*heads, func(w *worker, task int) {
		if i := task / heads; i == 0 || sightings[i-1].Row != sightings[i].Row {
			w.keyGradients(&op, sightings[i:], whole+task%heads)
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

// addToKeys adds a band's part to the gradients of some keys and their values.
func (w *worker) addToKeys(dKeys, dValues matrix, g *attentionGrad, p, dScores matrix, band tile) {
	w.productT(dKeys, dScores, band.rowsOf(g.scaled), 1)
	w.productT(dValues, p, band.rowsOf(g.dOut), 1)
}

// queryGradients sets the gradient of some queries, and can add their part to those of the keys and values.
func (w *worker) queryGradients(op *ops.AttentionBackward, q queries, keysToo bool) {
	s, n, spans := op.Shape, q.len(), q.segment.Spans
	head := func(pool ops.Buffer) matrix { return q.head(matrixOf(pool, s.KVWidth())) }
	keys, values, dKeys, dValues := head(op.Keys), head(op.Values), head(op.DKeys), head(op.DValues)
	g, dq := w.newAttentionGrad(op, q), w.matrix(n, s.Dim)
	keysT, valuesT := w.matrix(s.Dim, chunkStride), w.matrix(s.Dim, chunkStride)
	clear(dq.data)
	for first := 0; first < q.sees(n-1); first += chunkKeys {
		end := min(first+chunkKeys, q.sees(n-1))
		for at, run := range runs(spans, first, end) {
			w.transposeTo(keysT.colRange(at, chunkStride), keys.span(run))
			w.transposeTo(valuesT.colRange(at, chunkStride), values.span(run))
		}
		for band := range q.bands(first, end) {
			p, dScores := w.scoreBackward(&g, keysT, valuesT, first, band)
			w.weigh(band.rowsOf(dq), dScores, keys, spans, first)
			if keysToo {
				for at, run := range runs(spans, first, first+p.cols) {
					w.addToKeys(dKeys.span(run), dValues.span(run), &g, p.colRange(at, at+run.Len), dScores.colRange(at, at+run.Len), band)
				}
			}
		}
	}
	allDQ := matrixOf(op.DQ, s.QWidth())
	for i := range n {
		w.scale(q.in(allDQ, i), dq.row(i), q.scale())
	}
}

// sighting says that a segment attends to a span.
type sighting struct {
	ops.Span
	segment *ops.Segment
}

// listSightings returns those of the pass by span, and within a span in the order of the segments.
func (b *backend) listSightings() []sighting {
	if len(b.sightings) > 0 {
		return b.sightings
	}
	for i := range b.pass.Segments {
		for _, span := range b.pass.Segments[i].Spans {
			b.sightings = append(b.sightings, sighting{span, &b.pass.Segments[i]})
		}
	}
	slices.SortFunc(b.sightings, func(x, y sighting) int { return cmp.Or(x.Row-y.Row, x.segment.Start-y.segment.Start) })
	return b.sightings
}

// keyGradients adds to the gradients of the span that the first sightings share.
func (w *worker) keyGradients(op *ops.AttentionBackward, sightings []sighting, kvHead int) {
	s, span := op.Shape, sightings[0].Span
	q := queries{kvHead: kvHead, group: s.Heads / s.KVHeads, dim: s.Dim}
	of := func(pool ops.Buffer) matrix { return q.head(matrixOf(pool, s.KVWidth())).span(span) }
	dKeys, dValues := of(op.DKeys), of(op.DValues)
	keysT, valuesT := w.matrix(s.Dim, ops.MaxSpan), w.matrix(s.Dim, ops.MaxSpan)
	w.transposeTo(keysT, of(op.Keys))
	w.transposeTo(valuesT, of(op.Values))
	used := w.used
	for _, seen := range sightings {
		if seen.Row != span.Row {
			return
		}
		q.segment = seen.segment
		for q.first = max(0, span.Position-q.segment.Position); q.first < q.segment.Len; q.first += q.tokens {
			q.tokens = min(taskTokens(s), q.segment.Len-q.first)
			g := w.newAttentionGrad(op, q)
			for band := range q.bands(span.Position, span.Position+span.Len) {
				p, dScores := w.scoreBackward(&g, keysT, valuesT, span.Position, band)
				w.addToKeys(dKeys.rowRange(0, p.cols), dValues.rowRange(0, p.cols), &g, p, dScores, band)
			}
			w.release(used)
		}
	}
}
