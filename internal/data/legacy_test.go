package data

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func TestAStoredRunKeepsTheEncodingsThatItWasLaunchedWith(t *testing.T) {
	const table = "prompt,completion\r\nGröße?,🚲"
	want, err := ReadSFT(write(t, "f.csv", table), SFTOptions{Format: "auto", Legacy: true})
	require.NoError(t, err)
	require.Len(t, want, 1)
	saved := []string{table + "\x1a"}
	for _, e := range []encoding.Encoding{
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
		unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	} {
		text, err := e.NewEncoder().String(table)
		require.NoError(t, err)
		saved = append(saved, text)
	}
	for _, text := range saved {
		path := write(t, "f.csv", text)
		got, err := ReadSFT(path, SFTOptions{Format: "auto", Legacy: true})
		assert.NoError(t, err)
		assert.Equal(t, want, got, "%q", text)
		_, err = ReadSFT(path, SFTOptions{Format: "auto"})
		assert.Error(t, err, "%q", text)
	}
}
