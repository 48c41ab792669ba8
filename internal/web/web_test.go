package web

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/failure"
)

// mock starts a local server, and counts its requests.
func mock(t *testing.T, handle func(n int64, w http.ResponseWriter, r *http.Request)) (string, *atomic.Int64) {
	var count atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(count.Add(1), w, r) }))
	t.Cleanup(server.Close)
	return server.URL, &count
}

var quick = Client{Backoff: time.Millisecond}

func TestMockServerGetsTheSameRequestAfterEachFailure(t *testing.T) {
	url, count := mock(t, func(n int64, w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"a": 1}`, string(body))
		assert.Equal(t, "Bearer secret", r.Header.Get("Authorization"))
		switch n {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(429)
		case 3:
			w.WriteHeader(503)
		default:
			_, _ = io.WriteString(w, "\uFEFF[7]")
		}
	})
	var got []int
	require.NoError(t, Client{Key: "secret", Backoff: time.Millisecond}.Post(t.Context(), url, map[string]int{"a": 1}, &got))
	assert.Equal(t, []int{7}, got)
	assert.EqualValues(t, 4, count.Load())
}

func TestMockServerErrorsQuoteTheStatusAndNoKey(t *testing.T) {
	for status, attempts := range map[int]int{400: 1, 401: 1, 403: 1, 404: 1, 408: 4, 429: 4, 500: 4} {
		url, count := mock(t, func(_ int64, w http.ResponseWriter, r *http.Request) {
			http.Error(w, "bad\x1b[2J\n"+r.Header.Get("Authorization")+r.Header.Get("X-Key")+strings.Repeat("x", 1e4), status)
		})
		c := Client{Key: "secret-1", Header: map[string]string{"X-Key": "secret-2"}, Backoff: time.Millisecond}
		err := Failure("tool_error", c.Get(t.Context(), url+"/a?key=secret-3", new(any)))
		assert.ErrorContains(t, err, fmt.Sprintf("%s/a: HTTP %d", url, status))
		assert.NotRegexp(t, "secret|\x1b|\n|x{500}", err.Error())
		assert.Equal(t, status, Status(err))
		assert.Equal(t, status == 401 || status == 403, failure.IsRejected(err))
		assert.EqualValues(t, attempts, count.Load(), status)
	}
}

func TestMockServerThatAsksForALongWaitIsLeftAlone(t *testing.T) {
	for _, wait := range []string{"3600", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)} {
		url, count := mock(t, func(_ int64, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", wait)
			w.WriteHeader(429)
		})
		assert.Equal(t, 429, Status(quick.Get(t.Context(), url, new(any))))
		assert.EqualValues(t, 1, count.Load())
	}
}

func TestMockServerGetsThePauseThatItAsksFor(t *testing.T) {
	url, count := mock(t, func(n int64, w http.ResponseWriter, _ *http.Request) {
		if n == 1 {
			w.Header().Set("Retry-After", "0.05")
			w.WriteHeader(503)
		}
	})
	start := time.Now()
	_, err := quick.Do(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(start), 50*time.Millisecond)
	assert.EqualValues(t, 2, count.Load())
}

func TestRetryAfterIsReadInEveryFormThatServersSend(t *testing.T) {
	soon := time.Now().Add(time.Hour).UTC()
	for header, want := range map[string]time.Duration{
		"120": 2 * time.Minute, "20.5": 20500 * time.Millisecond, "1e30": 1e6 * time.Second,
		soon.Format(http.TimeFormat): time.Hour, soon.Format(time.ANSIC): time.Hour,
		"Sun, 06 Nov 1994 08:49:37 GMT": 0, "-10": 0, "NaN": 0, "soon": 0, "": 0,
	} {
		assert.InDelta(t, want, AskedWait(http.Header{"Retry-After": {header}}), float64(want/100), header)
	}
}

func TestMockServerThatNeverAnswers(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	url, _ := mock(t, func(_ int64, _ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/cancel" {
			cancel()
		}
		<-r.Context().Done()
	})
	assert.ErrorContains(t, Client{Timeout: 10 * time.Millisecond, Attempts: 1}.Get(ctx, url, new(any)), "timed out after 10ms")
	assert.ErrorIs(t, quick.Get(ctx, url+"/cancel", new(any)), context.Canceled)
}

func TestMockServerAnswersAreBoundedAndMustBeJSON(t *testing.T) {
	url, _ := mock(t, func(_ int64, w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") })
	assert.ErrorContains(t, Client{MaxBytes: 5}.Get(t.Context(), url, new(any)), "over 5 bytes")
	assert.ErrorContains(t, Client{MaxBytes: 6}.Get(t.Context(), url, new(any)), "<html>")
}

func TestKeysDoNotFollowARedirectToAnotherMockServer(t *testing.T) {
	other, visits := mock(t, func(int64, http.ResponseWriter, *http.Request) {})
	url, _ := mock(t, func(_ int64, w http.ResponseWriter, r *http.Request) {
		if target := map[string]string{"/away": other, "/moved": "/here"}[r.URL.Path]; target != "" {
			http.Redirect(w, r, target, http.StatusTemporaryRedirect)
			return
		}
		_, _ = io.WriteString(w, "1")
	})
	assert.NoError(t, quick.Post(t.Context(), url+"/moved", 1, new(any)))
	assert.Equal(t, 307, Status(quick.Post(t.Context(), url+"/away", 1, new(any))))
	assert.Zero(t, visits.Load())
}

func TestKeysComeFromTheEnvironment(t *testing.T) {
	t.Setenv("HONE_TEST_KEY", " secret\r\n")
	key, err := Key("HONE_TEST_KEY")
	require.NoError(t, err)
	assert.Equal(t, "secret", key)
	for _, value := range []string{"", "secret\nmore"} {
		t.Setenv("HONE_TEST_KEY", value)
		_, err = Key("HONE_TEST_KEY")
		require.ErrorContains(t, err, "HONE_TEST_KEY")
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestAKeyGivenAsAVariablesNameIsNotRepeated(t *testing.T) {
	for _, pasted := range []string{"sk-hidden", "postgres://app:hidden@db/x", "hf_hiddenAbcdefGhijkl0123"} {
		_, err := Key(pasted)
		require.ErrorContains(t, err, "looks like a secret")
		assert.NotContains(t, err.Error(), "hidden")
	}
	_, err := Key("A_LONG_NAME_THAT_NOBODY_HAS_SET")
	assert.ErrorContains(t, err, "A_LONG_NAME_THAT_NOBODY_HAS_SET is not set")
}
