package barrier

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// The table {barrier} has one row for each key. The caller's transaction can execute statements but cannot query,
// so every answer in this file is a count of rows. MySQL counts the rows that were changed, or under clientFoundRows the
// rows that were matched. An update that is only a question therefore raises the column "uses", which makes both counts agree.

// A state is how far a key has come. The numbers are stored.
type state int64

const (
	// stateSeen is the only state of a key of First.
	stateSeen      state = 0
	stateTried     state = 1
	stateConfirmed state = 2
	stateCancelled state = 3
)

// A lifetime says whether a row has an expiry, after which the reaper deletes it.
type lifetime int

const (
	permanent lifetime = iota
	expiring
)

// The last two arguments of each statement are the row's scope and id.
const (
	// An insert is followed by the engine's clause from lockOnConflict.
	insertPermanentSQL = `INSERT INTO {barrier} (state, scope, id) VALUES (?, ?, ?) `
	insertExpiringSQL  = `INSERT INTO {barrier} (state, uses, expires, scope, id) VALUES (?, ?, {time} + ?, ?, ?) `

	changeStateSQL = `UPDATE {barrier} SET state = ?, expires = {time} + ? WHERE state = ?` + andKeySQL
	matchStateSQL  = `UPDATE {barrier} SET uses = uses + 1 WHERE state = ?` + andKeySQL

	// extendExpirySQL never brings an expiry forward, and gives none to a permanent row.
	extendExpirySQL = `UPDATE {barrier} SET expires = {time} + ? WHERE expires < {time} + ?` + andKeySQL
	// removeExpirySQL makes a row permanent if it is in the given state.
	removeExpirySQL = `UPDATE {barrier} SET expires = NULL WHERE expires IS NOT NULL AND state = ?` + andKeySQL

	andKeySQL = ` AND scope = ? AND id = ?`
)

// lockOnConflict returns the clause that makes an insert lock the row that is in its way.
// The statement's count is then 1 only if it has inserted a row.
func lockOnConflict(db *sqldb.DB) string {
	if db.Engine == sqldb.MySQL {
		return mysqlLockOnConflictSQL
	}
	return postgresAndSQLiteLockOnConflictSQL
}

// A rowKey is the table's primary key.
type rowKey struct{ scope, id string }

// A row is one key's row, as the caller's transaction sees it. The row need not exist yet.
type row struct {
	db  *sqldb.DB
	tx  sqldb.Execer
	key rowKey
	// keepFor is how far from now an expiry is set.
	keepFor time.Duration
}

// insertOrLock inserts the row if it is absent, and otherwise locks it. It reports whether it has inserted the row.
func (r row) insertOrLock(ctx context.Context, initial state, life lifetime) (bool, error) {
	insert := insertPermanentSQL
	args := []any{int64(initial)}
	if life == expiring {
		insert = insertExpiringSQL
		args = append(args, initialUses(initial), r.keepFor.Microseconds())
	}

	count, err := r.exec(ctx, insert+lockOnConflict(r.db), args...)
	return count == 1, err
}

// endIfTried moves the row to a final state, with a new expiry, if the row is tried. It reports whether the row was tried.
func (r row) endIfTried(ctx context.Context, final state) (bool, error) {
	count, err := r.exec(ctx, changeStateSQL, int64(final), r.keepFor.Microseconds(), int64(stateTried))
	return count > 0, err
}

// isInState reports whether the row is in the given state.
func (r row) isInState(ctx context.Context, wanted state) (bool, error) {
	count, err := r.exec(ctx, matchStateSQL, int64(wanted))
	return count > 0, err
}

// removeExpiryIfTried makes the row permanent if it can still be cancelled.
func (r row) removeExpiryIfTried(ctx context.Context) error {
	_, err := r.exec(ctx, removeExpirySQL, int64(stateTried))
	return err
}

// extendExpiry has the row expire no sooner than keepFor from now, because its request has just been repeated.
func (r row) extendExpiry(ctx context.Context) error {
	keepFor := r.keepFor.Microseconds()
	_, err := r.exec(ctx, extendExpirySQL, keepFor, keepFor)
	return err
}

const extendAfterRollbackTimeout = time.Second

// extendExpiryAfterRollback is extendExpiry outside the caller's transaction, which has been rolled back. It gives up soon
// and silently, because the caller's answer does not depend on it, and the caller may hold the pool's only connection.
func (r row) extendExpiryAfterRollback(ctx context.Context) {
	keepFor := r.keepFor.Microseconds()
	_, _ = sqldb.CallWithTimeout(ctx, extendAfterRollbackTimeout, func(ctx context.Context) (int64, error) {
		return r.db.Exec(ctx, r.db.SQL(extendExpirySQL), keepFor, keepFor, []byte(r.key.scope), []byte(r.key.id))
	})
}

// exec runs a statement in the caller's transaction, with the row's key after args. It returns the statement's count of rows.
func (r row) exec(ctx context.Context, template string, args ...any) (int64, error) {
	args = append(args, []byte(r.key.scope), []byte(r.key.id))
	return r.db.InCallerTx(r.tx).Exec(ctx, r.db.SQL(template), args...)
}
