package migrate

import (
	"github.com/pressly/goose/v3/database"

	"github.com/dblock/dblock/internal/sqldb"
)

// lockStatements say how a migrator takes and releases the migration lock on one engine.
// The statements are listed in the order in which they run. One that is empty is skipped.
type lockStatements struct {
	gooseDialect database.Dialect

	// changeSettings changes the connection's settings for as long as the lock is held.
	changeSettings string
	// begin begins the transaction in which the migrations run.
	begin string
	// lock waits for the lock, and returns false if another migrator still has it. If it is empty, begin has taken the lock.
	lock string
	// commit releases the lock and keeps the work. rollback releases the lock, and undoes what the engine can undo.
	commit   string
	rollback string
	// restoreSettings undoes changeSettings.
	restoreSettings string
}

const (
	mysqlLockName = `'dblock migrations'`
	// mysqlUnlock is a SET, because under sql_select_limit=0 MySQL would not evaluate a DO.
	mysqlUnlock = `SET @dblock_sql = RELEASE_LOCK(` + mysqlLockName + `)`
)

var engineStatements = map[sqldb.Engine]lockStatements{
	sqldb.SQLite: {
		gooseDialect: database.DialectSQLite3,
		begin:        `BEGIN IMMEDIATE`,
		commit:       `COMMIT`,
		rollback:     `ROLLBACK`,
	},

	sqldb.Postgres: {
		gooseDialect: database.DialectPostgres,
		// At this level a migrator sees what the one before it has committed.
		begin: `BEGIN ISOLATION LEVEL READ COMMITTED`,
		// The lock is the transaction's, since a session's lock would not work behind a pooler. Its key is "dblock" in ASCII.
		lock:     `SELECT pg_advisory_xact_lock(x'64626c6f636b'::bigint) IS NOT NULL`,
		commit:   `COMMIT`,
		rollback: `ROLLBACK`,
	},

	// DDL commits by itself on MySQL, so a migration must also be safe to repeat after a crash.
	sqldb.MySQL: {
		gooseDialect: database.DialectMySQL,
		// Some SQL modes change what a type's name or an empty string means.
		// The wait for a table is short, because DDL that waits for a table holds up the table's other users.
		changeSettings: `SET @dblock_mode = @@sql_mode, @dblock_big = @@sql_big_selects, @dblock_wait = @@lock_wait_timeout,
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_big_selects = 1, lock_wait_timeout = 1`,
		lock:            `SELECT GET_LOCK(` + mysqlLockName + `, 1) LIMIT 1`,
		commit:          mysqlUnlock,
		rollback:        mysqlUnlock,
		restoreSettings: `SET sql_mode = @dblock_mode, sql_big_selects = @dblock_big, lock_wait_timeout = @dblock_wait`,
	},
}
