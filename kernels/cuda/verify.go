package cuda

import (
	"encoding/binary"
	"math"

	"hone/internal/bf16"
	"hone/internal/random"
	"hone/kernels/ops"
)

// The tuner's reference is float64 arithmetic on the host, so that no way of multiplying is its own judge.

const (
	// verifiedRows of a result are fetched, evenly spread from the first to the last.
	verifiedRows = 18
	// spotChecks are the elements of those rows that the host works out in any case.
	spotChecks = 128
	// resultBound is the most relative L2 error of those elements.
	resultBound = 1e-2
)

// pattern is the values that repeat through the inputs of a contest.
type pattern []uint16

// newPattern is random for timing too: on zeros, a chip draws less power and clocks higher.
func newPattern() pattern {
	const period = 262_139 // a prime, so that rows differ
	values := make(pattern, period)
	for i := range values {
		values[i] = bf16.From(random.Uniform(uint64(i)) - 0.5)
	}
	return values
}

func (v pattern) fill(b *backend, inputs ops.Buffer) {
	for first := 0; first < inputs.Len; first += len(v) {
		n := min(len(v), inputs.Len-first)
		b.Upload(inputs.Slice(first, n), ops.AsBytes(v[:n]))
	}
}

// excerpt is the verified rows of a result, one after another.
type excerpt []float32

func (t trial) verifiedRow(i int) int { return i * (t.m - 1) / max(min(verifiedRows, t.m)-1, 1) }

// excerpt runs a way, and fetches some rows of its result.
func (t trial) excerpt(w way) (rows excerpt, err error) {
	c := t.product.c
	t.Zero(c)
	t.run(w)
	row := make([]byte, t.n*c.Type.Size())
	for i := range min(verifiedRows, t.m) {
		if err := t.stream.Download(row, address(c.Slice(t.verifiedRow(i)*t.n, t.n))); err != nil {
			return nil, err
		}
		for col := range t.n {
			if c.Type == ops.F32 {
				rows = append(rows, math.Float32frombits(binary.LittleEndian.Uint32(row[4*col:])))
			} else {
				rows = append(rows, bf16.Float(binary.LittleEndian.Uint16(row[2*col:])))
			}
		}
	}
	return rows, nil
}

// exact works out one element of the product.
func (t trial) exact(row, col int) float64 {
	at := func(o operand, i int) float64 {
		start := (o.data.Offset - t.inputs.Offset) / ops.BF16.Size()
		return float64(bf16.Float(t.pattern[(start+i)%len(t.pattern)]))
	}
	dot := func(x term, firstK int) (sum float64) {
		for k := range x.k {
			inB := col*x.b.stride + k
			if t.backward {
				inB = k*x.b.stride + col
			}
			sum += at(x.a, row*x.a.stride+firstK+k) * at(x.b, inB)
		}
		return sum
	}
	p, part := t.product.settled(), 0
	for part < len(p.parts) && col >= p.parts[part] {
		part++
	}
	return dot(p.base, 0) + float64(p.scale)*dot(p.low, part*p.low.k)
}

// reference holds exact elements, by their place in an excerpt.
type reference map[int]float64

// reference covers elements all over the excerpts, and wherever two of them are furthest apart.
// So even one wrong element is found, as long as another way has it right.
func (t trial) reference(excerpts []excerpt) reference {
	want := reference{}
	cover := func(i int) {
		if _, known := want[i]; !known {
			want[i] = t.exact(t.verifiedRow(i/t.n), i%t.n)
		}
	}
	for i := range uint64(spotChecks) {
		cover(int(random.Hash(i, 0) % uint64(len(excerpts[0]))))
	}
	for i, one := range excerpts {
		for _, other := range excerpts[:i] {
			cover(one.furthestFrom(other))
		}
	}
	return want
}

func (x excerpt) furthestFrom(y excerpt) (place int) {
	var widest float64
	for i := range x {
		if gap := math.Abs(float64(x[i] - y[i])); math.IsNaN(gap) && (x[i] == x[i] || y[i] == y[i]) {
			return i
		} else if gap > widest {
			place, widest = i, gap
		}
	}
	return place
}

// accepts is false if there is a NaN.
func (r reference) accepts(x excerpt) bool {
	var off, norm float64
	for i, want := range r {
		gap := float64(x[i]) - want
		off, norm = off+gap*gap, norm+want*want
	}
	return off <= resultBound*resultBound*norm
}
