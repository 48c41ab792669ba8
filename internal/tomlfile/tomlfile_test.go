package tomlfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSlipsAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"size =\u00a01": "replace the no-break space",
		"size = “1”":    "use straight quotes",
		`size = "1"`:    "this key cannot be a TOML string",
	} {
		err := Decode("f.toml", []byte("\n"+line), new(struct{ Size int }))
		assert.ErrorContains(t, err, "f.toml:2: ")
		assert.ErrorContains(t, err, want)
	}
}

func TestLimits(t *testing.T) {
	nested := func(open, inner, end string, n int) string {
		return "a = " + strings.Repeat(open, n) + inner + strings.Repeat(end, n)
	}
	const beyond = "f.toml:2: the file goes beyond the limits"
	for text, want := range map[string]string{
		nested("[", "1", "]", 63):                  "",
		nested("[", "1", "]", 64):                  beyond,
		nested("{b=", "1", "}", 63):                "",
		nested("{b=", "1", "}", 64):                beyond,
		"[" + strings.Repeat("a.", 100_000) + "a]": beyond,
		strings.Repeat("a", 257) + " = 1":          beyond,
		strings.Repeat("[[a]]\n", 10_001):          "f.toml:10002: the file goes beyond the limits",
		strings.Repeat("#", 1<<20):                 "f.toml: the file is larger than the limit of 1 MiB",
		"not TOML":                                 "",
	} {
		path := filepath.Join(t.TempDir(), "f.toml")
		require.NoError(t, os.WriteFile(path, []byte("\ufeff# first\r\n"+text), 0o600))
		got, err := Read(path)
		if want != "" {
			assert.ErrorContains(t, err, want)
		} else if assert.NoError(t, err) {
			assert.Equal(t, "# first\n"+text, string(got))
		}
	}
}
