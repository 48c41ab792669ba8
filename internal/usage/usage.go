// Package usage marks the errors that the user's input caused. Commands exit with 2 on them.
package usage

import (
	"errors"
	"fmt"
)

type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

// Errorf formats an error and marks it.
func Errorf(format string, args ...any) error { return inputError{fmt.Errorf(format, args...)} }

// Wrap marks err. It returns nil for nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return inputError{err}
}

// Is reports whether err, or an error that it wraps, is marked.
func Is(err error) bool { return errors.As(err, new(inputError)) }
