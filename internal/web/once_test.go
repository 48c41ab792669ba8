package web

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
)

func TestARequestIsNotSentAgainWhenItsStreamIsReset(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{NextProtos: []string{"h2"}}
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, c *tls.Conn, _ http.Handler) {
		_, _ = io.CopyN(io.Discard, c, int64(len(http2.ClientPreface)))
		frames := http2.NewFramer(c, c)
		_ = frames.WriteSettings()
		for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
			if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
				if requests.Add(1) > 1 {
					return
				}
				_ = frames.WriteRSTStream(data.StreamID, http2.ErrCodeProtocol)
			}
		}
	}}
	server.StartTLS()
	defer server.Close()
	settings := unpooled().TLSClientConfig
	roots := settings.RootCAs
	defer func() { settings.RootCAs = roots }()
	settings.RootCAs = server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs

	_, err := Client{AtMostOnce: true}.Do(t.Context(), http.MethodPost, server.URL, []byte("{}"))
	require.ErrorContains(t, err, "PROTOCOL_ERROR")
	require.EqualValues(t, 1, requests.Load())
}
