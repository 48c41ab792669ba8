package data

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"hone/internal/textfile"
)

const (
	// maxTitleRows is how many filled rows may stand above a table's header.
	maxTitleRows = 20
	// searchedRows is how far down a header is looked for, to say why a table has none.
	searchedRows = 2000
)

// tableRows visits each row under the header as an object of strings.
func (s *source) tableRows(lacks func([]string) string, visit func(int, value)) {
	r, header, ok := s.findHeader(lacks)
	if !ok {
		return
	}
	var keys []string
	for _, name := range header {
		if slices.Contains(keys, name) {
			s.addAt(r.start, "the column %s appears twice; rename one", quote(name))
			return
		}
		if name != "" { // pandas writes its index with no name
			keys = append(keys, name)
		}
	}
	headerLine := r.start
	var sums totals
	for r.passRead(); r.more(); r.passRead() {
		cells, err := r.row()
		switch {
		case s.stopped:
		case err == errEndlessQuote:
			if !s.cutOff(r.start) {
				s.addAt(r.start, "%v", err)
			}
			return
		case err != nil:
			s.addAt(r.start, "%v", err)
		case len(cells) == 0, slices.Equal(cells, header): // joined files repeat the header
		case len(cells) > len(header) && len(header) == 1:
			s.addAt(r.start, "the row has %d cells and the header has 1; delete line %d if it is a title, or put double quotes around a cell that holds %q",
				len(cells), headerLine, r.separator)
		case len(cells) > len(header):
			s.addAt(r.start, "the row has %d cells and the header has %d; put double quotes around a cell that holds %q",
				len(cells), len(header), r.separator)
		default:
			cells = append(cells, make([]string, len(header)-len(cells))...)
			if sums.add(r.start, cells) && !s.legacy {
				s.addAt(r.start, totalsRow)
				continue
			}
			var items []value
			for i, name := range header {
				if name != "" {
					items = append(items, stringValue(cells[i]))
				}
			}
			visit(r.start, objectValue(keys, items))
		}
	}
	if sums.last > 0 && !s.stopped && !s.legacy {
		s.addAt(sums.last, totalsRow)
	}
}

// findHeader returns the header, with a reader that stands just after it, or says why there is none.
func (s *source) findHeader(lacks func([]string) string) (reader tableReader, header []string, ok bool) {
	reader, header, why := s.searchHeader(lacks, maxTitleRows)
	if header != nil || s.stopped {
		return reader, header, !s.stopped
	}
	if lower, header, _ := s.searchHeader(lacks, searchedRows); header != nil {
		why = Problem{lower.start, errManyTitles.Error()}
	}
	if why.Message != "" && !s.stopped {
		s.addAt(why.Line, "%s", why.Message)
	}
	return reader, nil, false
}

// searchHeader tries each separator, and returns the widest header that lacks nothing under at most that many titles.
func (s *source) searchHeader(lacks func([]string) string, titles int) (reader tableReader, header []string, why Problem) {
	separators := []byte(",\t;|")
	if s.extension() == ".tsv" {
		separators = []byte("\t,;|")
	}
	var widest []string // the likeliest header, for the message where none fits
	var widestLine int
	var damage Problem
	for _, separator := range separators {
		r := tableReader{source: s, separator: separator, line: 1}
		titleWidth := 0
		for n := 0; n <= titles && r.offset < maxRowText/2 && r.more(); {
			cells, err := r.row()
			if err == nil && len(cells) == 0 {
				continue
			}
			n++
			if err != nil && damage.Line == 0 || err == errWideRow && damage.Message != err.Error() {
				damage = Problem{r.start, err.Error()}
			}
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			names := filled(cells)
			if len(names) > len(widest) && (len(widest) < 2 || n == 1) {
				widest, widestLine = names, r.start
			}
			if err == nil && lacks(names) == "" && !isData(names, titleWidth, lacks) {
				if len(cells) > len(header) {
					reader, header = r, cells
				}
				break
			}
			titleWidth = max(titleWidth, len(names))
		}
	}
	if why = damage; damage.Message != errWideRow.Error() && widest != nil && lacks(widest) != "" {
		why = Problem{widestLine, lacks(widest)}
	}
	return reader, header, why
}

