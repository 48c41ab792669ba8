// Package web calls JSON services over HTTP. It retries what may pass, bounds
// what it reads, and keeps keys out of its errors.
package web

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sethvargo/go-retry"
)

// maxWait is where the pause between attempts stops growing. A server that asks for more gets no further attempt.
const maxWait = time.Minute

// Client holds the settings of calls to one service. Its zero value works, and it is safe for concurrent use.
type Client struct {
	// Key is sent as a bearer token.
	Key string
	// Header is added to each request. Like Key, its values never appear in an error.
	Header map[string]string
	// Attempts is how often a request is sent at most. The default is 4.
	Attempts int
	// AtMostOnce is for requests with effects: one is sent again only if the service cannot have acted on it.
	AtMostOnce bool
	// Backoff is the first pause between attempts, which then doubles. The default is half a second.
	Backoff time.Duration
	// Timeout bounds each attempt. The default is two minutes.
	Timeout time.Duration
	// MaxBytes bounds a response. The default is 64 MiB.
	MaxBytes int64
}

// pastedKey matches what is given in place of a variable's name: an address, or a long run of random letters and digits.
var pastedKey = regexp.MustCompile(`\W|[a-zA-Z\d]{20}`)

// Key reads a key from the environment variable that a config names. No name gives no key.
func Key(variable string) (string, error) {
	if variable == "" {
		return "", nil
	}
	key := strings.TrimSpace(os.Getenv(variable))
	switch {
	case key == "" && pastedKey.MatchString(variable):
		return "", fmt.Errorf("the environment variable %.4s... is not set, and its name looks like a secret; put the secret in a variable, and give that variable's name", variable)
	case key == "":
		return "", fmt.Errorf("the environment variable %s is not set; put the key in it", variable)
	case strings.ContainsFunc(key, unicode.IsControl):
		return "", fmt.Errorf("the environment variable %s holds a line break or a control character; put only the key in it", variable)
	}
	return key, nil
}

// CheckURL refuses an address that is not HTTP, or that holds a password, which a run would store.
func CheckURL(address string) error {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return errors.New("must be an address that starts with http:// or https://")
	case u.User != nil:
		return errors.New("must not hold a user or a password; name the key's variable in api_key_env")
	}
	return nil
}

// Get decodes the JSON at address into out.
func (c Client) Get(ctx context.Context, address string, out any) error {
	return c.exchange(ctx, http.MethodGet, address, nil, out)
}

// Post sends in as JSON, and decodes the answer into out.
func (c Client) Post(ctx context.Context, address string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	return c.exchange(ctx, http.MethodPost, address, body, out)
}

func (c Client) exchange(ctx context.Context, method, address string, body []byte, out any) error {
	answer, err := c.Do(ctx, method, address, body)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(answer, []byte("\uFEFF")), out); err != nil {
		return fmt.Errorf("%s: HTTP 200, but not the JSON expected (%s): %s", public(address), c.quote(err.Error()), c.quote(string(answer)))
	}
	return nil
}

// Do sends a JSON body, or none, and returns the body of a 2xx response. It tries again after
// a broken connection, a timeout, 408, 429 or 5xx, as far as AtMostOnce allows. If ctx ends, the error is that of ctx.
func (c Client) Do(ctx context.Context, method, address string, body []byte) ([]byte, error) {
	var attempts int
	var asked time.Duration // by the last response
	own := retry.WithMaxRetries(uint64(cmp.Or(c.Attempts, 4)-1), retry.NewExponential(cmp.Or(c.Backoff, time.Second/2)))
	own = retry.WithJitterPercent(25, retry.WithCappedDuration(maxWait, own)) // spread, so that siblings do not all return at once
	pauses := func(retries uint64) (time.Duration, bool) {
		pause, stop := own(retries)
		return max(pause, asked), stop || asked > maxWait
	}
	answer, err := retry.DoValue(ctx, pauses, func(ctx context.Context) ([]byte, error) {
		ctx, delivery := Watch(ctx)
		answer, err := c.attempt(ctx, method, address, body)
		attempts, asked = attempts+1, RetryAfter(err)
		if err != nil && mayPass(err) && !delivery.Delivered() {
			err = retry.RetryableError(err)
		}
		return answer, err
	})
	switch {
	case err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case attempts > 1:
		err = fmt.Errorf("%w (after %d attempts)", err, attempts)
	}
	return nil, fmt.Errorf("%s: %w", public(address), err)
}

// mayPass reports whether another attempt could end otherwise.
func mayPass(err error) bool {
	if s, ok := errors.AsType[*StatusError](err); ok {
		return s.temporary()
	}
	return !errors.Is(err, errTooLarge) && !errors.As(err, new(*tls.CertificateVerificationError))
}

var errTooLarge = errors.New("the response is too large")

func (c Client) attempt(ctx context.Context, method, address string, body []byte) ([]byte, error) {
	timeout, limit := cmp.Or(c.Timeout, 2*time.Minute), cmp.Or(c.MaxBytes, 64<<20)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	broken := func(err error) error {
		if ctx.Err() != nil {
			return fmt.Errorf("timed out after %v", timeout)
		}
		if u, ok := errors.AsType[*url.Error](err); ok {
			err = u.Err // without the address, whose query may hold a key
		}
		if errors.As(err, new(*tls.CertificateVerificationError)) {
			return err
		}
		return errors.New(c.quote(err.Error()))
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, broken(err)
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "hone")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	for name, value := range c.Header {
		request.Header.Set(name, value)
	}
	client := http.Client{Transport: Transport, CheckRedirect: StayOnHost}
	if c.AtMostOnce {
		client.Transport = Once
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, broken(err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, limit+1))
	switch {
	case response.StatusCode/100 != 2:
		return nil, &StatusError{response.StatusCode, c.quote(string(answer)), AskedWait(response.Header)}
	case err != nil:
		return nil, broken(err)
	case int64(len(answer)) > limit:
		return nil, fmt.Errorf("%w: over %d bytes", errTooLarge, limit)
	}
	return answer, nil
}

// AskedWait reads a response's Retry-After in either form: seconds, or a date. It is 0 without one.
func AskedWait(h http.Header) time.Duration {
	header := h.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(header, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 1e6) * float64(time.Second))
	}
	if date, err := http.ParseTime(header); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}
