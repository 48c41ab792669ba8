package oracle

import (
	"math"
	"runtime"
	"sync"

	"hone/internal/bf16"
	"hone/kernels/ops"
)

type vector = []float64

// matrix is a buffer seen as rows of float64.
type matrix struct {
	ops.Buffer
	width int
}

func (m matrix) rows() int { return m.Len / m.width }

// read fills x from row i, starting at a column.
func (m matrix) read(i, column int, x vector) vector {
	part := m.Slice(i*m.width+column, len(x))
	if m.Type == ops.BF16 {
		for j, value := range ops.Host[uint16](part) {
			x[j] = float64(bf16.Float(value))
		}
		return x
	}
	for j, value := range ops.Host[float32](part) {
		x[j] = float64(value)
	}
	return x
}

func (m matrix) get(i, column, n int) vector { return m.read(i, column, make(vector, n)) }
func (m matrix) row(i int) vector            { return m.get(i, 0, m.width) }

func (m matrix) all() []vector {
	rows := make([]vector, m.rows())
	for i := range rows {
		rows[i] = m.row(i)
	}
	return rows
}

// set writes x to row i, starting at a column.
func (m matrix) set(i, column int, x ...float64) {
	part := m.Slice(i*m.width+column, len(x))
	if m.Type == ops.BF16 {
		for j, out := 0, ops.Host[uint16](part); j < len(x); j++ {
			out[j] = bf16.From(float32(x[j]))
		}
		return
	}
	for j, out := 0, ops.Host[float32](part); j < len(x); j++ {
		out[j] = float32(x[j])
	}
}

func (m matrix) add(i, column int, x vector) {
	m.set(i, column, addScaled(m.get(i, column, len(x)), 1, x)...)
}

// values returns all of b, or nil if it is absent.
func values(b ops.Buffer) vector {
	if !b.Present() {
		return nil
	}
	return matrix{b, b.Len}.row(0)
}

func zeros(rows, width int) []vector {
	m := make([]vector, rows)
	for i := range m {
		m[i] = make(vector, width)
	}
	return m
}

func dot(x, y vector) (sum float64) {
	y = y[:len(x)]
	for i := range x {
		sum += x[i] * y[i]
	}
	return sum
}

// addScaled adds a x to y, and returns y.
func addScaled(y vector, a float64, x vector) vector {
	y2 := y[:len(x)]
	for i := range x {
		y2[i] += a * x[i]
	}
	return y
}

func scaled(a float64, x vector) vector { return addScaled(make(vector, len(x)), a, x) }

func product(x, y vector) vector {
	z := make(vector, len(x))
	for i := range z {
		z[i] = x[i] * y[i]
	}
	return z
}

func mapped(f func(float64) float64, x vector) vector {
	y := make(vector, len(x))
	for i := range y {
		y[i] = f(x[i])
	}
	return y
}

// timesTransposed returns X W'.
func timesTransposed(x []vector, w matrix) []vector {
	y := zeros(len(x), w.rows())
	spread(w.rows(), func(from, to int) {
		row := make(vector, w.width)
		for j := from; j < to; j++ {
			w.read(j, 0, row)
			for i := range x {
				y[i][j] = dot(x[i], row)
			}
		}
	})
	return y
}

// times returns X W.
func times(x []vector, w matrix) []vector {
	y := zeros(len(x), w.width)
	spread(w.width, func(from, to int) {
		row := make(vector, to-from)
		for j := range w.rows() {
			w.read(j, from, row)
			for i := range x {
				addScaled(y[i][from:to], x[i][j], row)
			}
		}
	})
	return y
}

// spread shares the range from 0 to n among the cores. A panic in work comes
// back to the caller's goroutine.
func spread(n int, work func(from, to int)) {
	panics := make([]any, min(n, runtime.GOMAXPROCS(0)))
	var group sync.WaitGroup
	for i := range panics {
		group.Go(func() {
			defer func() { panics[i] = recover() }()
			work(i*n/len(panics), (i+1)*n/len(panics))
		})
	}
	group.Wait()
	for _, p := range panics {
		if p != nil {
			panic(p)
		}
	}
}

// each calls work for 0 to n-1, on all cores.
func each(n int, work func(i int)) {
	spread(n, func(from, to int) {
		for i := from; i < to; i++ {
			work(i)
		}
	})
}

func sigmoid(x float64) float64      { return 1 / (1 + math.Exp(-x)) }
func sigmoidSlope(x float64) float64 { return sigmoid(x) * sigmoid(-x) }
func silu(x float64) float64         { return x * sigmoid(x) }
func siluSlope(x float64) float64    { return sigmoid(x) * (1 + x*sigmoid(-x)) }
func softplus(x float64) float64     { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

// softmax returns exp(x) / sum, and ln sum.
func softmax(x vector) (p vector, logSum float64) {
	top, sum := math.Inf(-1), 0.0
	for _, value := range x {
		top = max(top, value)
	}
	for _, value := range x {
		sum += math.Exp(value - top)
	}
	logSum = top + math.Log(sum)
	return mapped(func(value float64) float64 { return math.Exp(value - logSum) }, x), logSum
}

// norm is x / sqrt(x.x / count + eps): RMS norm if count is the length of x, and L2 norm if it is 1.
type norm struct{ count, eps float64 }

func rms(width int, eps float32) norm { return norm{float64(width), float64(eps)} }

func (n norm) factor(x vector) float64 { return 1 / math.Sqrt(dot(x, x)/n.count+n.eps) }
func (n norm) forward(x vector) vector { return scaled(n.factor(x), x) }

func (n norm) backward(x, dy vector) vector {
	y := n.forward(x)
	return addScaled(scaled(n.factor(x), dy), -n.factor(x)*dot(y, dy)/n.count, y)
}
