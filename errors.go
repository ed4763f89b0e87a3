package dblock

import "github.com/dblock/dblock/internal/errs"

// Errors are wrapped with detail, so test for them with [errors.Is]. The opt-in packages give these
// errors too, and some have a few of their own. Any other error is the context's or the database's.
var (
	// ErrHeld means that a lock was not to be had without waiting, or within
	// [MaxWait]. It also means that a run, a saga or a row is in use by other work.
	ErrHeld = errs.ErrHeld
	// ErrLost means that a lease has ended, so another may hold the lock. Loss is final.
	ErrLost = errs.ErrLost
	// ErrConflict means that a call does not fit what is stored: for example, a version was
	// stale, an idempotency key came with a different request, or a run had already succeeded.
	// [Store.Transact] gives it when other transactions stay in the way. Nothing was written.
	ErrConflict = errs.ErrConflict
	// ErrKeyReused means that an idempotency key came with a different request. It also matches [ErrConflict].
	ErrKeyReused = errs.ErrKeyReused
	// ErrNotFound means that there is no such record, row, claim, job, run, subscription, notice or saga.
	ErrNotFound = errs.ErrNotFound
	// ErrUnknownOutcome means that a write got no answer, and may or may not have happened.
	ErrUnknownOutcome = errs.ErrUnknownOutcome
	// ErrRunFailed means that a job's run has failed for good.
	ErrRunFailed = errs.ErrRunFailed
	// ErrSchema means that dblock's tables are missing, or older than this code.
	ErrSchema = errs.ErrSchema
	// ErrClosed means that the store is shutting down, or closed.
	ErrClosed = errs.ErrClosed
	// ErrInvalid means that an argument or a setting makes no sense, or is past a limit.
	ErrInvalid = errs.ErrInvalid
)

// Permanent marks an error that trying again would not cure. Returned by a job, it fails the run at
// once, whatever [Retries] are left; under [Store.Idempotent] it is stored, so later callers get
// [ErrRunFailed]. Returned by a leader, it ends [Store.Lead] even under [KeepCampaigning]. It also ends
// the attempts at an outbox's message, a webhook's notice, and a saga's Do that can still be given up.
//
// The result matches err, and nil stays nil.
func Permanent(err error) error { return errs.Permanent(err) }
