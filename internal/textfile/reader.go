package textfile

import (
	"bufio"
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// headBytes is how much of a file decides whether it is text.
const headBytes = 1 << 10

// NewReader is Decode for a file of any size. What is not text gives an *Error, at once or while reading.
func NewReader(raw io.Reader) (io.Reader, error) {
	r := bufio.NewReader(raw)
	head, err := r.Peek(headBytes)
	if err != nil && err != io.EOF {
		return nil, err
	}
	for _, f := range binaryFormats {
		if bytes.HasPrefix(head, []byte(f.magic)) {
			return nil, &Error{Message: f.message}
		}
	}
	if text, _, _ := transform.Bytes(newDecoder(), head); bytes.IndexByte(text, 0) >= 0 {
		return nil, &Error{Message: zeroBytes}
	}
	return transform.NewReader(transform.NewReader(r, &checker{Transformer: newDecoder()}), new(tidier)), nil
}

// newDecoder converts UTF-16 that has a byte order mark, and takes anything else for UTF-8.
func newDecoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

const zeroBytes = "the file holds zero bytes, as UTF-32, UTF-16 without a byte order mark and binary files do; if it is text, save it as UTF-8"

var binaryFormats = []struct{ magic, message string }{
	{"\x1f\x8b", "this is a gzip file, not text; unpack it first"},
	{"\x28\xb5\x2f\xfd", "this is a zstd file, not text; unpack it first"},
	{"PK\x03\x04", "this is a zip archive or an Excel workbook, not text; unpack it, or save it as CSV"},
	{"\xd0\xcf\x11\xe0", "this is an Office document, not text; save it as CSV"},
	{"PAR1\x15", "this is a Parquet file, not text; export it as JSON lines"},
	{"version https://git-lfs.github.com/spec/", "this is a Git LFS pointer, not the file itself; run git lfs pull"},
}

// checker stops at what a decoder would pass on as text: damage, which becomes U+FFFD, and a last Ctrl-Z.
type checker struct {
	transform.Transformer
	lines int
	last  byte
}

func (c *checker) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	written, read, err = c.Transformer.Transform(dst, src, atEOF)
	count := func(in []byte, text string) int { return bytes.Count(in, []byte(text)) }
	text, raw := dst[:written], src[:read]
	if n := count(text, "\ufffd"); n > 0 && n > count(raw, "\ufffd")+count(raw, "\xfd\xff")+count(raw, "\xff\xfd") {
		before, _, _ := bytes.Cut(text, []byte("\ufffd"))
		return len(before), read, &Error{c.lines + count(before, "\n") + 1, "the text is not valid UTF-16; save the file as UTF-8"}
	}
	if written > 0 {
		c.lines, c.last = c.lines+count(text, "\n"), text[written-1]
	}
	if atEOF && err == nil && c.last == '\x1a' {
		err = &Error{c.lines + 1, "the file ends in Ctrl-Z (0x1A), as the copy command of Windows leaves it; delete that last character"}
	}
	return written, read, err
}

// tidier evens out line ends and removes marks.
type tidier struct {
	transform.NopResetter
	inLine     bool
	dropsCtrlZ bool // at the end of the file
}

func (t *tidier) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	for read < len(src) {
		rest := src[read:]
		starts := func(text string) bool { return len(rest) >= len(text) && string(rest[:len(text)]) == text }
		switch {
		case len(rest) < 3 && !atEOF:
			return written, read, transform.ErrShortSrc
		case written == len(dst):
			return written, read, transform.ErrShortDst
		case !t.inLine && starts("\ufeff"): // joined files keep their marks, at the start of a line
			read += len("\ufeff")
		case starts("\r\n"), starts("\r\r\n"), t.dropsCtrlZ && string(rest) == "\x1a":
			read++
		case rest[0] == '\r', rest[0] == '\n':
			dst[written], t.inLine = '\n', false
			written, read = written+1, read+1
		default:
			size := 1
			for room := min(len(rest)-1, len(dst)-written); size < room && rest[size] > '\r'; {
				size++
			}
			written, read, t.inLine = written+copy(dst[written:], rest[:size]), read+size, true
		}
	}
	return written, read, nil
}
