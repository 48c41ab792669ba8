package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"hone/api/relay"
)

func TestAStreamThatBreaksOffAnywhereEndsInOneErrorEvent(t *testing.T) {
	const first, second = "data: 1\n\n", "data: 2\n\n"
	for cut := range len(first+second) + 1 {
		sent, w := (first + second)[:cut], httptest.NewRecorder()
		body := io.MultiReader(strings.NewReader(sent), iotest.ErrReader(io.ErrUnexpectedEOF))
		err := forward(w, &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)})
		if !strings.Contains(sent, "\n") {
			require.ErrorIs(t, err, relay.ErrLost)
			require.Empty(t, w.Body.String())
			continue
		}
		require.NoError(t, err)
		whole := first
		if strings.Contains(sent, "2\n") {
			whole += second
		}
		require.Regexp(t, "^"+whole+`data: \{"error":.*unloaded.*\}\n\n$`, w.Body.String())
	}
}
