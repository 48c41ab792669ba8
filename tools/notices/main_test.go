package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

func TestOnlyReviewedTermsPass(t *testing.T) {
	fixture.Slow(t)
	apache, err := os.ReadFile(filepath.Join(fixture.Root(), "LICENSE"))
	require.NoError(t, err)
	for name, c := range map[string]struct{ file, text, refusal string }{
		"a notice":         {"library/part/NOTICE", "Made by someone.", ""},
		"unknown terms":    {"library/part/COPYING", "All rights reserved.", "part/COPYING is no licence that is recognised"},
		"other terms":      {"library/LICENSE", "See https://creativecommons.org/licenses/by-nc/4.0", "LICENSE has the licence CC-BY-NC-4.0"},
		"an embedded file": {"library/part/font.go", "package part\nimport _ \"embed\"\n//go:embed font.ttf\nvar font string", "embeds font.ttf"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			files := map[string]string{
				"go.mod":                 "module program\ngo 1.26\nrequire library v1.2.3\nreplace library => ./library",
				"main.go":                "package main\nimport _ \"library/part\"",
				"library/go.mod":         "module library\ngo 1.26",
				"library/LICENSE":        string(apache),
				"library/part/part.go":   "package part",
				"library/part/font.ttf":  "",
				"library/unused/COPYING": "Not linked.",
				"pdfium/pdfium.txt":      "The terms of PDFium.",
			}
			files[c.file] = c.text
			for name, text := range files {
				require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
				require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			}
			text, err := notices(dir, "arm64", filepath.Join(dir, "pdfium"))
			if c.refusal != "" {
				assert.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			for _, want := range []string{"The Go Authors", "library v1.2.3", strings.TrimSpace(string(apache)), c.text, "The terms of PDFium."} {
				assert.Contains(t, text, want)
			}
			assert.NotContains(t, text, "Not linked")
		})
	}
}
