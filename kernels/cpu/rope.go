package cpu

import (
	"math"
	"slices"

	"hone/kernels/ops"
)

// angles holds each row's cosines, then its sines. All layers of a pass share them.
type angles struct {
	arena
	table matrix
	freqs []float32 // that the table was made from; empty in a new pass
	scale float32
}

// place fills in the rows' positions and pool rows, once in a pass, and returns their angles.
func (b *backend) place(freqs []float32, scale float32) matrix {
	a, r := &b.angles, len(freqs)
	if r > 0 && slices.Equal(a.freqs, freqs) && a.scale == scale {
		return a.table
	}
	b.positions, b.poolRows = resized(b.positions, len(b.pass.IDs)), resized(b.poolRows, len(b.pass.IDs))
	b.pass.Place(b.positions, b.poolRows)
	a.release(0)
	a.freqs, a.scale, a.table = append(a.freqs[:0], freqs...), scale, a.matrix(len(b.positions), 2*r)
	b.eachRow(a.table.rows, 32*r+1, func(_ *worker, i int) {
		row := a.table.row(i)
		for j, f := range freqs {
			sin, cos := math.Sincos(float64(float32(b.positions[i]) * f))
			row[j], row[r+j] = float32(cos)*scale, float32(sin)*scale
		}
	})
	return a.table
}

// turn rotates a head by one row of angles, times sign.
func (p *primitives) turn(head, angles []float32, sign float32) {
	r := len(angles) / 2
	p.rotate(head[:r], head[r:], angles[:r], angles[r:], sign)
}

func (b *backend) RopeStore(op ops.RopeStore) {
	s, angles := op.Shape, b.place(floats(op.Rope.Freqs), op.Rope.Scale)
	q, proj := matrixOf(op.Q, s.QWidth()), matrixOf(op.Proj, s.ProjWidth())
	keys, values := matrixOf(op.Keys, s.KVWidth()), matrixOf(op.Values, s.KVWidth())
	qNorm, kNorm := floats(op.Rope.QNorm), floats(op.Rope.KNorm)
	b.eachRow(proj.rows, proj.cols, func(w *worker, i int) {
		prepare := func(dst, src, norm []float32) {
			if norm == nil {
				copy(dst, src)
			} else {
				w.rmsNorm(dst, src[:s.Dim], norm, op.Rope.Eps)
			}
			w.turn(dst, angles.row(i), 1)
		}
		for h := range s.Heads {
			prepare(q.part(i, h, s.Dim), proj.part(i, h, s.QStride()), qNorm)
		}
		kv, row := proj.row(i)[s.Heads*s.QStride():], int(b.poolRows[i])
		for h := range s.KVHeads {
			prepare(keys.part(row, h, s.Dim), kv[h*s.Dim:], kNorm)
		}
		copy(values.row(row), kv[s.KVWidth():])
	})
}

func (b *backend) RopeStoreBackward(op ops.RopeStoreBackward) {
	s, angles := op.Shape, b.place(floats(op.Rope.Freqs), op.Rope.Scale)
	dq, proj, dProj := matrixOf(op.DQ, s.QWidth()), matrixOf(op.Proj, s.ProjWidth()), matrixOf(op.DProj, s.ProjWidth())
	dKeys, dValues := matrixOf(op.DKeys, s.KVWidth()), matrixOf(op.DValues, s.KVWidth())
	qNorm, kNorm := floats(op.Rope.QNorm), floats(op.Rope.KNorm)
	b.eachRow(dProj.rows, dProj.cols, func(w *worker, i int) {
		undo := func(column int, dy, norm []float32) {
			dx := dProj.row(i)[column:][:s.Dim]
			copy(dx, dy)
			w.turn(dx, angles.row(i), -1)
			if norm != nil {
				w.rmsNormBackward(dx, dx, proj.row(i)[column:][:s.Dim], norm, op.Rope.Eps)
			}
		}
		for h := range s.Heads {
			undo(h*s.QStride(), dq.part(i, h, s.Dim), qNorm)
		}
		kv, row := s.Heads*s.QStride(), int(b.poolRows[i])
		for h := range s.KVHeads {
			undo(kv+h*s.Dim, dKeys.part(row, h, s.Dim), kNorm)
		}
		copy(dProj.row(i)[kv+s.KVWidth():], dValues.row(row))
	})
}

func (b *backend) Gate(op ops.Gate) {
	s := op.Shape
	y, x, proj := matrixOf(op.Y, s.QWidth()), matrixOf(op.X, s.QWidth()), matrixOf(op.Proj, s.ProjWidth())
	b.eachRow(x.rows, x.cols, func(w *worker, i int) {
		for h := range s.Heads {
			w.sigmoidGate(y.part(i, h, s.Dim), proj.part(i, 2*h+1, s.Dim), x.part(i, h, s.Dim))
		}
	})
}

func (b *backend) GateBackward(op ops.GateBackward) {
	s := op.Shape
	dx, dy, x := matrixOf(op.DX, s.QWidth()), matrixOf(op.DY, s.QWidth()), matrixOf(op.X, s.QWidth())
	proj, dProj := matrixOf(op.Proj, s.ProjWidth()), matrixOf(op.DProj, s.ProjWidth())
	b.eachRow(x.rows, x.cols, func(w *worker, i int) {
		for h := range s.Heads {
			w.sigmoidGateBackward(dProj.part(i, 2*h+1, s.Dim), dx.part(i, h, s.Dim), dy.part(i, h, s.Dim),
				proj.part(i, 2*h+1, s.Dim), x.part(i, h, s.Dim))
		}
	})
}
