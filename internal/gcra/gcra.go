// Package gcra is the generic cell rate algorithm, as pure functions. It keeps one time for each bucket: the time at which the bucket
// will be full again. Each event moves that time one interval further, and is allowed if it then lies at most a burst's intervals ahead.
//
// So in any window of length T, at most Burst + T / Interval events are allowed. That also holds if callers read the clock
// in another order than they take the bucket in, since an early reading only makes the bucket look emptier.
package gcra

import (
	"time"

	"github.com/dblock/dblock/internal/errs"
)

// A Time is in nanoseconds since 1970. A bucket that has never been used has the time 0.
type Time int64

// TimeOf converts the database's time, which is in microseconds.
func TimeOf(microseconds int64) Time { return Time(microseconds * int64(time.Microsecond)) }

// longestRefill keeps every Time within its range until the 22nd century.
const longestRefill = 100 * 365 * 24 * time.Hour

// A Limit allows one event for each Interval, and up to Burst at once. The zero value is no limit.
type Limit struct {
	Interval time.Duration
	Burst    int64
}

// NewLimit gives ErrInvalid for numbers that cannot be computed with. It rounds the interval up, so that the rate is never exceeded.
func NewLimit(events int, per time.Duration, burst int) (Limit, error) {
	switch {
	case events < 1 || per <= 0:
		return Limit{}, errs.Invalid("the limit is %d events in %v: both must be above zero", events, per)
	case burst < 1:
		return Limit{}, errs.Invalid("the limit's burst is %d: it must not be negative", burst)
	case int64(events) > int64(per):
		return Limit{}, errs.Invalid("the limit is %d events in %v: the most is one in a nanosecond", events, per)
	}
	interval := (per-1)/time.Duration(events) + 1
	if interval > longestRefill/time.Duration(burst) {
		return Limit{}, errs.Invalid("the limit is too large: a burst of %d, at %d events in %v, takes over 100 years to refill", burst, events, per)
	}
	return Limit{Interval: interval, Burst: int64(burst)}, nil
}

// Available returns how many events a bucket allows now.
func (l Limit) Available(fullAt, now Time) int64 {
	untilFull := time.Duration(max(fullAt-now, 0))
	return int64(max(l.refill(l.Burst)-untilFull, 0) / l.Interval)
}

// Take returns the bucket's time after so many events, which must be available.
func (l Limit) Take(fullAt, now Time, events int64) Time {
	return max(fullAt, now) + Time(l.refill(events))
}

// Wait returns how long it takes until so many events are available.
func (l Limit) Wait(fullAt, now Time, events int64) time.Duration {
	untilFull := time.Duration(max(fullAt-now, 0))
	return max(untilFull-l.refill(l.Burst-events), 0)
}

func (l Limit) refill(events int64) time.Duration { return time.Duration(events) * l.Interval }
