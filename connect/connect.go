// Package connect opens a database from its address, with settings that suit dblock.
//
// It links modernc.org/sqlite, jackc/pgx/v5 and go-sql-driver/mysql. A program
// that already has a *sql.DB does not need it.
package connect

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/dblock/dblock/internal/address"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

const (
	poolSize    = 16
	dialTimeout = 10 * time.Second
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
	var db *sql.DB
	switch a := parsed.(type) {
	case address.SQLite:
		db, err = openSQLite(a)
	case address.Postgres:
		db = openPostgres(a)
	case address.MySQL:
		db, err = openMySQL(a)
	}
	if err != nil {
		return nil, err
	}
	if err := ping(ctx, db); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("dblock: cannot connect: %w", err)
	}
	if a, ok := parsed.(address.MySQL); ok {
		return withFreshReads(ctx, db, a)
	}
	return db, nil
}

// withFreshReads replaces a pool on a cluster whose nodes may answer before they have
// caught up, by one whose sessions wait. A setting that the address has is left as it is.
func withFreshReads(ctx context.Context, db *sql.DB, a address.MySQL) (*sql.DB, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*dialTimeout)
	defer cancel()
	var needed map[string]string
	err := sqldb.Retry(ctx, func() (err error) {
		needed, err = sqldb.ClusterSettings(ctx, db)
		return sqldb.MySQL.Classify(err)
	})
	if err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("dblock: cannot read the server's settings: %w", err)
	}
	if len(needed) == 0 {
		return db, nil
	}
	_ = db.Close()
	maps.Copy(needed, a.Config.Params)
	a.Config.Params = needed
	return openMySQL(a)
}

// ping retries while SQLite is busy: the switch to WAL does not heed the busy timeout.
func ping(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, 3*dialTimeout)
	defer cancel()
	return sqldb.Retry(ctx, func() error {
		err := db.PingContext(ctx)
		if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code()&0xff == sqlite3.SQLITE_BUSY {
			return sqldb.Mark(sqldb.Starved, err)
		}
		return err
	})
}

func pooled(db *sql.DB, size int) *sql.DB {
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	db.SetConnMaxIdleTime(5 * time.Minute)
	return db
}

func openSQLite(a address.SQLite) (*sql.DB, error) {
	given := strings.ToLower(strings.Join(a.Params["_pragma"], " "))
	for name, value := range map[string]string{"busy_timeout": "5000", "journal_mode": "WAL", "synchronous": "FULL"} {
		// A mode that cannot create the file is for looking at somebody else's, whose journal is left as it is.
		if !strings.Contains(given, name) && !a.Params.Has("_"+name) && (name != "journal_mode" || a.MayCreate()) {
			a.Params.Add("_pragma", name+"("+value+")")
		}
	}
	a.Params.Set("_txlock", cmp.Or(a.Params.Get("_txlock"), "immediate"))
	db, err := sql.Open("sqlite", a.URI())
	if err != nil {
		return nil, err
	}
	if a.InMemory() {
		db.SetMaxOpenConns(1) // the connection is the database
		return db, nil
	}
	return pooled(db, poolSize), nil
}

func openPostgres(a address.Postgres) *sql.DB {
	config := a.Config
	several := false
	for _, other := range config.Fallbacks {
		several = several || other.Host != config.Host || other.Port != config.Port
	}
	if several && config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, dialTimeout)
	return pooled(stdlib.OpenDB(*config), cmp.Or(a.PoolSize, poolSize))
}

func openMySQL(a address.MySQL) (*sql.DB, error) {
	a.Config.Timeout = cmp.Or(a.Config.Timeout, dialTimeout)
	a.Config.Logger = &mysql.NopLogger{} // every error that it would log is also returned
	connector, err := mysql.NewConnector(a.Config)
	if err != nil {
		return nil, errs.Invalid("the MySQL URL's parameters: %v", err)
	}
	return pooled(sql.OpenDB(connector), cmp.Or(a.PoolSize, poolSize)), nil
}
