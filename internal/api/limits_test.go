package api

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestsBeyondTheLimitAreRefusedAtOnce(t *testing.T) {
	s := newSite(t)
	var waiting sync.WaitGroup
	var bodies []*io.PipeWriter
	for range maxRequests {
		r, w := io.Pipe()
		request := httptest.NewRequest("POST", "http://localhost"+chatPath, r)
		request.Header.Set("Authorization", "Bearer full")
		waiting.Go(func() { s.handler.ServeHTTP(httptest.NewRecorder(), request) })
		_, err := w.Write([]byte("{")) // returns once the route reads
		require.NoError(t, err)
		bodies = append(bodies, w)
	}
	response := s.do("GET", "/v1/runs", "")
	assert.Equal(t, 429, response.Code)
	assert.Equal(t, "1", response.Header().Get("Retry-After"))
	assert.Equal(t, 401, s.do("GET", "/v1/runs", "", "Authorization", "").Code)
	for _, body := range bodies {
		require.NoError(t, body.Close())
	}
	waiting.Wait()
	assert.Equal(t, 200, s.do("GET", "/v1/runs", "").Code)
}

func TestABodyThatNeverComesDoesNotHoldAConnection(t *testing.T) {
	defer func(saved time.Duration) { bodyPatience = saved }(bodyPatience)
	bodyPatience = time.Millisecond
	server := httptest.NewServer(newSite(t).handler)
	defer server.Close()
	for line, status := range map[string]int{"POST /v1/runs": 401, "GET /healthz": 200} {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err = io.WriteString(conn, line+" HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n")
		require.NoError(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, conn.Close())
		require.NoError(t, err)
		assert.Equal(t, status, response.StatusCode)
		assert.True(t, response.Close)
		_ = response.Body.Close()
	}
}

func TestLargeAndDeepBodiesAreRefused(t *testing.T) {
	s := newSite(t)
	deep := func(levels int) string {
		return `{"config":{"method":"sft","train":` + strings.Repeat(`{"a":`, levels) + "1" + strings.Repeat("}", levels+2)
	}
	assert.Equal(t, 413, s.do("POST", "/v1/runs", strings.Repeat(" ", 2<<20)).Code)
	assert.Equal(t, 422, s.do("POST", "/v1/runs", deep(9000)).Code)
	assert.Equal(t, 400, s.do("POST", "/v1/runs", deep(100_000)).Code)
}
