package web

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
)

// Delivery says whether a service may have acted on a request.
type Delivery struct{ delivered atomic.Bool }

type deliveryKey struct{}

// Watch returns a context for one request, and what becomes of that request.
func Watch(ctx context.Context) (context.Context, *Delivery) {
	d := &Delivery{}
	return context.WithValue(ctx, deliveryKey{}, d), d
}

// Deliver notes that the request of a watched context has reached its service.
func Deliver(ctx context.Context) {
	if d, ok := ctx.Value(deliveryKey{}).(*Delivery); ok {
		d.delivered.Store(true)
	}
}

// Delivered reports whether sending the request again could repeat its effect.
func (d *Delivery) Delivered() bool { return d.delivered.Load() }

// Once is Transport for requests with effects. It never sends one twice, and notes its Delivery.
var Once http.RoundTripper = once{}

type once struct{}

// unpooled gives each request a connection of its own. When a kept one breaks, nothing says whether the server had closed it or read from it.
var unpooled = sync.OnceValue(func() *http.Transport {
	t, _ := configured()
	t = t.Clone()
	t.DisableKeepAlives = true
	return t
})

// turnedAway are the statuses by which a server says that it did nothing with a request.
var turnedAway = []int{http.StatusNotFound, http.StatusTooManyRequests}

func (once) RoundTrip(request *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	request = request.Clone(httptrace.WithClientTrace(request.Context(), trace))
	request.GetBody = nil // With it, Go's HTTP/2 sends a request again when the server resets its stream.
	response, err := send(unpooled(), request)
	if connected.Load() && (err != nil || !slices.Contains(turnedAway, response.StatusCode)) {
		Deliver(request.Context())
	}
	return response, err
}
