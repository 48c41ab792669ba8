package textfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// NewReader is Decode for a file of any size. What is not text gives an *Error, at once or while reading.
func NewReader(raw io.Reader) (io.Reader, error) {
	r := bufio.NewReader(raw)
	head, err := r.Peek(64)
	if err != nil && err != io.EOF {
		return nil, err
	}
	for _, f := range binaryFormats {
		if bytes.HasPrefix(head, []byte(f.magic)) {
			return nil, &Error{Message: f.message}
		}
	}
	var text io.Reader = r
	if width, order := wideEncoding(head); width > 1 {
		text = transform.NewReader(r, &narrower{width: width, order: order})
	}
	return transform.NewReader(text, new(tidier)), nil
}

var binaryFormats = []struct{ magic, message string }{
	{"\x1f\x8b", "this is a gzip file, not text; unpack it first"},
	{"\x28\xb5\x2f\xfd", "this is a zstd file, not text; unpack it first"},
	{"PK\x03\x04", "this is a zip archive or an Excel workbook, not text; unpack it, or save it as CSV"},
	{"\xd0\xcf\x11\xe0", "this is an Office document, not text; save it as CSV"},
	{"PAR1\x15", "this is a Parquet file, not text; export it as JSON lines"},
	{"version https://git-lfs.github.com/spec/", "this is a Git LFS pointer, not the file itself; run git lfs pull"},
}

// wideEncoding returns the bytes per code unit, from the byte order mark or
// else from the zero bytes of two leading ASCII characters.
func wideEncoding(raw []byte) (int, binary.ByteOrder) {
	starts := func(mark string) bool { return bytes.HasPrefix(raw, []byte(mark)) }
	zeros := func(i int) bool { return len(raw) >= 4 && raw[i] == 0 && raw[i+2] == 0 && raw[1-i] != 0 }
	switch {
	case starts("\xff\xfe\x00\x00"):
		return 4, binary.LittleEndian
	case starts("\x00\x00\xfe\xff"):
		return 4, binary.BigEndian
	case starts("\xff\xfe"), zeros(1):
		return 2, binary.LittleEndian
	case starts("\xfe\xff"), zeros(0):
		return 2, binary.BigEndian
	}
	return 1, nil
}

// narrower converts UTF-16 or UTF-32 to UTF-8. It stops at damage, which the
// decoders of x/text would silently replace.
type narrower struct {
	transform.NopResetter
	width int
	order binary.ByteOrder
	lines int
}

func (n *narrower) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	for read < len(src) {
		rest, r, size := src[read:], rune(-1), n.width
		switch {
		case len(rest) < 4 && !atEOF:
			return written, read, transform.ErrShortSrc
		case len(dst)-written < utf8.UTFMax:
			return written, read, transform.ErrShortDst
		case len(rest) < n.width:
		case n.width == 4:
			r = rune(n.order.Uint32(rest))
		default:
			if r = rune(n.order.Uint16(rest)); utf16.IsSurrogate(r) && len(rest) >= 4 {
				if pair := utf16.DecodeRune(r, rune(n.order.Uint16(rest[2:]))); pair != utf8.RuneError {
					r, size = pair, 4
				}
			}
		}
		if !utf8.ValidRune(r) {
			return written, read, &Error{n.lines + 1, fmt.Sprintf("the text is not valid UTF-%d; save the file as UTF-8", 8*n.width)}
		} else if r == '\n' {
			n.lines++
		}
		written, read = written+utf8.EncodeRune(dst[written:], r), read+size
	}
	return written, read, nil
}

// tidier evens out line ends and removes marks.
type tidier struct {
	transform.NopResetter
	inLine bool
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
		case string(rest) == "\x1a", starts("\r\n"), starts("\r\r\n"): // the first is the end-of-file mark of DOS's copy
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
