package check

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"hone/internal/bf16"
	"hone/kernels/ops"
)

// output is an operand that is compared with the oracle's.
type output struct {
	ops.Buffer
	guarded       ops.Buffer // with poison on both sides
	name          string
	lines         []line
	width         int
	before, after []byte
	increment     bool
	consumed      bool // undefined at the end, so only its guards are checked
	// Parts are compared apart, so that large ones cannot hide the errors of small ones.
	parts  []part
	byRows bool
}

type part struct {
	name string
	size int
}

func (o *output) splitColumns(parts ...part) ops.Buffer {
	o.parts = parts
	return o.Buffer
}

func (o *output) splitRows(parts ...part) ops.Buffer {
	o.parts, o.byRows = parts, true
	return o.Buffer
}

// element returns element i of data, and whether it is poison.
func (o *output) element(data []byte, i int) (value float64, isPoison bool) {
	if o.Type == ops.BF16 {
		bits := binary.NativeEndian.Uint16(data[2*i:])
		return float64(bf16.Float(bits)), bits == math.MaxUint16
	}
	bits := binary.NativeEndian.Uint32(data[4*i:])
	if o.Type == ops.I32 {
		return float64(int32(bits)), bits == math.MaxUint32
	}
	return float64(math.Float32frombits(bits)), bits == math.MaxUint32
}

// partError is the relative L2 error of a part, or the absolute one where the part should be zero.
type partError struct {
	name     string
	relative float64
}

func finite(x float64) bool { return x-x == 0 }

// compare measures o against the oracle's output. Faults that no bound excuses come back as an error.
func (o *output) compare(oracle *output) ([]partError, error) {
	parts := o.parts
	if parts == nil {
		parts = []part{{size: o.width}}
	}
	var partOf []int
	for i, p := range parts {
		for range p.size {
			partOf = append(partOf, i)
		}
	}
	wrong, right := make([]float64, len(parts)), make([]float64, len(parts))
	for i := range o.Len {
		row, column := i/o.width, i%o.width
		got, unwritten := o.element(o.after, i)
		want, unnamed := oracle.element(oracle.after, i)
		switch {
		case unnamed && !unwritten:
			return nil, fmt.Errorf("%s[%d, %d] must be left alone, but became %g", o.name, row, column, got)
		case unwritten && !unnamed:
			return nil, fmt.Errorf("%s[%d, %d] was not written, or came from memory that was not", o.name, row, column)
		case finite(got) != finite(want), math.IsNaN(want) && !math.IsNaN(got), o.Type == ops.I32 && got != want:
			return nil, fmt.Errorf("%s[%d, %d] is %g, not %g", o.name, row, column, got, want)
		case !finite(want):
			continue
		}
		at := column
		if o.byRows {
			at = row
		}
		wrong[partOf[at]] += (got - want) * (got - want)
		if o.increment {
			start, _ := oracle.element(oracle.before, i)
			want -= start
		}
		right[partOf[at]] += want * want
	}
	errs := make([]partError, len(parts))
	for i, p := range parts {
		if right[i] > 0 {
			wrong[i] /= right[i]
		}
		errs[i] = partError{o.name, math.Sqrt(wrong[i])}
		if p.name != "" {
			errs[i].name += " (" + p.name + ")"
		}
	}
	return errs, nil
}

// sameBitsIn reports whether each named line of o has the same bits in other.
func (o *output) sameBitsIn(other *output) bool {
	size, index := o.width*o.Type.Size(), map[uint64]int{}
	for i, l := range other.lines {
		index[l.key] = i
	}
	for i, l := range o.lines {
		if l.key != 0 && !bytes.Equal(o.after[i*size:][:size], other.after[index[l.key]*size:][:size]) {
			return false
		}
	}
	return true
}
