// Package textfile reads text as editors, shells and spreadsheets save it: in UTF-8, or in UTF-16 with a byte order mark.
package textfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"unicode/utf8"

	"hone/internal/usage"
)

// NotUTF8 is the complaint about a line that is not valid UTF-8. Legacy code
// pages cannot be told apart, so none is guessed.
const NotUTF8 = `the text is not valid UTF-8; save the file as UTF-8 (in Excel, as "CSV UTF-8")`

// MaxBytes bounds a text file that is read whole.
const MaxBytes = 64 << 20

// Error says why a file is not text. Line is 0 where the whole file is at fault.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Read returns a file as valid UTF-8, with no byte order mark and "\n" line ends.
// Its errors name the file and are marked as usage errors.
func Read(path string) ([]byte, error) { return ReadUpTo(path, MaxBytes) }

// ReadUpTo is Read with another limit, as in ReadRaw.
func ReadUpTo(path string, limit int64) ([]byte, error) {
	raw, err := ReadRaw(path, limit)
	if err != nil {
		return nil, err
	}
	text, bad := Decode(raw)
	switch {
	case bad != nil && bad.Line == 0:
		return nil, usage.Errorf("%s: %w", path, bad)
	case bad != nil:
		return nil, usage.Errorf("%s:%d: %w", path, bad.Line, bad)
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return nil, usage.Errorf("%s:%d: %s", path, number, NotUTF8)
		}
	}
	return text, nil
}

// ReadRaw returns a file's bytes as they are. It refuses more than limit, a whole number of MiB.
func ReadRaw(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, usage.Wrap(err)
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || info.Size() <= limit { // a pipe or a device has no size
		if raw, err := io.ReadAll(io.LimitReader(file, limit+1)); err != nil || int64(len(raw)) <= limit {
			return raw, usage.Wrap(err)
		}
	}
	return nil, usage.Errorf("%s: the file is larger than the limit of %d MiB; check that it is the right file, or split it", path, limit>>20)
}

// Decode is Read for bytes in memory, except that it leaves invalid UTF-8 in
// place, so that a caller can report it row by row.
func Decode(raw []byte) (text []byte, _ *Error) {
	r, err := NewReader(bytes.NewReader(raw))
	if err == nil {
		text, err = io.ReadAll(r)
	}
	if bad, ok := errors.AsType[*Error](err); ok { // reading memory has no other
		return nil, bad
	}
	return text, nil
}
