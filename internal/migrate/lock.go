package migrate

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

var errLockHeld = sqldb.WithKind(sqldb.Busy, errors.New("another process is migrating"))

// A secondSetError is the reason not to make a second set of tables on Postgres.
type secondSetError string

func (e secondSetError) Error() string { return string(e) }

// A migrationLock is one attempt's hold on the sole right to migrate. It is goose's SessionLocker:
// goose calls SessionLock, runs the migrations on the same connection, and then calls SessionUnlock.
type migrationLock struct {
	plan       *plan
	statements lockStatements
	// appliedVersion is the newest migration that has been applied. It is 0 until the lock is held.
	appliedVersion int64
}

// SessionLock waits for the lock, and then makes and reads the version table.
//
// goose would make that table outside any lock. On MySQL, a crash in the middle of that leaves a table that goose never accepts.
func (l *migrationLock) SessionLock(ctx context.Context, conn *sql.Conn) (err error) {
	defer func() {
		if err != nil {
			l.rollBack(ctx, conn)
		}
	}()

	if err := l.acquire(ctx, conn); err != nil {
		return err
	}
	if err := l.refuseSecondSet(ctx, conn); err != nil {
		return err
	}
	if err := execUnlessEmpty(ctx, conn, l.plan.enterSchema); err != nil {
		return err
	}
	if err := l.createVersionTable(ctx, conn); err != nil {
		return err
	}

	query := l.plan.render(l.plan.set.appliedVersionQuery())
	return conn.QueryRowContext(ctx, query).Scan(&l.appliedVersion)
}

// acquire takes the lock. It returns errLockHeld if another migrator has the lock for longer than the engine waits.
func (l *migrationLock) acquire(ctx context.Context, conn *sql.Conn) error {
	if err := execUnlessEmpty(ctx, conn, l.statements.changeSettings); err != nil {
		return err
	}
	if err := execUnlessEmpty(ctx, conn, l.statements.begin); err != nil {
		return err
	}
	if l.statements.lock == "" {
		return nil
	}

	var acquired bool
	if err := conn.QueryRowContext(ctx, l.statements.lock).Scan(&acquired); err != nil {
		return err
	}
	if !acquired {
		return errLockHeld
	}
	return nil
}

// refuseSecondSet returns a secondSetError if the plan's schema would get a second set of tables.
// It runs under the lock, so that of two roles that race, the later sees what the earlier has made.
func (l *migrationLock) refuseSecondSet(ctx context.Context, conn *sql.Conn) error {
	if l.plan.secondSetRefusal == "" {
		return nil
	}

	var reason sql.NullString
	if err := conn.QueryRowContext(ctx, `SELECT `+l.plan.secondSetRefusal).Scan(&reason); err != nil {
		return err
	}
	if reason.Valid {
		return secondSetError(reason.String)
	}
	return nil
}

// createVersionTable sends its statements one by one, since not every driver takes several at once.
func (l *migrationLock) createVersionTable(ctx context.Context, conn *sql.Conn) error {
	const terminator = ";\n"
	script := strings.TrimSuffix(l.plan.createVersionTable, terminator)
	for statement := range strings.SplitSeq(script, terminator) {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// SessionUnlock releases the lock. goose does not say whether a migration has failed,
// so the work is committed only if the version table shows that the plan is complete.
func (l *migrationLock) SessionUnlock(ctx context.Context, conn *sql.Conn) error {
	complete := l.appliedVersion >= int64(len(l.plan.migrations))
	if !complete {
		l.rollBack(ctx, conn)
		return nil
	}

	commitCtx, cancel := context.WithTimeout(ctx, sqldb.Timeout)
	defer cancel()
	if _, err := conn.ExecContext(commitCtx, l.statements.commit); err != nil {
		l.rollBack(ctx, conn)
		return err
	}
	l.restoreSettings(commitCtx, conn)
	return nil
}

// rollBack releases the lock without committing, even if ctx has ended.
func (l *migrationLock) rollBack(ctx context.Context, conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sqldb.Timeout)
	defer cancel()

	// This fails only if there is nothing to roll back, or if the connection has gone, which releases the lock too.
	_, _ = conn.ExecContext(ctx, l.statements.rollback)
	l.restoreSettings(ctx, conn)
}

// restoreSettings puts the connection's settings back. If that fails it discards the connection, which is the application's.
func (l *migrationLock) restoreSettings(ctx context.Context, conn *sql.Conn) {
	if err := execUnlessEmpty(ctx, conn, l.statements.restoreSettings); err != nil {
		sqldb.Discard(conn)
	}
}

func execUnlessEmpty(ctx context.Context, conn *sql.Conn, statement string) error {
	if statement == "" {
		return nil
	}
	_, err := conn.ExecContext(ctx, statement)
	return err
}
