package cuda

import (
	"hone/kernels/ops"
)

// pass is the current pass, and its tables on the device. Their addresses stay
// the same from pass to pass.
type pass struct {
	*ops.Pass
	ids, positions, poolRows ops.Buffer // I32, one for each row
	segments, spans          ops.Buffer // Segment and Span of prelude.cuh
}

var noPass = pass{Pass: &ops.Pass{}}

// The number of int32 fields in prelude.cuh's Segment and Span.
const (
	segmentFields = 8
	spanFields    = 3
)

var (
	idTable       = declareTable(func(l ops.Limits) int { return l.Tokens })
	positionTable = declareTable(func(l ops.Limits) int { return l.Tokens })
	poolRowTable  = declareTable(func(l ops.Limits) int { return l.Tokens })
	segmentTable  = declareTable(func(l ops.Limits) int { return l.Segments * segmentFields })
	spanTable     = declareTable(func(l ops.Limits) int { return l.Spans * spanFields })
)

func (b *backend) SetPass(p *ops.Pass) {
	// All that changes between decode steps of as many sequences is in the tables, so their launches repeat.
	b.queue().UseGraphs(p.Decode && b.uses(graphsExtra))
	for i := range b.reserved.tables {
		b.reserved.tables[i].filled = ops.Buffer{}
	}
	positions, poolRows := make([]int32, len(p.IDs)), make([]int32, len(p.IDs))
	p.Place(positions, poolRows)
	segments := make([]int32, 0, len(p.Segments)*segmentFields)
	var spans []int32
	for _, s := range p.Segments {
		segments = appendInts(segments, s.Start, s.Len, s.Position, len(spans)/spanFields, len(s.Spans), s.From, s.To, s.Level)
		for _, span := range s.Spans {
			spans = appendInts(spans, span.Row, span.Len, span.Position)
		}
	}
	b.pass = pass{
		Pass:      p,
		ids:       b.fill(idTable, p.IDs),
		positions: b.fill(positionTable, positions),
		poolRows:  b.fill(poolRowTable, poolRows),
		segments:  b.fill(segmentTable, segments),
		spans:     b.fill(spanTable, spans),
	}
}

func appendInts(list []int32, values ...int) []int32 {
	for _, v := range values {
		list = append(list, int32(v))
	}
	return list
}

// table identifies a list of int32 that describes a pass, such as a kernel's tiles.
type table int

type tableSlot struct {
	memory  ops.Buffer
	filled  ops.Buffer // absent until this pass has built it
	variant int
}

var tableCapacities []func(ops.Limits) int

// declareTable reserves room for the most values that a table holds within the limits:
//
//	var tileTable = declareTable(func(l ops.Limits) int { return 2 * l.Tokens })
func declareTable(capacity func(ops.Limits) int) table {
	tableCapacities = append(tableCapacities, capacity)
	return table(len(tableCapacities) - 1)
}

// table returns a table of the current pass, with the length that build gave it. It
// builds and uploads it once a pass, and again if the variant changes; so the
// variant stands for whatever else build depends on, such as the height of a tile.
func (b *backend) table(t table, variant int, build func(p *ops.Pass) []int32) ops.Buffer {
	if b.reserved.tables == nil {
		return b.fill(t, build(b.pass.Pass))
	}
	slot := &b.reserved.tables[t]
	if !slot.filled.Present() || slot.variant != variant {
		slot.filled, slot.variant = b.fill(t, build(b.pass.Pass)), variant
	}
	return slot.filled
}

// fill uploads a table. One that does not fit fails the back end, but still gets its length.
func (b *backend) fill(t table, values []int32) ops.Buffer {
	if b.reserved.tables == nil || len(values) > b.reserved.tables[t].memory.Len {
		b.failf("a pass is beyond the reserved limits %+v: one of its tables has %d values", b.reserved.limits, len(values))
		return new(arena).take(ops.I32, len(values))
	}
	buffer := b.reserved.tables[t].memory.Slice(0, len(values))
	b.Upload(buffer, ops.AsBytes(values))
	return buffer
}
