package data

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"
)

// parquetRows visits each row as the JSON object that it stands for, with its number as its line.
func (s *source) parquetRows(lacks func([]string) string, visit func(int, value)) {
	var file *parquet.File
	err := contain(func() (err error) {
		if err = checkFooter(s.parquet); err == nil {
			file, err = parquet.OpenFile(s.parquet, s.parquet.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), boundedCodecs)
		}
		return err
	})
	if err == nil {
		var header []string
		for _, column := range file.Root().Columns() {
			header = append(header, column.Name())
		}
		if len(header) > maxColumns {
			s.addAt(0, "%v", errWideRow)
			return
		}
		if lacks != nil && lacks(header) != "" {
			s.addAt(0, "%s", lacks(header))
			return
		}
		err = s.rowGroups(file, visit)
	}
	if errors.As(err, new(tooLarge)) {
		s.addAt(0, "%v", err)
	} else if err != nil {
		s.addAt(0, "the Parquet file is damaged, cut short or of an unknown kind (%s); copy or export it again", quote(err.Error()))
	}
}

func (s *source) rowGroups(file *parquet.File, visit func(int, value)) error {
	number, unpacked := 0, int64(0)
	r := &parquetReader{root: file.Root()}
	defer r.close()
	for g, group := range file.RowGroups() {
		err := contain(func() error {
			r.open(group)
			return checkPages(s.parquet, file.Metadata().RowGroups[g])
		})
		for i := int64(0); i < group.NumRows() && err == nil && !s.stopped; i++ {
			if err = contain(r.next); err == nil {
				number, unpacked = number+1, unpacked+int64(len(r.json))
				s.jsonRow(number, r.json, visit)
				err = checkUnpacking(s.parquet.Size(), unpacked, maxParquetRatio, "export it as JSON lines")
			}
		}
		if err != nil || s.stopped {
			return err
		}
	}
	return nil
}

// contain turns a panic into an error: sizes and levels that a damaged file gives are used as indexes.
func contain(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			if err, _ = r.(error); err == nil {
				err = fmt.Errorf("%v", r)
			}
		}
	}()
	return f()
}

// parquetReader rebuilds nested rows from the values and levels of their leaf columns.
// The library's own maps would lose the order of fields, which reaches the rendered text.
type parquetReader struct {
	root   *parquet.Column
	leaves []leaf
	json   []byte
}

// A leaf is read a few values at a time, so that a row beyond the limit is never held.
type leaf struct {
	reader  parquet.ColumnChunkValueReader
	buffer  [64]parquet.Value
	pending []parquet.Value
}

func (r *parquetReader) open(group parquet.RowGroup) {
	r.close()
	for _, chunk := range group.ColumnChunks() {
		r.leaves = append(r.leaves, leaf{reader: parquet.NewColumnChunkValueReader(chunk)})
	}
}

func (r *parquetReader) next() error {
	for i := range r.leaves {
		if values := r.leaves[i].peek(); len(values) == 0 || values[0].RepetitionLevel() != 0 {
			return errors.New("its columns disagree about the rows")
		}
	}
	r.json = make([]byte, 0, len(r.json))
	r.object(r.root)
	return nil
}

func (r *parquetReader) close() {
	for i := range r.leaves {
		_ = r.leaves[i].reader.Close() // it was only read
	}
	r.leaves = nil
}

// peek returns the next values, and none at the end of the row group.
func (l *leaf) peek() []parquet.Value {
	if len(l.pending) == 0 {
		n, err := l.reader.ReadValues(l.buffer[:])
		if err != nil && err != io.EOF {
			panic(err)
		}
		l.pending = l.buffer[:n]
	}
	return l.pending
}

// pending returns the next values of the first leaf under c.
func (r *parquetReader) pending(c *parquet.Column) []parquet.Value {
	if len(r.json) > maxRowText {
		panic(errLongRow)
	}
	for !c.Leaf() {
		c = c.Columns()[0]
	}
	return r.leaves[c.Index()].peek()
}

// skipNull passes over c if it is null or an empty list, and reports whether it was.
func (r *parquetReader) skipNull(c *parquet.Column) bool {
	null := r.pending(c)[0].DefinitionLevel() < c.MaxDefinitionLevel()
	if null {
		r.skip(c)
	}
	return null
}

func (r *parquetReader) skip(c *parquet.Column) {
	if c.Leaf() {
		r.leaves[c.Index()].pending = r.pending(c)[1:]
	}
	for _, child := range c.Columns() {
		r.skip(child)
	}
}

// repeat writes the items of a repeated column between brackets.
func (r *parquetReader) repeat(c *parquet.Column, brackets string, item func(*parquet.Column)) {
	r.json = append(r.json, brackets[0])
	for more := !r.skipNull(c); more; {
		item(c)
		left := r.pending(c)
		if more = len(left) > 0 && left[0].RepetitionLevel() >= c.MaxRepetitionLevel(); more {
			r.json = append(r.json, ',')
		}
	}
	r.json = append(r.json, brackets[1])
}

func (r *parquetReader) field(c *parquet.Column) {
	switch {
	case c.Repeated():
		r.repeat(c, "[]", r.present)
	case r.skipNull(c):
		r.json = append(r.json, "null"...)
	default:
		r.present(c)
	}
}

