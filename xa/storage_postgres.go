package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// postgresEngine runs branches as Postgres's prepared transactions.
type postgresEngine struct{}

const (
	postgresIdentifyServerSQL = `SELECT concat_ws(' ', system_identifier, current_database(), ` +
		`(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint),
			pg_is_in_recovery(), current_setting('synchronous_standby_names') <> '' FROM pg_control_system()`

	postgresIdentifyDatabaseSQL = `SELECT concat_ws(' ', system_identifier, current_database()) FROM pg_control_system()`
	postgresCannotPrepareSQL    = `SELECT 1 WHERE current_setting('max_prepared_transactions') = '0'`

	// postgresInsertAbortSQL is insertAbortSQL with a lock timeout that lasts for this statement alone.
	postgresInsertAbortSQL = insertDecisionSQL +
		`SELECT ?, ` + storedAbort + `, {time}, ? FROM set_config('lock_timeout', '100ms', true)` + ifUndecidedSQL
)

func (postgresEngine) statements() branchStatements {
	return branchStatements{
		begin: []string{`BEGIN`},

		// In a transaction that has failed, PREPARE TRANSACTION and COMMIT roll back and report no error. SAVEPOINT reports one.
		verify:         `SAVEPOINT dblock`,
		prepare:        []string{`SAVEPOINT dblock; PREPARE TRANSACTION {xid}`},
		commitOnePhase: []string{`SAVEPOINT dblock; COMMIT`},
		rollBackActive: []string{`ROLLBACK`},

		commitPrepared:   `COMMIT PREPARED {xid}`,
		rollBackPrepared: `ROLLBACK PREPARED {xid}`,

		identifyServer: postgresIdentifyServerSQL,
		// Postgres can end a prepared transaction only from that transaction's own database.
		listPrepared:   `SELECT 0, 0, 0, gid FROM pg_prepared_xacts WHERE database = current_database()`,
		countLockWaits: `SELECT COUNT(*) FROM pg_locks WHERE NOT granted`,
	}
}

func (postgresEngine) traits() engineTraits {
	// A commit whose wait for a synchronous standby is cancelled shows at once, but a failover can undo it.
	return engineTraits{mayUndoCoordinatorsCommit: true}
}

func (postgresEngine) inspectServer(context.Context, *participant) error { return nil }

func (postgresEngine) checkCanPrepare(ctx context.Context, p *participant) error {
	const reason = "max_prepared_transactions is 0: set it to at least max_connections, and restart the server"
	if err := p.refuseIfAnyRow(ctx, postgresCannotPrepareSQL, reason); err != nil {
		return err
	}
	_, err := p.queryPrepared(ctx)
	return err
}

func (postgresEngine) checkCrashSafe(*participant) error { return nil }

func (postgresEngine) branchTag(_ *sqldb.DB, name string) string { return digest(name) }

func (postgresEngine) exec(ctx context.Context, db *sqldb.DB, conn *sql.Conn, x xid, statement string) error {
	name := fmt.Sprintf(`'%s.%s'`, x.tx, x.tag)
	_, err := conn.ExecContext(ctx, strings.ReplaceAll(statement, xidPlaceholder, name))
	if err == nil {
		// A commit that was cancelled reports success, although no standby may have it.
		err = ctx.Err()
	}
	return db.Classify(err)
}

// isStillOpen reports true, because a transaction that has failed refuses further statements.
func (postgresEngine) isStillOpen(context.Context, *sql.Conn) (bool, error) { return true, nil }

func (postgresEngine) isBranchUnavailable(err error) bool {
	const (
		undefinedObject              = "42704"
		objectNotInPrerequisiteState = "55000"
	)
	var serverErr interface{ SQLState() string }
	if !errors.As(err, &serverErr) {
		return false
	}
	return serverErr.SQLState() == undefinedObject || serverErr.SQLState() == objectNotInPrerequisiteState
}

func (postgresEngine) locateTables(ctx context.Context, db *sqldb.DB) (location, error) {
	database, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (string, error) {
		return sqldb.First(ctx, db, sqldb.Scalar[string], postgresIdentifyDatabaseSQL)
	})
	if err != nil {
		return location{}, err
	}
	return newLocation(db, database), nil
}

func (postgresEngine) insertAbort(ctx context.Context, db *sqldb.DB, tx txID) (int64, error) {
	return execInsertAbort(ctx, db, postgresInsertAbortSQL, tx)
}
