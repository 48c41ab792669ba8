package data

import (
	"encoding/json"
	"iter"
)

// Row is one row of a file of any format.
type Row struct {
	// Line is where the row starts. In a Parquet file it is the row's number.
	Line int
	// JSON is the row as a compact JSON object. A table's cells are strings.
	JSON json.RawMessage
}

// Rows yields the rows of a file in order. The first problem ends them, as an *Error.
// The file is read a part at a time.
//
// A table's header is its first row with these columns, in any letter case.
func Rows(path string, columns ...string) iter.Seq2[Row, error] {
	lacks := func(header []string) string {
		for _, name := range columns {
			if !hasColumn(header, name) {
				return "no column " + quote(name) + hint(name, header) + "; the columns are " + quoteAll(header)
			}
		}
		return ""
	}
	return rowsUnder(path, lacks, false)
}

// Rows yields the rows that ReadSFT reads, with all their columns.
func (o SFTOptions) Rows(path string) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for row, err := range rowsUnder(path, o.lacks, o.Legacy) {
			if err == nil && row.excluded(o) {
				continue
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

// Rows yields the rows that ReadPairs reads, with all their columns.
func (o PairOptions) Rows(path string) iter.Seq2[Row, error] {
	return rowsUnder(path, o.lacks, o.Legacy)
}

func rowsUnder(path string, lacks func(header []string) string, legacy bool) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		s, wanted := open(path, legacy), true
		_, err := scan(s, lacks, func(row value) Row { return Row{s.line, row.compact()} }, func(row Row) error {
			if len(s.problems) == 0 {
				wanted = yield(row, nil)
			}
			s.stopped = !wanted || len(s.problems) > 0
			return nil
		})
		if err != nil && wanted {
			yield(Row{}, err)
		}
	}
}
