package data

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"

	"hone/internal/textfile"
)

const (
	gzipMagic    = "\x1f\x8b"
	parquetMagic = "PAR1\x15"
	blockBytes   = 64 << 10
)

// source is a file being read.
type source struct {
	report
	files   []*os.File        // to close
	parquet *io.SectionReader // set for a Parquet file, which has no text
	text    []byte            // what has been read and not yet passed
	at      int               // the line on which text starts
	rest    io.Reader         // what follows text; nil at the end of the file

	excluded bool // the row in hand is marked as not to be trained
	rowBytes int  // a limit on each row, or 0
}

func open(path string, legacy bool) *source {
	s := &source{report: report{path: path, legacy: legacy}}
	file, err := os.Open(path)
	if err == nil {
		s.files = append(s.files, file)
		err = s.start(file)
	}
	s.fail(err)
	return s
}

func openStdin() *source {
	s := &source{report: report{path: "stdin"}}
	s.fail(s.start(os.Stdin))
	return s
}

// start unpacks the file if need be, and reads its first lines.
func (s *source) start(file *os.File) (err error) {
	r := bufio.NewReaderSize(file, blockBytes)
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && hasPrefix(r, parquetMagic) {
		s.parquet = io.NewSectionReader(file, 0, info.Size())
		return nil
	}
	if hasPrefix(r, gzipMagic) {
		packed := &countedReader{Reader: r}
		unpacked, err := gzip.NewReader(packed)
		if err != nil {
			return err
		}
		r = bufio.NewReader(&unpackedReader{countedReader{Reader: unpacked}, packed})
	}
	if hasPrefix(r, parquetMagic) {
		return s.spoolParquet(r)
	}
	if s.legacy {
		s.rest = textfile.NewLegacyReader(r)
	} else if s.rest, err = textfile.NewReader(r); err != nil {
		return err
	}
	s.at = 1
	s.extend()
	return nil
}

func hasPrefix(r *bufio.Reader, magic string) bool {
	head, _ := r.Peek(len(magic)) // the next read meets the error again
	return string(head) == magic
}

// spoolParquet puts a packed or piped file on disk, since its index is at the end.
func (s *source) spoolParquet(r io.Reader) error {
	spool, err := os.CreateTemp("", "hone-parquet-")
	if err != nil {
		return err
	}
	s.files = append(s.files, spool)
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	size, err := io.Copy(spool, r)
	s.parquet = io.NewSectionReader(spool, 0, size)
	return err
}

// extend adds to text, and reports whether it did. It doubles text, so that to
// try a row again after each extension takes linear time.
func (s *source) extend() bool {
	if s.rest == nil || s.stopped || len(s.text) > maxRowText {
		return false
	}
	had := len(s.text)
	text := bytes.NewBuffer(s.text)
	_, err := io.CopyN(text, s.rest, int64(min(max(had, blockBytes), maxRowText+1-had)))
	if err == io.EOF {
		s.rest = nil
	} else if s.fail(err); err != nil {
		return false
	}
	s.text = text.Bytes()
	return len(s.text) > had
}

// cutOff reports whether the file goes on, though extend could not: then the row at line is incomplete.
func (s *source) cutOff(line int) bool {
	if s.rest != nil && !s.stopped {
		s.addAt(line, "%v", errLongRow)
		s.stopped = true
	}
	return s.stopped
}

// pass leaves the first n bytes of text behind.
func (s *source) pass(n int) {
	s.at += bytes.Count(s.text[:n], []byte("\n"))
	s.text = s.text[n:]
}

// fail ends the reading, unless err is nil.
func (s *source) fail(err error) {
	if err == nil {
		return
	}
	s.stopped = true
	if bad, ok := errors.AsType[*textfile.Error](err); ok {
		s.addAt(bad.Line, "%s", bad.Message)
	} else if errors.As(err, new(tooLarge)) {
		s.addAt(0, "%v", err)
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		s.addAt(0, "cannot be read: %v", pathErr.Err) // the report has the path
	} else {
		s.addAt(0, "the gzip file is damaged or cut short (%v); copy it again", err)
	}
}

func (s *source) close() {
	for _, file := range s.files {
		_ = file.Close() // it was only read
	}
}
