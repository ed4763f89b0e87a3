package dialect

import (
	"context"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	guardRow = ` WHERE space = ? AND name = ?`
	// lockGuardRow changes no row that exists, since a transaction's snapshot would show its own change.
	// A row that it adds has the fence 0, which no lock has.
	lockGuardRow = `INSERT INTO {guards} (space, name, fence) VALUES (?, ?, 0) ON DUPLICATE KEY UPDATE fence = fence`
	// currentGuardRow has a row if the snapshot shows the guard row as it is now, which is how a locking read shows it.
	currentGuardRow = `{guards}` + guardRow + ` AND (fence, uses) = (SELECT fence, uses FROM {guards}` + guardRow + ` FOR UPDATE)`
	// raiseGuardRow always changes uses, so its count can be trusted, and a later snapshot can be told from an earlier one.
	raiseGuardRow = `UPDATE {guards} SET fence = ?, uses = uses + 1` + guardRow + ` AND fence <= ? AND {now} < ?`
)

// Guard locks the name's guard row, checks that the transaction's snapshot shows that row as it is, and only then writes.
//
// Under REPEATABLE READ, InnoDB lets a transaction write a row that has changed since its snapshot, and goes on
// giving it old values for every other row. Without the check, it could overwrite what the last holder committed.
func (b mysqlClaims) Guard(ctx context.Context, tx sqldb.Execer, name storage.Name, fence int64, expires sqldb.Time) (bool, error) {
	guest := b.In(tx)
	raiseFrom := func(highest int64) (bool, error) {
		n, err := guest.Exec(ctx, b.SQL(raiseGuardRow), fence, int64(name.Space), []byte(name.Text), highest, int64(expires))
		return n > 0, err
	}

	rewind, err := guest.Savepoint(ctx)
	if err != nil {
		return false, err
	}
	counted, err := guest.Exec(ctx, b.SQL(lockGuardRow), nameValues(name)...)
	if err != nil {
		return false, err
	}
	// A new row has no earlier write to miss. Under clientFoundRows, a row that was there counts too.
	if counted > 0 {
		if passed, err := raiseFrom(0); passed || err != nil {
			return passed, err
		}
	}
	current, err := guest.Exists(ctx, b.SQL(currentGuardRow), append(nameValues(name), nameValues(name)...)...)
	if err != nil {
		return false, err
	}
	if !current {
		// A lock that has been lost matters more to the caller, who would otherwise begin again.
		if passed, err := raiseFrom(fence); !passed {
			return false, err
		}
		return false, sqldb.ErrOldSnapshot
	}
	// If the transaction had no snapshot, the check has started one, which would hide from it the writes of another
	// lock's last holder. If it had used no table before the savepoint, the server now forgets that snapshot and frees
	// the row, and there is nothing that could be stale. Any other transaction keeps both its snapshot and the row.
	if err := rewind(); err != nil {
		return false, err
	}
	return raiseFrom(fence)
}
