package textfile

import (
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var lineEnd, marks = regexp.MustCompile(`\r?\r?\n|\r`), regexp.MustCompile(`(?m)^\x{feff}+`)

// FuzzReader checks that neither the encoding nor the size of the reads changes the text.
func FuzzReader(f *testing.F) {
	f.Add("🚲\r\r\n\ufeff\ufeffb\ufeff\r\r\r\n\x1a\ufffd")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.HasSuffix(text, "\x1a") {
			return
		}
		text = strings.Repeat("a", headBytes) + text // past the first read
		want := marks.ReplaceAllString(lineEnd.ReplaceAllString(text, "\n"), "")
		wide, err := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		for _, saved := range []string{text, wide} {
			for _, raw := range []io.Reader{strings.NewReader(saved), iotest.OneByteReader(strings.NewReader(saved))} {
				r, err := NewReader(raw)
				require.NoError(t, err)
				got, err := io.ReadAll(r)
				require.NoError(t, err)
				require.Equal(t, want, string(got))
			}
		}
	})
}

func TestAFileWithoutAnEndIsRefused(t *testing.T) {
	_, err := ReadRaw("/dev/zero", 1<<20)
	require.ErrorContains(t, err, "/dev/zero: the file is larger than the limit of 1 MiB")
}
