package xa

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
)

// An engine has everything that differs between kinds of database. Each implementation has a file of its own.
type engine interface {
	statements() branchStatements
	traits() engineTraits

	// inspectServer fails if the server cannot take part in any way. It sets p.alwaysPrepares where that is needed.
	inspectServer(ctx context.Context, p *participant) error
	// checkCanPrepare returns ErrInvalid if p cannot prepare branches, or cannot list them.
	checkCanPrepare(ctx context.Context, p *participant) error
	// checkCrashSafe returns ErrInvalid if no commit that p could be sent is sure to outlast a crash.
	checkCrashSafe(p *participant) error

	// branchTag returns the tag of the branches in db when db has the given name. Tags are stored, so it must not change.
	branchTag(db *sqldb.DB, name string) string
	// exec sends one of the branchStatements for the branch x. The error has a [sqldb.Kind].
	exec(ctx context.Context, db *sqldb.DB, conn *sql.Conn, x xid, statement string) error
	// isStillOpen reports whether conn is known to be still in its branch. It is needed only with the trait errorMayEndBranch.
	isStillOpen(ctx context.Context, conn *sql.Conn) (bool, error)
	// isBranchUnavailable reports whether a prepared branch could not be ended for one of these reasons: another
	// session has ended it, is ending it or still has it, or the branch wrote nothing and has vanished.
	isBranchUnavailable(err error) bool

	// locateTables returns the location of the store's tables in db.
	locateTables(ctx context.Context, db *sqldb.DB) (location, error)
	// insertAbort inserts the decision to abort unless there is a decision, and returns the number of rows inserted.
	// It fails promptly if a branch has written the decision and has not committed yet. That branch's coordinator
	// may be frozen, and to wait for it would keep the reserved connection from the store's renewals.
	insertAbort(ctx context.Context, db *sqldb.DB, tx txID) (int64, error)
}

func engineOf(db *sqldb.DB) engine {
	switch db.Engine {
	case sqldb.Postgres:
		return postgresEngine{}
	case sqldb.MySQL:
		return mysqlEngine{}
	default:
		return sqliteEngine{}
	}
}

// xidPlaceholder stands for the branch's name in branchStatements.
const xidPlaceholder = "{xid}"

// branchStatements is one engine's SQL for branches. An engine that cannot prepare leaves out all that concerns prepared branches.
type branchStatements struct {
	// begin starts a branch.
	begin []string
	// verify fails if the branch has ended or failed since it began. It is empty if the engine needs no such check.
	verify string

	// One of these three follows begin. prepare and commitOnePhase must fail if the branch cannot commit.
	prepare        []string
	commitOnePhase []string
	rollBackActive []string

	// One of these two follows prepare, on any connection.
	commitPrepared   string
	rollBackPrepared string

	// identifyServer selects the identity, standby and mayUndoCommit of a server.
	identifyServer string
	// listPrepared selects the prepared transactions, in the columns of XA RECOVER. See queryXIDs.
	listPrepared string
	// countLockWaits counts the sessions that wait for a lock.
	countLockWaits string
}

// engineTraits are the facts about an engine that the protocol has to allow for.
type engineTraits struct {
	// errorMayEndBranch is set if a statement's error can end the branch, after which each statement would commit by itself.
	errorMayEndBranch bool
	// listsWholeServer is set if a connection lists, and can end, the prepared branches of every database on its server.
	listsWholeServer bool
	// mayUndoCoordinatorsCommit is set if server.mayUndoCommit applies even to a commit on the connection that prepared the branch.
	mayUndoCoordinatorsCommit bool
	// mayReviveCarrier is set if a crash can turn a branch that has committed in one phase into a prepared one. See carrier.go.
	mayReviveCarrier bool
}
