package textfile

import (
	"bufio"
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// NewLegacyReader is NewReader for the data in the bundle of a run with a manifest of version 1. That was checked
// at its launch, when UTF-32, UTF-16 without a mark and a last Ctrl-Z were still read, and cannot be saved again.
func NewLegacyReader(raw io.Reader) io.Reader {
	r := bufio.NewReader(raw)
	head, _ := r.Peek(4) // the next read meets the error again
	zeros := func(i int) bool { return len(head) == 4 && head[i] == 0 && head[i+2] == 0 && head[1-i] != 0 }
	decoder := newDecoder()
	switch {
	case bytes.Equal(head, []byte("\xff\xfe\x00\x00")), bytes.Equal(head, []byte("\x00\x00\xfe\xff")):
		decoder = utf32.UTF32(utf32.BigEndian, utf32.ExpectBOM).NewDecoder()
	case zeros(1):
		decoder = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case zeros(0):
		decoder = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.NewReader(transform.NewReader(r, decoder), &tidier{dropsCtrlZ: true})
}
