package queue

import (
	"errors"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

// An Ending is what became of a row that was taken.
type Ending int

// The endings.
const (
	Succeeded Ending = iota
	Failed
	// Stopped is work that was not started, or was cut short through no fault of its own.
	Stopped
	// Crashed is work whose holder has lost its lock.
	Crashed
	// Released is a row that its handler has settled by itself.
	Released
)

// An Outcome is an ending with its details.
type Outcome struct {
	Ending Ending
	Err    error
	// Code is stored where Tables.KeepFor is set.
	Code int64
	// batched is set if other rows had the same call, and broke if that did not return.
	batched, broke bool
}

// A Policy says what follows a failure.
type Policy struct {
	// Pauses stand between attempts. After the last attempt the row is dead.
	Pauses []time.Duration
	// Jitter is the part of a pause that may be left out.
	Jitter float64
	// Endless goes on at the last pause, unless the error is permanent or the handler has panicked.
	Endless bool
	// Isolate runs a crash's suspects alone. Without it, no crash makes a row dead.
	Isolate bool
	// Opaque is for a handler that keeps its own record. If it fails, nobody knows how far it came, as after a crash.
	Opaque bool
}

// A change is a write to a running row. Rows with equal changes share a statement.
type change struct {
	state State
	// handBack leaves the row's place in the queue, and its last failure, as they are.
	handBack          bool
	pause             time.Duration
	attempts, crashes int64
	solo              Solo
	failure           string
	code              int64
}

type pausedError struct {
	error
	pause   time.Duration
	orLater bool
}

func (e pausedError) Unwrap() error { return e.error }

// After marks err as one to be tried again after d.
func After(d time.Duration, err error) error {
	return pausedError{err, min(max(d, 0), LongestDelay), false}
}

// NotBefore marks err as one whose pause is to be at least d.
func NotBefore(d time.Duration, err error) error { return pausedError{err, d, true} }

// LongestDelay keeps every time within the range of its column.
const LongestDelay = 100 * check.MaxLease

// Describe returns an error's text in a form that any row and any terminal can take.
func Describe(err error) string {
	const limit = 1024
	text := err.Error()
	return check.Clip(strings.ReplaceAll(text[:min(len(text), limit)], "\x00", `\0`), limit)
}

const crashText = "the process that had it died, or lost its lock"

// settle returns what is to become of a running row. luck is from 0 to 1.
func (p Policy) settle(r Row, o Outcome, luck float64) change {
	c := change{state: Ready, attempts: r.Attempts, crashes: r.Crashes}
	if r.Solo == Single {
		c.solo = Single
	}
	switch {
	case r.Completed || o.Ending == Succeeded:
		return change{state: Done, attempts: r.Attempts, code: o.Code}
	case o.Ending == Stopped:
		c.handBack, c.attempts = true, r.Attempts-1
	case o.Ending == Crashed, p.Opaque:
		return p.afterCrash(r, c, luck)
	default:
		c.crashes, c.failure, c.code = 0, Describe(o.Err), o.Code
		paused, asked := errors.AsType[pausedError](o.Err)
		switch permanent := errs.IsPermanent(o.Err); {
		case (permanent || o.broke) && o.batched:
			c.solo = Single
		case permanent, (!p.Endless || o.broke) && r.Attempts > int64(len(p.Pauses)):
			c.state = Dead
		case asked && !paused.orLater:
			c.pause = paused.pause
		default:
			c.pause = max(p.Pause(r.Attempts, luck), paused.pause)
		}
	}
	return c
}

func (p Policy) afterCrash(r Row, c change, luck float64) change {
	c.crashes, c.failure = r.Crashes+1, crashText
	// Where errors use up no attempts, only crashes count.
	used := r.Attempts
	if p.Endless {
		used = c.crashes
	}
	switch {
	case r.Solo == Alone && used > int64(len(p.Pauses)):
		c.state = Dead
	case r.Solo == Alone:
		c.pause = p.Pause(used, luck)
	case !p.Isolate && c.crashes > 2: // so that work which kills its process cannot keep a fleet down
		c.pause = time.Second << min(c.crashes-3, 8)
	default:
		c.handBack = true
	}
	return c
}

// Pause returns the one that follows an attempt.
func (p Policy) Pause(attempt int64, luck float64) time.Duration {
	if len(p.Pauses) == 0 {
		return time.Second
	}
	d := p.Pauses[min(max(int(attempt), 1), len(p.Pauses))-1]
	return d - time.Duration(float64(d)*p.Jitter*luck)
}

// CheckPauses accepts a list of pauses between attempts.
func CheckPauses(pauses []time.Duration) error {
	for _, d := range pauses {
		if d < 0 || d > check.MaxLease {
			return errs.Invalid("a pause of Backoff is %v: it must be from 0 to 366 days", d)
		}
	}
	return nil
}

// CheckCount accepts a number of workers, or a batch's size.
func CheckCount(what string, n int) error {
	const most = 10_000
	if n < 1 || n > most {
		return errs.Invalid("%s is %d: it must be from 1 to %d", what, n, most)
	}
	return nil
}

// Doubling returns n pauses that double from first up to longest.
func Doubling(first, longest time.Duration, n int) []time.Duration {
	pauses := make([]time.Duration, n)
	for i := range pauses {
		pauses[i], first = first, min(2*first, longest)
	}
	return pauses
}