// isData reports whether a row that could be the header more likely holds data:
// a row above it is as wide, and a single cell is all that makes it fit.
func isData(names []string, titleWidth int, lacks func([]string) string) bool {
	return titleWidth > 1 && titleWidth >= len(names) &&
		slices.ContainsFunc(names, func(name string) bool { return lacks([]string{name}) == "" })
}

func filled(cells []string) []string {
	return slices.DeleteFunc(slices.Clone(cells), func(cell string) bool { return cell == "" })
}

// tableReader splits CSV and TSV. encoding/csv would not do: it either refuses
// the inch mark in `26" rims` or, with LazyQuotes, lets an unclosed quote
// swallow the rows below.
type tableReader struct {
	source    *source
	separator byte
	offset    int // in the source's text
	line      int // of offset
	start     int // the first line of the row last read
}

func (r *tableReader) rest() []byte { return r.source.text[r.offset:] }

func (r *tableReader) more() bool {
	if len(r.rest()) == 0 && !r.source.extend() {
		r.source.cutOff(r.line)
	}
	return len(r.rest()) > 0 && !r.source.stopped
}

// passRead lets the source forget the rows that have been read.
func (r *tableReader) passRead() {
	r.source.pass(r.offset)
	r.offset = 0
}

// row reads the next row, without its trailing empty cells.
func (r *tableReader) row() (cells []string, err error) {
	r.start = r.line
	from := r.offset
	for more := true; more; {
		cell, cellErr := r.cell()
		if err = cmp.Or(err, cellErr); len(cells) < maxColumns {
			cells = append(cells, cell)
		} else if cell != "" {
			err = errWideRow
		}
		if more = len(r.rest()) > 0; more {
			more = r.rest()[0] == r.separator
			r.offset++
		} else {
			r.source.cutOff(r.start)
		}
	}
	raw := r.source.text[from:r.offset]
	r.line += bytes.Count(raw, []byte("\n"))
	if !utf8.Valid(raw) {
		err = errors.New(textfile.NotUTF8)
	}
	if err != nil {
		return nil, err
	}
	for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells, nil
}

var (
	errOpenQuote    = errors.New(`a cell opens a quote that does not close at its end; close it, and write a quote inside it as ""`)
	errEndlessQuote = errors.New(`a cell opens a quote that never closes, so reading stopped here; close it, and write a quote inside it as ""`)
)

// cell reads up to the next separator or line end. A quoted cell is exact, and any other is trimmed.
func (r *tableReader) cell() (text string, err error) {
	if open := r.afterSpaces(r.offset); r.byteAt(open) == '"' {
		end := r.closingQuote(open + 1)
		if next := r.afterSpaces(end + 1); r.byteAt(end) == '"' && r.endsCell(next) {
			r.offset = next
			return strings.ReplaceAll(string(r.source.text[open+1:end]), `""`, `"`), nil
		}
		switch {
		case r.separator == '\t': // Many programs write TSV with no quoting at all, so there a quote is just text.
		case end == len(r.source.text):
			err = errEndlessQuote
		default:
			err = errOpenQuote
		}
	}
	from := r.offset
	for !r.endsCell(r.offset) {
		r.offset++
	}
	return string(bytes.TrimSpace(r.source.text[from:r.offset])), err
}

// byteAt reads on as far as it must. At the end of what can be read, there is a line end.
func (r *tableReader) byteAt(i int) byte {
	if i < len(r.source.text) || r.source.extend() {
		return r.source.text[i]
	}
	return '\n'
}

func (r *tableReader) endsCell(i int) bool {
	c := r.byteAt(i)
	return c == r.separator || c == '\n'
}

func (r *tableReader) afterSpaces(i int) int {
	for r.byteAt(i) == ' ' {
		i++
	}
	return i
}

// closingQuote returns the place of the first quote from i on that is not doubled, or the end of the text.
func (r *tableReader) closingQuote(i int) int {
	for ; i < len(r.source.text) || r.source.extend(); i++ {
		if r.source.text[i] == '"' {
			if r.byteAt(i+1) != '"' {
				break
			}
			i++
		}
	}
	return i
}
