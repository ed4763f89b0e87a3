package queue

import (
	"errors"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
)

type snoozeError struct{ delay time.Duration }

func (e snoozeError) Error() string { return "snoozed for " + e.delay.String() }

// Snooze returns the error by which a handler has its jobs come again after a delay, with no attempt used.
func Snooze(delay time.Duration) error {
	return snoozeError{delay: min(max(delay, 0), retry.LongestDelay)}
}

// snoozeOf returns the delay that a handler's error asks for. An error that is also permanent asks for none.
func snoozeOf(err error) (delay time.Duration, ok bool) {
	snooze, ok := errors.AsType[snoozeError](err)
	return snooze.delay, ok && !errs.IsPermanent(err)
}

// IsSnooze reports whether a handler's error only asks for a later delivery.
func IsSnooze(err error) bool {
	_, ok := snoozeOf(err)
	return ok
}
