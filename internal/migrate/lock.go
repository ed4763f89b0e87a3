package migrate

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/pressly/goose/v3/database"

	"github.com/dblock/dblock/internal/sqldb"
)

// engines says how migrators take turns on each engine.
var engines = map[sqldb.Engine]struct {
	goose database.Dialect
	// begin, and then wait, start a turn. wait returns false if it is still another's.
	begin, wait string
	// keep or undo ends it.
	keep, undo string
	// set, if there is one, changes the connection's settings for the turn, and reset puts them back.
	set, reset string
}{
	sqldb.SQLite: {goose: database.DialectSQLite3, begin: `BEGIN IMMEDIATE`, keep: `COMMIT`, undo: `ROLLBACK`},
	// A session's lock would not work behind a pooler. The isolation lets a migrator see what the one before it committed.
	sqldb.Postgres: {
		goose: database.DialectPostgres, begin: `BEGIN ISOLATION LEVEL READ COMMITTED`,
		wait: `SELECT pg_advisory_xact_lock(x'64626c6f636b'::bigint) IS NOT NULL`, keep: `COMMIT`, undo: `ROLLBACK`,
	},
	// DDL commits by itself here, so a migration must also be safe to repeat after a crash.
	sqldb.MySQL: {
		goose: database.DialectMySQL, wait: `SELECT GET_LOCK(` + mysqlLock + `, 1) LIMIT 1`,
		keep: mysqlUnlock, undo: mysqlUnlock,
		// Some modes change what a type's name or an empty string means. DDL that waits for a table holds up its other users.
		set: `SET @dblock_mode = @@sql_mode, @dblock_big = @@sql_big_selects, @dblock_wait = @@lock_wait_timeout,
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_big_selects = 1, lock_wait_timeout = 1`,
		reset: `SET sql_mode = @dblock_mode, sql_big_selects = @dblock_big, lock_wait_timeout = @dblock_wait`,
	},
}

const (
	mysqlLock = `'dblock migrations'`
	// Under sql_select_limit=0, MySQL would not evaluate a DO.
	mysqlUnlock = `SET @dblock_sql = RELEASE_LOCK(` + mysqlLock + `)`
)

var errOthersTurn = sqldb.Mark(sqldb.Busy, errors.New("another process is migrating"))

// A turn is one attempt's sole right to migrate. To goose it is both the locker and the version table.
type turn struct {
	database.Store
	*plan
	taken bool
	level int64
}

// SessionLock waits for the turn, and then makes and reads the version table. goose would make it outside
// any lock, and on MySQL a crash in the middle of that leaves a table that it never accepts.
func (t *turn) SessionLock(ctx context.Context, conn *sql.Conn) (err error) {
	defer func() {
		if err != nil {
			t.undo(ctx, conn)
		}
	}()
	e := engines[t.engine]
	for _, statement := range []string{e.set, e.begin} {
		if statement == "" {
			continue
		}
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	if t.taken = e.wait == ""; !t.taken {
		if err := conn.QueryRowContext(ctx, e.wait).Scan(&t.taken); err != nil {
			return err
		}
	}
	if !t.taken {
		return errOthersTurn
	}
	if err := t.enterSchema(ctx, conn); err != nil {
		return err
	}
	for statement := range strings.SplitSeq(strings.TrimSuffix(t.versionTable, ";\n"), ";\n") {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return conn.QueryRowContext(ctx, t.sql(t.levelQuery())).Scan(&t.level)
}

// A secondSetError is the reason not to make a second set of tables.
type secondSetError string

func (e secondSetError) Error() string { return string(e) }

// enterSchema points the turn at the plan's schema, unless that would get a second set of tables.
// It asks during the turn, so of two roles that race, the later sees what the earlier has made.
func (t *turn) enterSchema(ctx context.Context, conn *sql.Conn) error {
	if t.secondSet != "" {
		var reason sql.NullString
		if err := conn.QueryRowContext(ctx, `SELECT `+t.secondSet).Scan(&reason); err != nil {
			return err
		}
		if reason.Valid {
			return secondSetError(reason.String)
		}
	}
	if t.enter == "" {
		return nil
	}
	_, err := conn.ExecContext(ctx, t.enter)
	return err
}

// SessionUnlock keeps the turn's work only if the line is complete, since goose does not say whether it failed.
func (t *turn) SessionUnlock(ctx context.Context, conn *sql.Conn) (err error) {
	if t.level >= int64(len(t.steps)) {
		bounded, cancel := context.WithTimeout(ctx, sqldb.Timeout)
		defer cancel()
		if _, err = conn.ExecContext(bounded, engines[t.engine].keep); err == nil {
			t.leave(bounded, conn)
			return nil
		}
	}
	t.undo(ctx, conn)
	return err
}

// undo fails only if there is nothing to undo, or if the connection has gone, which also ends the turn.
func (t *turn) undo(ctx context.Context, conn *sql.Conn) {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), sqldb.Timeout)
	defer cancel()
	_, _ = conn.ExecContext(bounded, engines[t.engine].undo)
	t.leave(bounded, conn)
}

func (t *turn) leave(ctx context.Context, conn *sql.Conn) {
	if reset := engines[t.engine].reset; reset != "" {
		if _, err := conn.ExecContext(ctx, reset); err != nil {
			sqldb.Discard(conn)
		}
	}
}

func (*turn) TableExists(context.Context, database.DBTxConn) (bool, error) { return true, nil }

// ListMigrations lists nothing beyond version 0 until the turn has come, so goose always waits for it.
func (t *turn) ListMigrations(context.Context, database.DBTxConn) (applied []*database.ListMigrationsResult, _ error) {
	for version := t.level; version >= 0; version-- {
		applied = append(applied, &database.ListMigrationsResult{Version: version, IsApplied: true})
	}
	return applied, nil
}

func (t *turn) Insert(ctx context.Context, db database.DBTxConn, request database.InsertRequest) error {
	_, err := db.ExecContext(ctx, t.record(int(request.Version)))
	if err == nil {
		t.level = request.Version
	}
	return err
}

// GetLatestVersion serves only goose's log.
func (t *turn) GetLatestVersion(context.Context, database.DBTxConn) (int64, error) {
	return t.level, nil
}
