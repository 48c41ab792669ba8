// Package client calls `hone serve`.
package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sethvargo/go-retry"

	"hone/internal/usage"
	"hone/internal/web"
)

// reconnectPatience is how long a client waits for a server that it has lost.
const reconnectPatience = 10 * time.Minute

// errUnreachable marks a request that may succeed once the server is back.
var errUnreachable = errors.New("cannot reach the server")

// Client is one server's.
type Client struct {
	URL, Token string
	// Notef hears that the server has been lost, and is being waited for.
	Notef func(format string, args ...any)
}

// Send returns a response that is a success, or else the server's problem as an error. header is names and values in turn.
func (c *Client) Send(ctx context.Context, method, path string, body io.Reader, header ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	// A redirect would turn a POST into a GET.
	response, err := (&http.Client{Transport: web.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}).Do(request)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w at %s: %w", errUnreachable, c.URL, errors.Unwrap(err)))
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer func() { _ = response.Body.Close() }()
	var problem struct {
		Detail string
		Errors []struct{ Location, Message string }
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&problem) // a proxy's answer leaves it empty
	message := cmp.Or(problem.Detail, c.URL+" answered "+response.Status)
	for _, e := range problem.Errors {
		message += "\n" + e.Location + ": " + e.Message
	}
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized:
		return nil, usage.Errorf("the server at %s refuses $HONE_TOKEN; set it to the server's token", c.URL)
	case status/100 == 4:
		return nil, usage.Errorf("%s", message)
	case status >= http.StatusBadGateway:
		return nil, fmt.Errorf("%w: %s", errUnreachable, message)
	}
	return nil, errors.New(message)
}

// Call sends in as JSON and decodes the answer into out. Either may be nil.
func (c *Client) Call(ctx context.Context, method, path string, in, out any, header ...string) error {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return usage.Wrap(err)
		}
	}
	response, err := c.Send(ctx, method, path, bytes.NewReader(body), append(header, "Content-Type", "application/json")...)
	if err != nil {
		return err
	}
	return c.Decode(response, out)
}

// Decode reads a response into out, which may be nil.
func (c *Client) Decode(response *http.Response, out any) error {
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return fmt.Errorf("%w at %s: %w", errUnreachable, c.URL, err)
	}
	if out != nil && json.Unmarshal(text, out) != nil {
		return fmt.Errorf("%s does not answer as a hone server does; check --server", c.URL)
	}
	return nil
}

// AllPages reads a list to its end.
func AllPages[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	all := []T{}
	for path != "" {
		response, err := c.Send(ctx, http.MethodGet, path, nil)
		if err != nil {
			return nil, err
		}
		var page []T
		if err := c.Decode(response, &page); err != nil {
			return nil, err
		}
		all = append(all, page...)
		path, _, _ = strings.Cut(strings.TrimPrefix(response.Header.Get("Link"), "<"), ">")
	}
	return all, nil
}

// Persist repeats try while the server is unreachable.
func (c *Client) Persist(ctx context.Context, try func() error) error {
	var lost time.Time
	return retry.Do(ctx, retry.NewConstant(500*time.Millisecond), func(context.Context) error {
		started := time.Now()
		err := try()
		if !errors.Is(err, errUnreachable) {
			return err
		}
		if lost.IsZero() || time.Since(started) > time.Minute { // it was back in between
			lost = time.Now()
			c.Notef("%v; trying again", err)
		} else if time.Since(lost) > reconnectPatience {
			return err
		}
		return retry.RetryableError(err)
	})
}

// Events calls handle with each server-sent event until that reports the last, and reconnects where it left off.
func (c *Client) Events(ctx context.Context, path string, handle func(kind string, data []byte) (last bool, err error)) error {
	var resume []string
	return c.Persist(ctx, func() error {
		response, err := c.Send(ctx, http.MethodGet, path, nil, resume...)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		for stream, event := bufio.NewReader(response.Body), map[string]string{}; ; {
			line, err := stream.ReadString('\n')
			if err != nil {
				return cmp.Or(ctx.Err(), fmt.Errorf("%w at %s: the stream broke off", errUnreachable, c.URL))
			}
			if line != "\n" {
				field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
				event[field] = value
				continue
			}
			if event["id"] != "" {
				resume = []string{"Last-Event-ID", event["id"]}
			}
			if event["data"] != "" {
				if last, err := handle(event["event"], []byte(event["data"])); last || err != nil {
					return err
				}
			}
			clear(event)
		}
	})
}
