package xa

import (
	"context"
	"database/sql"
	"strings"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// sqliteEngine runs a branch as a plain transaction. SQLite cannot prepare, so it takes part only as the store's own database.
type sqliteEngine struct{}

const (
	sqliteCommitSQL = `COMMIT`
	// sqliteProbeSQL fails inside a transaction.
	sqliteProbeSQL = `BEGIN`
)

func (sqliteEngine) statements() branchStatements {
	return branchStatements{
		// The savepoint marks the branch's own transaction. If an error has ended that transaction, RELEASE fails.
		begin:  []string{`BEGIN IMMEDIATE`, `SAVEPOINT dblock`},
		verify: `RELEASE dblock`,

		commitOnePhase: []string{sqliteCommitSQL},
		rollBackActive: []string{`ROLLBACK`},
	}
}

func (sqliteEngine) traits() engineTraits {
	return engineTraits{errorMayEndBranch: true}
}

func (sqliteEngine) inspectServer(context.Context, *participant) error { return nil }

func (sqliteEngine) checkCanPrepare(context.Context, *participant) error {
	return errs.Invalid("SQLite cannot prepare a transaction: it can take part only as the store's own database")
}

func (sqliteEngine) checkCrashSafe(*participant) error { return nil }

func (sqliteEngine) branchTag(_ *sqldb.DB, name string) string { return digest(name) }

func (sqliteEngine) exec(ctx context.Context, db *sqldb.DB, conn *sql.Conn, _ xid, statement string) error {
	send := func() error {
		_, err := conn.ExecContext(ctx, statement)
		return db.Classify(err)
	}
	if statement != sqliteCommitSQL {
		return send()
	}

	// A reader can make the commit fail. That leaves the transaction open, so the commit can be sent again.
	if err := sqldb.RetryWhileLocked(ctx, send); err != nil {
		return err
	}
	return db.MakeCommitDurable()
}

// isStillOpen tries to begin a transaction, which SQLite refuses if the branch is still open.
// If the BEGIN succeeds, the new transaction lacks the savepoint without which the branch does not commit.
func (sqliteEngine) isStillOpen(ctx context.Context, conn *sql.Conn) (bool, error) {
	_, err := conn.ExecContext(context.WithoutCancel(ctx), sqliteProbeSQL)
	if err != nil && strings.Contains(err.Error(), "within a transaction") {
		return true, nil
	}
	return false, err
}

// isBranchUnavailable reports false, because SQLite has no prepared branches.
func (sqliteEngine) isBranchUnavailable(error) bool { return false }

// locateTables goes by the file's path, and also by the file's number where the system gives one.
func (sqliteEngine) locateTables(_ context.Context, db *sqldb.DB) (location, error) {
	path, info := db.File()
	here := newLocation(db, path)
	if info != nil && fileNumber(info) != "" {
		here.file = digest(fileNumber(info) + "\x00" + db.Prefix.Local(""))
	}
	return here, nil
}

// insertAbort never waits for a row, because SQLite has one writer and no row locks.
func (sqliteEngine) insertAbort(ctx context.Context, db *sqldb.DB, tx txID) (int64, error) {
	return execInsertAbort(ctx, db, insertAbortSQL, tx)
}
