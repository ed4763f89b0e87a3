// Package connect opens a database from its address, with settings that suit dblock.
//
// It links modernc.org/sqlite, jackc/pgx/v5 and go-sql-driver/mysql. A program
// that already has a *sql.DB does not need it.
package connect

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/address"
	"github.com/dblock/dblock/internal/sqldb"
)

// Open has internal/address parse the address. One of sqlite.go, postgres.go and mysql.go
// then adds the settings for its driver, and makes the pool.

const (
	defaultPoolSize = 16
	maxConnIdleTime = 5 * time.Minute
	// dialTimeout bounds one attempt to connect, unless the address has a limit of its own.
	dialTimeout = 10 * time.Second
	// checkTimeout bounds each of Open's checks of the database, with its retries.
	checkTimeout = 3 * dialTimeout
)

// Open opens the database at an address, and checks that it answers. The main forms are:
//
//	sqlite:PATH
//	postgres://USER:PASSWORD@HOST:PORT/DATABASE
//	mysql://USER:PASSWORD@HOST:PORT/DATABASE
//
// It also takes libpq's key=value, the MySQL driver's DSNs, file: URIs, paths
// that end in .db or .sqlite, and the URLs of JDBC, SQLAlchemy, Rails and
// Prisma. docs/databases.md lists them, with their parameters.
//
// The pool has up to 16 connections, unless the address sets a limit. A SQLite
// file is created if need be, and gets WAL, full sync, immediate transactions
// and a busy timeout of five seconds. With several Postgres hosts, the one that
// takes writes is chosen. On Galera and Group Replication, each session waits
// for its node to catch up before it reads.
//
// An address that cannot be understood, or that asks for TLS in a way that is
// not supported, gives an error that matches dblock.ErrInvalid. No error
// contains the password.
func Open(ctx context.Context, rawURL string) (*sql.DB, error) {
	parsed, err := address.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	db, err := newPool(parsed)
	if err != nil {
		return nil, err
	}

	if err := ping(ctx, db); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("dblock: cannot connect: %w", err)
	}

	if server, ok := parsed.(address.MySQL); ok {
		return ensureFreshReads(ctx, db, server)
	}
	return db, nil
}

// newPool returns a pool that has not connected yet.
func newPool(parsed address.Address) (*sql.DB, error) {
	switch database := parsed.(type) {
	case address.SQLite:
		return newSQLitePool(database)
	case address.Postgres:
		return newPostgresPool(database), nil
	case address.MySQL:
		return newMySQLPool(database)
	default:
		panic(fmt.Sprintf("dblock: no driver for a %T", parsed))
	}
}

// limitPool bounds a pool at size connections, all of which it may keep while they are idle.
func limitPool(db *sql.DB, size int) {
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	db.SetConnMaxIdleTime(maxConnIdleTime)
}

// ping checks that the database answers. It retries while a SQLite file is busy, because the switch to WAL ignores the
// busy timeout.
func ping(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()

	return sqldb.Retry(ctx, func() error {
		err := db.PingContext(ctx)
		if isSQLiteBusy(err) {
			return sqldb.WithKind(sqldb.Starved, err)
		}
		return err
	})
}
