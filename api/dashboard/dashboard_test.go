package dashboard

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoFileParsesTextAsMarkup(t *testing.T) {
	paths, err := filepath.Glob("static/*.js")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.NotRegexp(t, `[a-z]HTML|DOMParser|ContextualFragment|document\.write|srcdoc`, string(source), path)
	}
}
