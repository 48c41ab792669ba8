// Package failure marks operational failures: a tool, sandbox, judge or model that is down.
// Such a failure costs one rollout its reward. It is never a zero, and never a bug in the run.
package failure

import "errors"

type failure struct {
	error
	reason   string
	rejected bool
	service  string
}

func (f failure) Unwrap() error { return f.error }

// New gives err a termination reason, such as "tool_error".
func New(reason string, err error) error { return failure{error: err, reason: reason} }

// Rejected is New for a refused key, which no waiting will mend.
func Rejected(reason string, err error) error {
	return failure{error: err, reason: reason, rejected: true}
}

// In names the service in which an operational failure arose. Any other error is returned as it is.
func In(service string, err error) error {
	f, ok := errors.AsType[failure](err)
	if !ok {
		return err
	}
	f.error, f.service = err, service
	return f
}

// Service returns the name that In gave to err, or "".
func Service(err error) string {
	f, _ := errors.AsType[failure](err)
	return f.service
}

// Reason returns the termination reason of an operational failure, and "" for any other error.
func Reason(err error) string {
	f, _ := errors.AsType[failure](err)
	return f.reason
}

// IsRejected reports whether err comes from a refused key.
func IsRejected(err error) bool {
	f, _ := errors.AsType[failure](err)
	return f.rejected
}
