package jsonfile_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/jsonfile"
	"hone/internal/usage"
)

func read(t *testing.T, text string) (int, error) {
	path := filepath.Join(t.TempDir(), "f.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	var v struct {
		R int `json:"r"`
	}
	err := jsonfile.Read(path, &v)
	return v.R, err
}

func TestReadsFilesAsEditorsSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"plain":        `{"r":7}`,
		"BOM and CRLF": "\xef\xbb\xbf{\r\n\"r\":7}\r\n",
		"UTF-16":       "\xff\xfe{\x00\"\x00r\x00\"\x00:\x007\x00}\x00",
	} {
		r, err := read(t, text)
		require.NoError(t, err, name)
		require.Equal(t, 7, r, name)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                   "f.json:1: not valid JSON",
		"{\n\"r\": 7,\n}":    "f.json:3: not valid JSON",
		"{\n\"r\": \"7\"\n}": `f.json:2: "r" cannot be this string`,
		"[]":                 "expected a JSON object",
	} {
		_, err := read(t, text)
		require.ErrorContains(t, err, want)
		require.True(t, usage.Is(err))
	}
}
