package sqldb

import (
	"errors"
	"fmt"

	"github.com/dblock/dblock/internal/errs"
)

// A Kind says what became of a statement that failed.
type Kind int

// These are the kinds. Only a statement that is [Unknown] or [Stalled] may have written anything.
const (
	// Rejected means that the database refused the statement, and would do so again.
	Rejected Kind = iota
	// Busy means that another transaction was in the way of a row.
	Busy
	// Starved means that the whole pool, or the whole SQLite file, was in use.
	Starved
	// Unreached means that no connection could be made.
	Unreached
	// Unknown means that there was no answer. The statement may have applied, or may apply yet.
	Unknown
	// Stalled means that the statement was given up while it waited for another transaction.
	// It may have applied at the last moment.
	Stalled
)

// IsContention reports whether the statement failed only because others were in its way, so that a later attempt can succeed.
func (k Kind) IsContention() bool { return k == Busy || k == Starved || k == Stalled }

// InDoubt reports whether the statement may have written.
func (k Kind) InDoubt() bool { return k == Unknown || k == Stalled }

// A kindError is an error with its Kind.
type kindError struct {
	error
	kind Kind
}

func (e *kindError) Unwrap() error { return e.error }

// WithKind gives err a kind, which overrides any that err had. The error's text stays the same.
func WithKind(kind Kind, err error) error { return &kindError{error: err, kind: kind} }

// KindOf returns err's kind. An error that has not been given one is [Rejected], and so is nil.
func KindOf(err error) Kind {
	if marked, ok := errors.AsType[*kindError](err); ok {
		return marked.kind
	}
	return Rejected
}

// NothingWritten takes the doubt out of err's kind. It is for a statement that cannot have written anything even if it
// got no answer, such as one in a transaction that was never committed.
func NothingWritten(err error) error {
	switch KindOf(err) {
	case Unknown:
		return WithKind(Unreached, err)
	case Stalled:
		return WithKind(Busy, err)
	default:
		return err
	}
}

// The error types below add a detail to an error's kind. None of them changes the error's text.

// A setupError is a rejection that lasts until a person acts.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

// BadSetup marks a rejection that lasts until a person acts, such as a missing grant. Callers must not wait it out as an outage.
func BadSetup(err error) error { return setupError{err} }

// IsBadSetup reports whether [BadSetup] has marked err.
func IsBadSetup(err error) bool { return errors.As(err, new(setupError)) }

// missingTable marks a driver's error which says that one of dblock's objects does not exist.
func missingTable(err error) error { return BadSetup(fmt.Errorf("%w: %w", errs.ErrSchema, err)) }

// A staleError is the failure of a transaction whose snapshot is out of date.
type staleError struct{ error }

func (e staleError) Unwrap() error { return e.error }

// IsStale reports whether a transaction failed because another transaction had written since the first one read.
func IsStale(err error) bool { return errors.As(err, new(staleError)) }

// A lostBackendError is an answer which says that the statement's outcome is not known.
type lostBackendError struct{ error }

func (e lostBackendError) Unwrap() error { return e.error }

// lostBackend marks an answer which says that the statement's outcome is not known.
func lostBackend(err error) error { return WithKind(Unknown, lostBackendError{err}) }

// IsLostBackend reports whether the other end of the connection said that it does not know the statement's outcome.
// That end may be a proxy that has lost its server, in which case the connection goes on answering.
func IsLostBackend(err error) bool { return errors.As(err, new(lostBackendError)) }

// A wrongServerError comes from a server that is read-only, or from a node that is cut off from its cluster.
// The connection is then discarded, since a new one may lead to a server that works.
type wrongServerError struct{ error }

func (e wrongServerError) Unwrap() error { return e.error }

// Contention looks at an error that a user's function has returned from a transaction. If a statement met a deadlock, a
// serialization failure or a lock timeout, it returns that error as one of the kind Busy. Otherwise it returns nil.
func (db *DB) Contention(err error) error {
	if err == nil || db.Engine == SQLite { // dblock's transactions have SQLite's file from their first write
		return nil
	}
	if classified := db.Classify(err); KindOf(classified) == Busy {
		return classified
	}
	return nil
}

// ErrorCode returns the SQLSTATE of an error from Postgres, or the number of one from MySQL. It returns "" for any other error.
func ErrorCode(err error) string {
	var answer interface{ SQLState() string }
	if errors.As(err, &answer) {
		return answer.SQLState()
	}
	return mysqlErrorNumber(err)
}
