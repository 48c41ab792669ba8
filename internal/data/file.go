package data

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"hone/model/chat"
)

// layout is how a file holds its rows.
type layout int

const (
	jsonLines  layout = iota
	jsonArray         // one list of objects
	jsonStream        // indented objects one after another, as jq prints them
	table
	parquetFile
)

var (
	arrayStart  = regexp.MustCompile(`^\s*\[\s*[{\]/]`)
	streamStart = regexp.MustCompile(`^\s*\{[ \t]*\n\s*"`)
	objectStart = regexp.MustCompile(`^\s*\{\s*["'}]`)
)

// layout goes by the content, and by the name only where the content is unclear.
func (s *source) layout() layout {
	switch {
	case s.parquet != nil:
		return parquetFile
	case arrayStart.Match(s.text):
		return jsonArray
	case streamStart.Match(s.text):
		return jsonStream
	case objectStart.Match(s.text), len(bytes.TrimSpace(s.text)) == 0,
		slices.Contains([]string{".jsonl", ".ndjson", ".json"}, s.extension()):
		return jsonLines
	}
	return table
}

func (s *source) extension() string {
	return filepath.Ext(strings.TrimSuffix(strings.ToLower(s.path), ".gz"))
}

// collect is scan for a caller that keeps the rows.
func collect[T any](s *source, lacks func(header []string) string, convert func(row value) T, accept func(T) error) ([]T, error) {
	var rows []T
	_, err := scan(s, lacks, convert, func(row T) error {
		if len(s.problems) == 0 { // a file with a problem gives no rows, so they need no memory
			rows = append(rows, row)
		}
		if accept != nil {
			return accept(row)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// scan converts and counts every row of s, or returns every problem. lacks says what
// is missing from a table with the given header; where it is nil, only JSON and Parquet are read.
// accept, unless nil, sees each row that has no problem, and may find one.
func scan[T any](s *source, lacks func(header []string) string, convert func(row value) T, accept func(T) error) (rows int, err error) {
	defer s.close()
	var fault error
	visit := func(line int, row value) {
		s.line = line
		if row.kind != kindObject {
			s.addf("a row must be a JSON object, not %s", row.kind)
			return
		}
		before := len(s.problems)
		converted := convert(row)
		if s.excluded {
			return
		}
		if rows++; accept != nil && len(s.problems) == before {
			if err := accept(converted); errors.Is(err, chat.ErrNoRenderer) { // the row is not to blame
				fault, s.stopped = err, true
			} else if err != nil {
				s.addf("%v", err)
			}
		}
	}
	switch layout := s.layout(); {
	case s.stopped:
	case layout == parquetFile:
		s.parquetRows(lacks, visit)
	case layout == table && lacks != nil:
		s.tableRows(lacks, visit)
	case layout == jsonArray, layout == jsonStream:
		s.streamRows(layout == jsonArray, visit)
	default:
		s.lineRows(visit)
	}
	if fault != nil {
		return 0, fault
	}
	if rows == 0 && len(s.problems) == 0 && s.excluded {
		s.addAt(0, "every row is marked as not to be trained; mend the marks, or rename their column if it means something else")
	} else if rows == 0 && len(s.problems) == 0 {
		s.addAt(0, "the file has no rows")
	}
	if err := s.err(); err != nil {
		return 0, err
	}
	return rows, nil
}

func (s *source) jsonRow(line int, raw []byte, visit func(int, value)) {
	if row, err := parseWithin(raw, shape{maxColumns, s.rowBytes}); err != nil {
		s.addAt(line, "%v", err)
	} else {
		visit(line, row)
	}
}

func (s *source) lineRows(visit func(int, value)) {
	for s.skipSpace() {
		end := bytes.IndexByte(s.text, '\n')
		if end < 0 {
			if s.extend() {
				continue
			} else if s.cutOff(s.at) {
				return
			}
			end = len(s.text)
		}
		if line := bytes.TrimSpace(s.text[:end]); len(line) > 0 {
			s.jsonRow(s.at, line, visit)
		}
		s.pass(end)
	}
}

// skipSpace passes white space, and reports whether there is more to read.
func (s *source) skipSpace() bool {
	for {
		s.pass(len(s.text) - len(bytes.TrimLeft(s.text, " \t\n")))
		if len(s.text) > 0 || !s.extend() {
			return len(s.text) > 0 && !s.stopped
		}
	}
}

// skip passes c, if it comes next after any white space.
func (s *source) skip(c byte) bool {
	found := s.skipSpace() && s.text[0] == c
	if found {
		s.pass(1)
	}
	return found
}

// streamRows reads values that span lines. It must stop at a syntax error,
// since the next row cannot be found after one.
func (s *source) streamRows(array bool, visit func(int, value)) {
	if !array {
		for s.skipSpace() {
			s.nextValue(visit)
		}
		return
	}
	s.skip('[')
	for open := !s.skip(']'); open && !s.stopped; open = !s.skip(']') {
		for more := true; more; more = s.skip(',') {
			s.skipSpace()
			s.nextValue(visit)
		}
		if s.skipSpace() && s.text[0] != ']' {
			s.addAt(s.at, "not valid JSON: invalid character %q after array element (put a comma between rows)", s.text[0])
			return
		}
	}
	if s.skipSpace() {
		s.addAt(s.at, "not valid JSON: text follows the last row; a file is one array, or one object a line")
	}
}

// longestSlip is the most that jsontext quotes in an error: a pair of surrogates.
const longestSlip = len(`\ud83d\ude00`)

// nextValue finds where a row ends. It leaves the faults that spoil only that row to jsonRow.
func (s *source) nextValue(visit func(int, value)) {
	for !s.stopped {
		d := jsontext.NewDecoder(bytes.NewBuffer(s.text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		raw, err := d.ReadValue()
		syntax, invalid := errors.AsType[*jsontext.SyntacticError](err)
		switch invalid = invalid && syntax.Err != io.ErrUnexpectedEOF; {
		case invalid && len(s.text) < int(syntax.ByteOffset)+longestSlip && s.extend():
			continue
		case invalid:
			err = explain(err, s.text)
			s.pass(int(syntax.ByteOffset))
		case (err != nil || len(raw) == len(s.text)) && s.extend(): // a number has no end of its own
			continue
		case err == nil:
			s.jsonRow(s.at, raw, visit)
			s.pass(len(raw))
			return
		case s.cutOff(s.at):
			return
		default:
			s.pass(len(bytes.TrimRight(s.text, " \t\n")))
			err = errors.New("not valid JSON: it ends too early (the file is cut short)")
		}
		s.addAt(s.at, "%v", err)
		s.stopped = true
	}
}
