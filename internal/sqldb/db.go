package sqldb

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
)

// A DB is the application's connection pool, together with the place of dblock's tables in that database.
type DB struct {
	Engine
	Prefix Prefix
	// Product is the database's name and version.
	Product string
	// Warnings are the settings that a person should look at.
	Warnings []Warning
	// Refusals are the settings that keep a store from opening: see [DB.CheckFitForTables].
	Refusals []Warning

	pool *sql.DB
	sharedPool
	poolHistory poolHistory
	// reservedUntilClose is set by [DB.ReserveConnUntilClose].
	reservedUntilClose bool
	// neverReserves is set by [DB.NeverReserveConn].
	neverReserves bool

	// sqliteFile is nil unless the database is SQLite.
	sqliteFile *sqliteFile
	mysql      mysqlState
	// postgresSettings is an expression that sets, for one statement, the Postgres settings that dblock's SQL relies on.
	postgresSettings string

	identity   identity
	rendered   sync.Map // from a template to its SQL
	statements statementCache
	// clockOffset is how far {time} is ahead of {now}, in microseconds.
	clockOffset atomic.Int64
}

// Open checks the database's version and settings. It touches no table.
//
// Open returns a DB even with an error, and that DB has whatever was found out. Either way the caller must call Close, once.
func Open(ctx context.Context, pool *sql.DB, engine Engine, prefix Prefix) (*DB, error) {
	shared := joinSharedPool(pool)

	var db *DB
	err := Retry(ctx, func() error {
		// Each attempt starts with a new DB, so that no warning is recorded twice.
		db = &DB{
			Engine:     engine,
			Prefix:     prefix,
			pool:       pool,
			sharedPool: shared,
		}
		err := engine.inspect(ctx, db)
		db.poolHistory.keepsIdleConns.Store(db.hasIdleConn())
		return err
	})
	return db, err
}

// Pool returns the application's pool.
func (db *DB) Pool() *sql.DB { return db.pool }

// Close frees what Open set up, and leaves the pool open. The DB still works afterwards, more slowly.
func (db *DB) Close() {
	db.statements.close()
	if db.reservedUntilClose {
		db.reserve.removePermanentReservation()
	}
	db.leaveSharedPool()
	if db.sqliteFile != nil {
		db.sqliteFile.close()
	}
}

// IsMariaDB tells MariaDB from MySQL, whose Engine it shares.
func (db *DB) IsMariaDB() bool { return db.mysql.mariaDB }
