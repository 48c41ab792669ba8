package api

import (
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"time"
)

// maxRequests bounds the requests under way, event streams included, and with them the bodies in memory.
const maxRequests = 1024

// maxBody bounds a body other than an upload.
const maxBody = 1 << 20

// A body has bodyPatience for each bodyStride bytes, so neither silence nor a trickle holds a connection, and a slow line may take hours.
const bodyStride = 16 << 10

var bodyPatience = 15 * time.Second

// seats holds a value for each request under way.
type seats chan struct{}

// take never waits.
func (s seats) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s seats) leave() { <-s }

// checkLength refuses a body by the length that it declares, before any of it is sent.
func (s *server) checkLength(r *http.Request) (status int, detail string) {
	limit, problem := int64(maxBody), tooLarge
	if r.URL.Path == uploadsPath {
		limit, problem = s.options.MaxUpload, s.uploadTooLarge()
	}
	if r.ContentLength > limit {
		return http.StatusRequestEntityTooLarge, problem
	}
	return http.StatusOK, ""
}

const (
	tooLarge = "the request is above 1 MiB; shorten it"
	stalled  = "the request's body stopped arriving; send it again"
)

func isStall(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// A pacedBody moves the connection's deadline as it arrives.
type pacedBody struct {
	io.ReadCloser
	control *http.ResponseController
	due     int // the bytes that must come before the deadline moves
}

// pace gives a body its deadline. That also holds for one that no route reads, which net/http waits for before it answers.
func pace(w http.ResponseWriter, r *http.Request) *http.Request {
	if r.ContentLength == 0 {
		return r
	}
	body := &pacedBody{ReadCloser: r.Body, control: http.NewResponseController(w)}
	body.setDeadline(time.Now().Add(bodyPatience))
	paced := *r // net/http looks at the original's body to decide whether the connection can be kept
	paced.Body = body
	return &paced
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.due <= 0 {
		b.due = bodyStride
		b.setDeadline(time.Now().Add(bodyPatience))
	}
	n, err := b.ReadCloser.Read(p)
	if b.due -= n; err == io.EOF { // the route may now work for as long as it needs
		b.due = math.MaxInt
		b.setDeadline(time.Time{})
	}
	return n, err
}

func (b *pacedBody) setDeadline(t time.Time) {
	_ = b.control.SetReadDeadline(t) // a writer without one has no connection
}
