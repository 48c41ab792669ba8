package web

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"hone/internal/failure"
	"hone/internal/secret"
)

// StatusError is a response other than 2xx.
type StatusError struct {
	Code int
	// Body is the start of the response, on one line and without keys.
	Body       string
	retryAfter time.Duration
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.Code, http.StatusText(e.Code)))
	if e.Body == "" {
		return text
	}
	return text + ": " + e.Body
}

// deadAccount finds a bad key or an empty account behind a status that usually means something else:
// Gemini and Anthropic answer 400, and OpenAI 429.
var deadAccount = regexp.MustCompile(`(?i)API key (not valid|expired)|pass a valid API key|API_KEY_INVALID|insufficient_quota|billing_not_active|credit balance is too low`)

func (e *StatusError) rejected() bool {
	switch e.Code {
	case http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden:
		return true
	case http.StatusBadRequest, http.StatusTooManyRequests:
		return deadAccount.MatchString(e.Body)
	}
	return false
}

func (e *StatusError) temporary() bool {
	if e.rejected() {
		return false
	}
	return e.Code == http.StatusRequestTimeout || e.Code == http.StatusTooManyRequests || e.Code >= 500 && e.Code != http.StatusNotImplemented
}

// Status returns the HTTP status behind err, or 0 if there is none.
func Status(err error) int {
	if s, ok := errors.AsType[*StatusError](err); ok {
		return s.Code
	}
	return 0
}

// RetryAfter returns the pause that the server behind err asked for, or 0.
func RetryAfter(err error) time.Duration {
	if s, ok := errors.AsType[*StatusError](err); ok && s.temporary() {
		return s.retryAfter
	}
	return 0
}

// IsRejected reports whether a service refused the key, or has no credit for it. No waiting mends either.
func IsRejected(err error) bool {
	s, ok := errors.AsType[*StatusError](err)
	return ok && s.rejected()
}

// Failure marks a call's error as an operational failure, and as a rejected one if the key was refused.
func Failure(reason string, err error) error {
	if IsRejected(err) {
		return failure.Rejected(reason, err)
	}
	return failure.New(reason, err)
}

// public returns an address without the parts that may hold a key.
func public(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "the address"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// Redact hides the client's keys in a server's text: some servers repeat the key that they refuse.
func (c Client) Redact(text string) string {
	for _, value := range append(slices.Collect(maps.Values(c.Header)), c.Key) {
		// The last word of "Basic abc" is the key. A very short one is a placeholder, and part of ordinary words.
		if key := value[strings.LastIndex(value, " ")+1:]; len(key) >= 4 {
			text = strings.ReplaceAll(text, key, "[key]")
		}
	}
	return text
}

// quote makes a server's text fit for an error: without keys, short, and on one line.
func (c Client) quote(text string) string {
	const limit = 400
	if text = secret.Hide(c.Redact(text)); len(text) > limit {
		text = text[:limit] + "..."
	}
	words := strings.FieldsFunc(strings.ToValidUTF8(text, ""), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	return strings.Join(words, " ")
}
