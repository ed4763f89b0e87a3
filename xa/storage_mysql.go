package xa

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// mysqlEngine runs branches as the XA transactions of MySQL and MariaDB.
type mysqlEngine struct{}

const (
	mysqlIsGaleraSQL     = `SHOW VARIABLES WHERE Variable_name = 'wsrep_on' AND Value = 'ON'`
	mysqlHasBinaryLogSQL = `SELECT @@log_bin LIMIT 1`

	// mysqlProbeDecisionSQL fails at once if another transaction has locked the decision's row.
	mysqlProbeDecisionSQL = `SELECT 1 FROM {xa_decisions} WHERE id = ? LIMIT 1 FOR UPDATE NOWAIT`
)

var errCannotList = errs.Invalid("the user cannot list prepared transactions: GRANT XA_RECOVER_ADMIN ON *.* to it")

func (mysqlEngine) statements() branchStatements {
	return branchStatements{
		// Inside XA START, a transaction that a deadlock has rolled back refuses
		// further statements, rather than committing each of them. So there is nothing to verify.
		begin: []string{`XA START {xid}`},

		prepare:        []string{`XA END {xid}`, `XA PREPARE {xid}`},
		commitOnePhase: []string{`XA END {xid}`, `XA COMMIT {xid} ONE PHASE`},
		rollBackActive: []string{`XA END {xid}`, `XA ROLLBACK {xid}`},

		commitPrepared:   `XA COMMIT {xid}`,
		rollBackPrepared: `XA ROLLBACK {xid}`,

		// The upper bits of UUID_SHORT are the server's id and the time at which the server started.
		identifyServer: `SELECT CONCAT_WS(' ', @@hostname, @@port, @@datadir, UUID_SHORT() >> 24), false, true LIMIT 1`,
		listPrepared:   `XA RECOVER`,
		countLockWaits: `SELECT COUNT(*) FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' LIMIT 1`,
	}
}

func (mysqlEngine) traits() engineTraits {
	return engineTraits{
		listsWholeServer: true,
		mayReviveCarrier: true,
	}
}

func (mysqlEngine) inspectServer(ctx context.Context, p *participant) error {
	const reason = "Galera has no XA transactions: use a saga, or a server that is not in such a cluster"
	if err := p.refuseIfAnyRow(ctx, mysqlIsGaleraSQL, reason); err != nil {
		return err
	}

	if !strings.HasPrefix(p.db.Product, "MariaDB") {
		return nil
	}
	// With a binary log, a crash of MariaDB can undo a commit in one phase.
	return p.pool.QueryRowContext(ctx, mysqlHasBinaryLogSQL).Scan(&p.alwaysPrepares)
}

func (mysqlEngine) checkCanPrepare(ctx context.Context, p *participant) error {
	_, err := p.queryPrepared(ctx)
	if err != nil && mentionsAny(err, "XA_RECOVER_ADMIN", "XAER_RMERR") {
		return errCannotList
	}
	return err
}

func (mysqlEngine) checkCrashSafe(p *participant) error {
	if p.isStore && p.alwaysPrepares && p.db.HasOneWriter() {
		return errs.Invalid("MariaDB with a binary log must prepare the store's own branch, and the decision then needs a second "+
			"connection: allow the pool two or more (the database %.60q)", p.name)
	}
	if mayLoseXACommits(p.db.Product) {
		return errs.Invalid("%s can lose an XA commit in a crash: upgrade it to 8.0.30 or later, or use a saga (the database %.60q)",
			p.db.Product, p.name)
	}
	return nil
}

// mayLoseXACommits reports whether a product is MySQL before 8.0.30.
func mayLoseXACommits(product string) bool {
	var major, minor, patch int
	_, err := fmt.Sscanf(product, "MySQL %d.%d.%d", &major, &minor, &patch)
	isMySQL := err == nil
	return isMySQL && slices.Compare([]int{major, minor, patch}, []int{8, 0, 30}) < 0
}

// branchTag covers the database as well as its name, because the server lists the branches of all its databases together.
func (mysqlEngine) branchTag(db *sqldb.DB, name string) string {
	return digest(name + "\x00" + db.Prefix.Schema())
}

func (mysqlEngine) exec(ctx context.Context, db *sqldb.DB, conn *sql.Conn, x xid, statement string) error {
	name := fmt.Sprintf(`'%s', '%s'`, x.tx, x.tag)
	_, err := conn.ExecContext(ctx, strings.ReplaceAll(statement, xidPlaceholder, name))
	return db.Classify(err)
}

// isStillOpen reports true, because an XA transaction that has been rolled back refuses further statements.
func (mysqlEngine) isStillOpen(context.Context, *sql.Conn) (bool, error) { return true, nil }

func (mysqlEngine) isBranchUnavailable(err error) bool {
	return mentionsAny(err, "XAER_NOTA", "XA_RBROLLBACK")
}

// mentionsAny reports whether an error's text has any of the words. The driver's error has no method that gives its number.
func mentionsAny(err error, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(err.Error(), word) })
}

// locateTables goes by the schema alone, which on MySQL is the database.
// The server is left out, because nothing on it tells a promoted replica from a copy.
func (mysqlEngine) locateTables(_ context.Context, db *sqldb.DB) (location, error) {
	return newLocation(db, ""), nil
}

func (mysqlEngine) insertAbort(ctx context.Context, db *sqldb.DB, tx txID) (int64, error) {
	if _, err := sqldb.First(ctx, db, sqldb.Scalar[int64], db.SQL(mysqlProbeDecisionSQL), []byte(tx)); err != nil {
		return 0, err
	}
	return execInsertAbort(ctx, db, insertAbortSQL, tx)
}
