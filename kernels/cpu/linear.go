package cpu

import (
	"iter"

	"hone/kernels/ops"
)

// adapter is the working copy of a LoRA: both matrices, both ways round, so that
// each product reads along rows. B is already multiplied by the scale.
type adapter struct {
	a, aT, b, bT matrix
	parts        []int
	rank         int
}

// layAdapter lays out an adapter over data, and returns the floats that it takes.
func layAdapter(l ops.LoRA, data []float32) (adapter, int) {
	out, used := 0, 0
	for _, n := range l.Parts {
		out += n
	}
	next := func(rows, cols int) matrix {
		m := matrix{rows: rows, cols: cols, stride: cols}
		if cols > 8*lineFloats {
			m.stride = oddStride(cols)
		}
		if data != nil {
			m.data = data[used:][:rows*m.stride]
		}
		used += arenaFloats(rows * m.stride)
		return m
	}
	low := len(l.Parts) * l.Rank
	a := adapter{next(low, l.In), next(l.In, low), next(out, l.Rank), next(l.Rank, out), l.Parts, l.Rank}
	return a, used
}

func adapterOf(l ops.LoRA) adapter {
	a, _ := layAdapter(l, floats(l.Data))
	return a
}

// overlap is the outputs that a range has in common with a part, and where that part's columns of Low start.
type overlap struct{ from, to, low int }

func (a adapter) overlaps(from, to int) iter.Seq[overlap] {
	return func(yield func(overlap) bool) {
		start := 0
		for i, n := range a.parts {
			if o := (overlap{max(from, start), min(to, start+n), i * a.rank}); o.from < o.to && !yield(o) {
				return
			}
			start += n
		}
	}
}

func (b *backend) LoRABytes(l ops.LoRA) int {
	_, n := layAdapter(l, nil)
	return 4 * n
}

func (b *backend) LoadLoRA(l ops.LoRA, masterA, masterB ops.Buffer) {
	lora := adapterOf(l)
	b.each(2, func(w *worker, task int) {
		m, transposed, master, scale := lora.a, lora.aT, masterA, float32(1)
		if task == 1 {
			m, transposed, master, scale = lora.b, lora.bT, masterB, l.Scale
		}
		source := matrixOf(master, m.cols)
		for i := range m.rows {
			w.scale(m.row(i), source.row(i), scale)
		}
		w.transposeTo(transposed, m)
	})
}

func (b *backend) Linear(op ops.Linear) {
	defer b.shared.release(0)
	weight, bias := b.layout(op.W), floats(op.Bias)
	x, y := matrixOf(op.X, weight.cols), matrixOf(op.Y, weight.rows)
	input := b.factor(x, weight)
	var lora adapter
	var low matrix
	if op.LoRA.Data.Present() {
		lora = adapterOf(op.LoRA)
		low = matrixOf(op.Low, lora.aT.cols)
	}
	down := func(w *worker, t tile) { w.stream(t.of(low), t.rowsOf(x), lora.aT.colRange(t.left, t.right), 0) }
	frozen := func(w *worker, t tile) {
		out := t.of(y)
		w.forward(out, input.rowsOf(t), weight.rowRange(t.left, t.right))
		if bias != nil {
			for i := range out.rows {
				w.mix(out.row(i), out.row(i), bias[t.left:t.right], 1, 1)
			}
		}
	}
	up := func(w *worker, t tile) {
		for o := range lora.overlaps(t.left, t.right) {
			w.stream(t.rowsOf(y).colRange(o.from, o.to), t.rowsOf(low).colRange(o.low, o.low+lora.rank), lora.bT.colRange(o.from, o.to), 1)
		}
	}
	if x.rows > b.stripRows {
		b.eachTile(low.rows, low.cols, x.cols, down)
		b.eachTile(x.rows, y.cols, x.cols, func(w *worker, t tile) { frozen(w, t); up(w, t) })
		return
	}
	// Low is too small to share out well, so one thread computes it while the others start on the weight.
	outs := b.columns(x.rows, y.cols, weight.size*x.cols)
	b.each(1+outs.count, func(w *worker, i int) {
		if i > 0 {
			frozen(w, outs.tile(i-1))
		} else if low.rows > 0 {
			down(w, tile{0, low.rows, 0, low.cols})
		}
	})
	ups := b.columns(x.rows, y.cols, 4*lora.rank)
	b.each(ups.count, func(w *worker, i int) { up(w, ups.tile(i)) })
}

func linearScratch(l ops.Limits) int {
	rounded := factorScratch(l.Tokens, max(l.Hidden, l.Widest))
	if !l.Backward {
		return rounded
	}
	return rounded + 2*arenaFloats(l.Tokens*ops.MaxParts*l.Rank)
}

func (b *backend) LinearBackward(op ops.LinearBackward) {
	defer b.shared.release(0)
	weight, lora := b.layout(op.W), adapterOf(op.LoRA)
	x, dy, low := matrixOf(op.X, weight.cols), matrixOf(op.DY, weight.rows), matrixOf(op.Low, lora.a.rows)
	dLow, scaledLow := b.shared.matrix(x.rows, low.cols), b.shared.matrix(x.rows, low.cols)

	b.ranges(x.rows, 4*b.stripRows, func(w *worker, from, to int) {
		for o := range lora.overlaps(0, dy.cols) {
			w.product(tile{from, to, o.low, o.low + lora.rank}.of(dLow), tile{from, to, o.from, o.to}.of(dy), lora.b.rowRange(o.from, o.to), 0)
		}
		w.scale(scaledLow.data[from*low.cols:to*low.cols], low.data[from*low.cols:], op.LoRA.Scale)
	})
	da, db := matrixOf(op.DA, x.cols), matrixOf(op.DB, lora.rank)
	b.eachTile(db.rows, db.cols, x.rows, func(w *worker, t tile) {
		for o := range lora.overlaps(t.top, t.bottom) {
			w.addGradient(tile{o.from, o.to, t.left, t.right}.of(db), dy.colRange(o.from, o.to), scaledLow.colRange(o.low+t.left, o.low+t.right))
		}
	})
	b.eachTile(da.rows, da.cols, x.rows, func(w *worker, t tile) {
		w.addGradient(t.of(da), dLow.colRange(t.top, t.bottom), x.colRange(t.left, t.right))
	})
	if !op.DX.Present() {
		return
	}
	dx, input := matrixOf(op.DX, x.cols), b.factor(dy, weight)
	b.eachTile(x.rows, dx.cols, dy.cols, func(w *worker, t tile) {
		w.backward(t.of(dx), input.rowsOf(t), weight, t.left, 0)
		w.product(t.of(dx), t.rowsOf(dLow), lora.a.colRange(t.left, t.right), 1)
	})
}
