package tool

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEndlessMCPReplyIsCutOff(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for block, err := make([]byte, 1<<16), error(nil); err == nil; {
			_, err = w.Write(block)
		}
	}))
	defer server.Close()
	response, err := (&http.Client{Transport: bearer("")}).Get(server.URL)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	size, err := io.Copy(io.Discard, io.LimitReader(response.Body, 17<<20))
	require.ErrorAs(t, err, new(*http.MaxBytesError))
	require.EqualValues(t, 16<<20, size)
}
