package dblock

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/errs"
)

// Transact calls fn in a transaction on the store's database, at the connection's default isolation
// level. It commits if fn returns nil, and rolls back after an error or a panic. The transaction
// suits [Lock.Guard], [Attempt.Complete] and every call of the opt-in packages that takes one.
//
// After a deadlock or a serialization failure, Transact rolls back and calls fn again. So fn must have no effect outside
// the transaction, must return every error that the transaction gives, and must not end it. The repeats
// stop when ctx ends, after an error that is [Permanent], or with [ErrConflict] after 30 seconds.
//
// If the answer to the commit is lost, it gives [ErrUnknownOutcome], and fn is not called again. After any other error nothing has committed.
func (s *Store) Transact(ctx context.Context, fn func(*sql.Tx) error) error {
	if fn == nil {
		return errs.ErrNilFunc
	}
	if err := s.checkOpen(); err != nil {
		return err
	}
	return s.db.TransactForUser(ctx, fn)
}
