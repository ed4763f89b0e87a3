package dblock

import (
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

// A LockOption shapes one request for a lock.
type LockOption interface{ lock(*settings) error }

// A JobOption shapes [Store.Once], [Store.Schedule] or [Store.Idempotent].
type JobOption interface{ job(*settings) error }

// A RecordOption shapes a write to a record.
type RecordOption interface{ record(*settings) error }

// A LeaseOption serves both locks and jobs.
type LeaseOption interface {
	LockOption
	JobOption
}

// A KeepOption serves both records and jobs.
type KeepOption interface {
	RecordOption
	JobOption
}

// TTL sets how long a lock outlives a holder that has died, from 100ms to 366
// days. The lock is renewed every third of that. If renewals fail, its context
// ends nine tenths of the TTL after the last good one was sent.
func TTL(d time.Duration) LeaseOption {
	return option(func(s *settings) error {
		s.TTL = d
		return check.TTL(d)
	})
}

// NoRenew leaves renewal to [Lock.Renew]. Such a lock outlives its store, and
// any process that has its token can take it up with [Store.Resume].
func NoRenew() LockOption { return alwaysValid(func(s *settings) { s.Manual = true }) }

// MaxWait gives up with [ErrHeld] after waiting for d. MaxWait(0) does not wait.
func MaxWait(d time.Duration) LeaseOption {
	return option(func(s *settings) error {
		s.maxWait = d
		if d < 0 {
			return errs.Invalid("MaxWait is %v: it must not be negative", d)
		}
		return nil
	})
}

// MaxHold ends the lock's context and its renewal d after the grant. The cause
// matches both [ErrLost] and [context.DeadlineExceeded].
func MaxHold(d time.Duration) LeaseOption {
	return option(func(s *settings) error {
		s.maxHold = d
		return check.Positive("MaxHold", d)
	})
}

// HoldAtLeast keeps others out until d after the grant, up to 366 days, even
// if the holder releases or dies before then. Release does not wait for it.
func HoldAtLeast(d time.Duration) LockOption {
	return option(func(s *settings) error {
		s.Hold = d
		if d < 0 || d > check.MaxLease {
			return errs.Invalid("HoldAtLeast is %v: it must be from 0 to 366 days", d)
		}
		return nil
	})
}

// Note attaches up to 1,024 bytes of text, which listings show.
func Note(note string) LeaseOption {
	return option(func(s *settings) error {
		s.Note = note
		return check.Text("note", note, check.MaxNote)
	})
}

// Reentrant lets a request whose context derives from a live lock, of the same
// store and name, enter that lock again with no round trip. The lock keeps its
// fence and its terms, and is freed when every entry has been released. Asking
// for more than is held, such as exclusive inside shared, is [ErrInvalid].
//
// It is not the default because goroutines share contexts, and all of them would be let in.
func Reentrant() LockOption { return alwaysValid(func(s *settings) { s.reentrant = true }) }

// Shared asks for the read side of a read-write lock. Any number of shared
// holders may be in at once, and a plain request is the write side.
func Shared() LockOption { return alwaysValid(func(s *settings) { s.shared = true }) }

// Limit makes the lock a semaphore of n permits, up to 1,000,000,000. If
// callers disagree, the smallest limit among those inside applies.
func Limit(n int) LockOption {
	return option(func(s *settings) error {
		s.Limit = n
		return checkPermits("Limit", n)
	})
}

// Weight asks for n of a semaphore's permits, rather than one.
func Weight(n int) LockOption {
	return option(func(s *settings) error {
		s.Weight = n
		return checkPermits("Weight", n)
	})
}

func checkPermits(what string, n int) error {
	if n < 1 || n > check.MaxWeight {
		return errs.Invalid("%s is %d: it must be from 1 to %d", what, n, check.MaxWeight)
	}
	return nil
}

// KeepFor sets how long a record lasts after this write, or a run is remembered
// after it ends. Without it a record never expires, and nor does a run of
// [Store.Once]. A tick of [Store.Schedule] and a key of [Store.Idempotent] are kept for 30 days.
func KeepFor(d time.Duration) KeepOption {
	return option(func(s *settings) error {
		s.keepFor = d
		return check.Positive("KeepFor", d)
	})
}

// Retries lets a run that returned an error start up to n more times, unless the
// error is [Permanent]. Between attempts the lock is free, and every caller waits out
// the same retry delay on the database's clock, from about 100ms doubling up to 30s.
func Retries(n int) JobOption {
	return option(func(s *settings) error {
		s.retries = n
		if n < 0 {
			return errs.Invalid("Retries is %d: it must not be negative", n)
		}
		return nil
	})
}

// AtMostOnce means that a run that has started never starts again, however it
// ended. A crash then loses the run.
func AtMostOnce() JobOption { return alwaysValid(func(s *settings) { s.atMostOnce = true }) }

// CatchUp has [Store.Schedule] run the ticks that it skipped or missed, oldest
// first, if they are no older than window. It runs none from before the job
// had this spec, none that fell due in a pause, and none whose record may have been reaped.
func CatchUp(window time.Duration) JobOption {
	return option(func(s *settings) error {
		s.catchUp = window
		return check.Positive("the CatchUp window", window)
	})
}

// Jitter has [Store.Schedule] start each run up to d after its tick, so that jobs with
// one spec do not all start together. The delay differs by job and by tick, is the same
// on every node, and is at most nine tenths of the time to the next tick.
func Jitter(d time.Duration) JobOption {
	return option(func(s *settings) error {
		s.jitter = d
		if d < 0 || d > check.MaxLease {
			return errs.Invalid("Jitter is %v: it must be from 0 to 366 days", d)
		}
		return nil
	})
}

// KeepCampaigning has [Store.Lead] go on when fn returns an error, unless that is
// [Permanent]. It logs the error, steps down, and campaigns again after a retry delay,
// from about 100ms doubling up to 30s. For any other call it is [ErrInvalid].
func KeepCampaigning() LockOption { return alwaysValid(func(s *settings) { s.keepCampaigning = true }) }
