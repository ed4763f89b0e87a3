// Package errs has the errors that every layer returns. The root package documents and exports them.
package errs

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// The errors that users test for.
var (
	ErrHeld           = errors.New("dblock: lock is held")
	ErrLost           = errors.New("dblock: lock was lost")
	ErrConflict       = errors.New("dblock: conflict")
	ErrNotFound       = errors.New("dblock: not found")
	ErrUnknownOutcome = errors.New("dblock: outcome unknown")
	ErrRunFailed      = errors.New("dblock: run failed")
	ErrSchema         = errors.New("dblock: tables are missing or out of date")
	ErrClosed         = errors.New("dblock: store is closed")
	ErrInvalid        = errors.New("dblock: invalid argument")
)

// ErrKeyReused is one kind of ErrConflict.
var ErrKeyReused = fmt.Errorf("%w: the idempotency key was used with a different request", ErrConflict)

// These are kinds of ErrInvalid.
var (
	ErrNilFunc   = Invalid("the function is nil")
	ErrNilOption = Invalid("an option is nil")
	ErrNilTx     = Invalid("the transaction is nil")
)

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error as one that trying again would not cure. nil stays nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether Permanent has marked err.
func IsPermanent(err error) bool { return errors.As(err, new(permanentError)) }

// Invalid returns an error that matches ErrInvalid.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Wrap adds to err what was being done. It returns err unchanged if err is nil, or is already one of dblock's own.
func Wrap(err error, doing string) error {
	if err == nil || strings.HasPrefix(err.Error(), "dblock: ") {
		return err
	}
	return fmt.Errorf("dblock: %s: %w", doing, err)
}

// Join is like errors.Join, but its text is one line. If either error is nil, or the
// first already matches the second, the error that says it all is returned as it is.
func Join(first, second error) error {
	switch {
	case first == nil:
		return second
	case second == nil || errors.Is(first, second):
		return first
	}
	return fmt.Errorf("%w; %w", first, second)
}

// Interruption returns the error for an operation that was stopped by the end of ctx. The result matches
// the context's error, and only quotes last, which is the error of the operation's last attempt.
func Interruption(ctx context.Context, last error) error {
	if last == nil || last.Error() == ctx.Err().Error() {
		return ctx.Err()
	}
	return fmt.Errorf("%w (last attempt: %s)", ctx.Err(), last.Error())
}
