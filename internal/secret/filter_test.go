package secret

import (
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFilterKnowsWhatItsParentHadLearned(t *testing.T) {
	Learn("FILTERED", "tenth-made-up")
	logged, log, err := os.Pipe()
	require.NoError(t, err)
	pipe, err := Filter(log)
	require.NoError(t, err)
	require.NoError(t, log.Close())
	for _, piece := range []string{"a tenth-", "made-up\npanic: sk-", body} {
		_, err := pipe.WriteString(piece)
		require.NoError(t, err)
	}
	require.NoError(t, pipe.Close())
	text, err := io.ReadAll(logged) // until the filter has ended
	require.NoError(t, err)
	assert.Equal(t, "a $FILTERED\npanic: [secret]", string(text))
}
