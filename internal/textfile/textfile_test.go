package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"hone/internal/usage"
)

func read(t *testing.T, content string) ([]byte, error) {
	path := filepath.Join(t.TempDir(), "f.txt")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return Read(path)
}

func TestEveryWayOfSavingGivesTheSameText(t *testing.T) {
	const clean = "name = 'Größe 🚲 \u010a \ufffd \u2028'\n\nnext\n"
	for name, enc := range map[string]encoding.Encoding{
		"utf-8":          unicode.UTF8,
		"utf-8 with BOM": unicode.UTF8BOM,
		"utf-16le":       unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"utf-16be":       unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
			saved, err := enc.NewEncoder().String(strings.ReplaceAll(clean, "\n", end))
			require.NoError(t, err)
			got, err := read(t, saved)
			require.NoError(t, err, "%s %q", name, end)
			require.Equal(t, clean, string(got), "%s %q", name, end)
		}
	}
}

func TestJoinedFilesLoseTheirMarks(t *testing.T) {
	got, err := read(t, "\ufeffa\r\n\ufeffb\r\n")
	require.NoError(t, err)
	require.Equal(t, "a\nb\n", string(got))
}

func TestOtherEncodingsAreRefusedWithTheRemedy(t *testing.T) {
	for name, enc := range map[string]encoding.Encoding{
		"utf-16le, no BOM": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"utf-16be, no BOM": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"utf-32le":         utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"utf-32be":         utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
		"utf-32le, no BOM": utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM),
	} {
		for _, text := range []string{"a,b\n1,2\n", strings.Repeat("я", 100) + "\n"} { // each byte of the second is ASCII
			saved, err := enc.NewEncoder().String(text)
			require.NoError(t, err)
			_, err = read(t, saved)
			require.ErrorContains(t, err, "f.txt: "+zeroBytes, name)
			require.True(t, usage.Is(err))
		}
	}
}

func TestTheLibraryAloneWouldHideDamage(t *testing.T) {
	const halfABicycle = "\xff\xfea\x00\x3d\xd8b\x00"
	text, _, err := transform.String(newDecoder(), halfABicycle)
	require.NoError(t, err)
	require.Equal(t, "a\ufffdb", text)
	_, err = read(t, halfABicycle)
	require.ErrorContains(t, err, "f.txt:1: the text is not valid UTF-16")
}

func TestDamageIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		"a\r\ncaf\xe9\r\n":                 "f.txt:2: the text is not valid UTF-8",
		"\xff\xfea\x00\n\x00\x3d\xd8a\x00": "f.txt:2: the text is not valid UTF-16",
		"\xff\xfea\x00b":                   "f.txt:1: the text is not valid UTF-16",
		"a\r\nb\r\n\x1a":                   "f.txt:3: the file ends in Ctrl-Z",
		"\xff\xfea\x00\x1a\x00":            "f.txt:1: the file ends in Ctrl-Z",
		"\x1f\x8b\x08":                     "f.txt: this is a gzip file",
	} {
		_, err := read(t, content)
		require.ErrorContains(t, err, want)
		require.True(t, usage.Is(err))
	}
	_, err := Read(filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, os.ErrNotExist)
	require.True(t, usage.Is(err))
}
