package dialect

import (
	"context"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	guardRow = ` WHERE space = ? AND name = ?`
	// lockGuardRow locks the row, and adds it if it is absent, with the fence 0, which no lock has. It changes
	// no row that exists, because a transaction's snapshot shows the transaction's own changes.
	lockGuardRow = `INSERT INTO {guards} (space, name, fence) VALUES (?, ?, 0) ON DUPLICATE KEY UPDATE fence = fence`
	// currentGuardRow has a row if the snapshot shows the guard row as it is now, which is how a locking read shows it.
	currentGuardRow = `{guards}` + guardRow + ` AND (fence, uses) = (SELECT fence, uses FROM {guards}` + guardRow + ` FOR UPDATE)`
	// raiseGuardRow always changes the column "uses". Its count of rows can therefore
	// be trusted, and a snapshot from after a guarded commit differs from one before it.
	raiseGuardRow = `UPDATE {guards} SET fence = ?, uses = uses + 1` + guardRow + ` AND fence <= ? AND {now} < ?`
)

// Guard locks the name's guard row, checks that the transaction's snapshot shows that row as it is, and only then writes.
//
// Under REPEATABLE READ, InnoDB lets a transaction write a row that has changed since its snapshot, and goes on
// giving it old values for every other row. Without the check, it could overwrite what the last holder committed.
func (db mysqlClaims) Guard(ctx context.Context, tx sqldb.Execer, name storage.Name, fence int64, expires sqldb.Time) (bool, error) {
	inTx := db.InCallerTx(tx)
	// raiseFrom writes the fence, if the row's fence is at most highest and the lease has not expired.
	raiseFrom := func(highest int64) (bool, error) {
		changed, err := inTx.Exec(ctx, db.SQL(raiseGuardRow), fence, int64(name.Space), []byte(name.Text), highest, int64(expires))
		return changed > 0, err
	}

	rewind, err := inTx.Savepoint(ctx)
	if err != nil {
		return false, err
	}
	counted, err := inTx.Exec(ctx, db.SQL(lockGuardRow), nameValues(name)...)
	if err != nil {
		return false, err
	}

	// A new row has no earlier guarded commit that a snapshot could miss. Under clientFoundRows
	// a row that was already there is counted too, so only the fence 0 proves that the row is new.
	if counted > 0 {
		passed, err := raiseFrom(0)
		if passed || err != nil {
			return passed, err
		}
	}

	current, err := inTx.Exists(ctx, db.SQL(currentGuardRow), append(nameValues(name), nameValues(name)...)...)
	if err != nil {
		return false, err
	}
	if !current {
		// If the lock has been lost as well, that is the error to report. Otherwise the caller would only begin again.
		passed, err := raiseFrom(fence)
		if !passed {
			return false, err
		}
		return false, sqldb.ErrOldSnapshot
	}

	// If the transaction had no snapshot, the check has started one. That snapshot could hide the writes of the last holder
	// of another lock, which the transaction may guard next. So the transaction is rolled back to the savepoint. If it had
	// used no table before then, the server forgets the snapshot and frees the row, and nothing can be stale.
	// Any other transaction keeps both its snapshot and its lock on the row.
	if err := rewind(); err != nil {
		return false, err
	}
	return raiseFrom(fence)
}
