package dblock

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dblock/dblock/internal/storage"
)

// Errors are wrapped with detail, so test for them with [errors.Is]. Any other
// error is the context's or the database's.
var (
	// ErrHeld means that a lock was not to be had without waiting, or within [MaxWait].
	ErrHeld = storage.ErrHeld
	// ErrLost means that a lease has ended, so another may hold the lock. Loss is final.
	ErrLost = storage.ErrLost
	// ErrConflict means that a version was stale, that an idempotency key came
	// with a different request, or that a run had already succeeded. Nothing was written.
	ErrConflict = storage.ErrConflict
	// ErrNotFound means that there is no such record, row, claim or run.
	ErrNotFound = storage.ErrNotFound
	// ErrUnknownOutcome means that a write got no answer, and may or may not have happened.
	ErrUnknownOutcome = storage.ErrUnknownOutcome
	// ErrRunFailed means that a job's run has failed for good.
	ErrRunFailed = errors.New("dblock: run failed")
	// ErrSchema means that dblock's tables are missing, or older than this code.
	ErrSchema = storage.ErrSchema
	// ErrClosed means that the store is shutting down, or closed.
	ErrClosed = errors.New("dblock: store is closed")
	// ErrInvalid means that an argument or a setting makes no sense, or is past a limit.
	ErrInvalid = storage.ErrInvalid
)

// wrap says what was being done, unless err is nil or already one of dblock's own.
func wrap(err error, doing string) error {
	if err == nil || strings.HasPrefix(err.Error(), "dblock: ") {
		return err
	}
	return fmt.Errorf("dblock: %s: %w", doing, err)
}
