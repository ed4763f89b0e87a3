// Package retry is the one retry policy: how long to wait before another attempt, how much jitter that wait gets, and when to give up.
//
// Messages, webhooks and saga steps follow a [Policy], whose delays the user may list. Everything else
// uses delays that double, from [Exponential].
package retry

import (
	"math/rand/v2"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

// LongestDelay is about a hundred years. It keeps every stored time within the range of its column.
const LongestDelay = 100 * check.MaxLease

// A Policy lists the delays between attempts, so it allows one attempt more than it has delays.
type Policy struct {
	Delays []time.Duration
	// Jitter is the largest part of a delay that may be left out, from 0 to 1.
	Jitter float64
}

// Exhausted reports whether so many failed attempts have used up the policy.
func (p Policy) Exhausted(failures int) bool {
	return failures > len(p.Delays)
}

// Delay returns the wait after so many failed attempts. Work that goes on although the policy is exhausted
// keeps the last delay. The caller draws random from 0 to 1, so that Delay is a pure function.
func (p Policy) Delay(failures int, random float64) time.Duration {
	if len(p.Delays) == 0 {
		return time.Second
	}
	index := min(max(failures, 1), len(p.Delays)) - 1
	delay := p.Delays[index]
	return delay - time.Duration(float64(delay)*p.Jitter*random)
}

// CheckDelays gives ErrInvalid if a user's list has a delay that is negative or too long.
func CheckDelays(delays []time.Duration) error {
	for _, delay := range delays {
		if delay < 0 || delay > check.MaxLease {
			return errs.Invalid("a pause of Backoff is %v: it must be from 0 to 366 days", delay)
		}
	}
	return nil
}

// Exponential returns first, doubled so many times, but no more than longest.
func Exponential(first, longest time.Duration, doublings int) time.Duration {
	// Shifting longest down, rather than first up, cannot overflow.
	doublings = max(doublings, 0)
	if first > longest>>doublings {
		return longest
	}
	return first << doublings
}

// Doubling returns count delays that double from first up to longest.
func Doubling(first, longest time.Duration, count int) []time.Duration {
	delays := make([]time.Duration, count)
	for i := range delays {
		delays[i] = Exponential(first, longest, i)
	}
	return delays
}

// Jittered returns a random time from half of delay to all of it.
func Jittered(delay time.Duration) time.Duration {
	return delay - rand.N(delay/2+1)
}
