package retry

import (
	"errors"
	"time"
)

// A delayedError is a handler's error that asks for a certain delay before the next attempt.
type delayedError struct {
	error
	delay time.Duration
	// isMinimum is set if the policy's own delay still applies when it is longer.
	isMinimum bool
}

func (e delayedError) Unwrap() error { return e.error }

// After marks err so that the next attempt comes after delay, in place of the policy's delay.
func After(delay time.Duration, err error) error {
	return delayedError{error: err, delay: min(max(delay, 0), LongestDelay)}
}

// NotBefore marks err so that the next attempt comes after delay, or after the policy's delay if that is longer.
func NotBefore(delay time.Duration, err error) error {
	return delayedError{error: err, delay: delay, isMinimum: true}
}

// DelayAfter is [Policy.Delay] for an attempt that has failed with err, which [After] or [NotBefore] may have marked.
func (p Policy) DelayAfter(err error, failures int, random float64) time.Duration {
	requested, ok := errors.AsType[delayedError](err)
	if ok && !requested.isMinimum {
		return requested.delay
	}
	return max(p.Delay(failures, random), requested.delay)
}