func (r *parquetReader) present(c *parquet.Column) {
	var logical format.LogicalTypeValue
	if t := c.Type().LogicalType(); t != nil {
		logical = t.Value
	}
	_, isList := logical.(*format.ListType)
	_, isMap := logical.(*format.MapType)
	switch {
	case c.Leaf():
		r.json = appendLeaf(r.json, r.pending(c)[0], logical)
		r.skip(c)
	case isList:
		r.repeat(c.Columns()[0], "[]", func(item *parquet.Column) {
			// Old writers repeat the element itself, with no group around it.
			if len(item.Columns()) != 1 || item.Name() == "array" || item.Name() == c.Name()+"_tuple" {
				r.present(item)
			} else {
				r.field(item.Columns()[0])
			}
		})
	case isMap:
		r.repeat(c.Columns()[0], "{}", r.entry)
	default:
		r.object(c)
	}
}

func (r *parquetReader) entry(pair *parquet.Column) {
	start := len(r.json)
	if r.field(pair.Columns()[0]); r.json[start] != '"' {
		r.json = appendString(r.json[:start], string(r.json[start:]))
	}
	r.json = append(r.json, ':')
	r.field(pair.Columns()[1])
}

// object leaves out the null fields of a nested struct: Parquet gives each
// struct the fields of all the others, such as the arguments of other tools.
func (r *parquetReader) object(c *parquet.Column) {
	r.json = append(r.json, '{')
	start := len(r.json)
	for _, child := range c.Columns() {
		if c != r.root && child.Optional() && r.skipNull(child) {
			continue
		}
		if len(r.json) > start {
			r.json = append(r.json, ',')
		}
		r.json = append(appendString(r.json, child.Name()), ':')
		r.field(child)
	}
	r.json = append(r.json, '}')
}

func appendLeaf(b []byte, v parquet.Value, logical format.LogicalTypeValue) []byte {
	const localTime = "2006-01-02T15:04:05.999999999"
	switch t := logical.(type) {
	case *format.StringType:
		return appendString(b, string(v.ByteArray()))
	case *format.JsonType:
		if parsed, err := parseJSON(v.ByteArray()); err == nil {
			return append(b, parsed.raw...)
		}
	case *format.DecimalType:
		return append(b, decimal(v, t.Scale)...)
	case *format.DateType:
		return appendString(b, time.Unix(86400*wholeNumber(v), 0).UTC().Format(time.DateOnly))
	case *format.TimeType:
		return appendString(b, instant(v, t.Unit).Format("15:04:05.999999999"))
	case *format.TimestampType:
		if t.IsAdjustedToUTC {
			return appendString(b, instant(v, t.Unit).Format(time.RFC3339Nano))
		}
		return appendString(b, instant(v, t.Unit).Format(localTime))
	case *format.UUIDType:
		id := v.ByteArray()
		return fmt.Appendf(b, `"%x-%x-%x-%x-%x"`, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	case *format.Float16Type:
		raw := v.ByteArray()
		return appendFloat(b, float64(float16.Frombits(uint16(raw[0])|uint16(raw[1])<<8).Float32()), 32)
	case *format.IntType:
		if !t.IsSigned && v.Kind() == parquet.Int32 {
			return strconv.AppendUint(b, uint64(v.Uint32()), 10)
		} else if !t.IsSigned {
			return strconv.AppendUint(b, v.Uint64(), 10)
		}
	}
	switch v.Kind() {
	case parquet.Boolean:
		return strconv.AppendBool(b, v.Boolean())
	case parquet.Int32, parquet.Int64:
		return strconv.AppendInt(b, wholeNumber(v), 10)
	case parquet.Int96: // Spark's timestamp: nanoseconds, then a Julian day
		const unixDay = 2440588
		t := v.Int96()
		return appendString(b, time.Unix(86400*(int64(t[2])-unixDay), int64(t[1])<<32|int64(t[0])).UTC().Format(localTime))
	case parquet.Float:
		return appendFloat(b, float64(v.Float()), 32)
	case parquet.Double:
		return appendFloat(b, v.Double(), 64)
	}
	if raw := v.ByteArray(); !utf8.Valid(raw) {
		return appendString(b, base64.StdEncoding.EncodeToString(raw))
	}
	return appendString(b, string(v.ByteArray()))
}

func wholeNumber(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

func instant(v parquet.Value, unit format.TimeUnit) time.Time {
	tick := unit.Value.Duration()
	n, perSecond := wholeNumber(v), int64(time.Second/tick)
	return time.Unix(n/perSecond, n%perSecond*int64(tick)).UTC()
}

// appendFloat writes NaN, which is how pandas marks a gap, as null.
func appendFloat(b []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(b, "null"...)
	case math.IsInf(f, 0):
		return append(b, "Infinity"...) // which parseJSON refuses by name
	case f != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.AppendFloat(b, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(b, f, 'f', -1, bits)
}

func decimal(v parquet.Value, scale int32) string {
	n := new(big.Int)
	if v.Kind() == parquet.Int32 || v.Kind() == parquet.Int64 {
		n.SetInt64(wholeNumber(v))
	} else if raw := v.ByteArray(); n.SetBytes(raw).BitLen() == 8*len(raw) { // two's complement
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	if scale < 0 || scale > 1000 {
		panic("a decimal's scale is out of range")
	}
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return new(big.Rat).SetFrac(n, unit).FloatString(int(scale))
}
