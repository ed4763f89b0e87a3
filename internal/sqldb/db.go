// Package sqldb runs SQL on SQLite, Postgres and MySQL. It knows nothing of locks.
//
// There are three ways to run it, and they promise different things:
//
//   - One statement, which commits by itself: [DB.Exec], [Query], [First]. [DB.Prepared] is the quick
//     form for a hot write, and [DB.Steps] runs several such statements on one connection.
//   - A transaction that this package owns, and may run again: [DB.Transact].
//   - A statement in the caller's transaction, which is never repeated and waits for no gate: [DB.In].
//
// Each takes SQL that [DB.SQL] has rendered, and gives its errors a [Kind].
// [Fetch] and [Retry] add a time limit and retries around them.
package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
)

// A DB is a borrowed pool, and the place in it of dblock's tables.
type DB struct {
	Engine
	Prefix Prefix
	// Product is the database's name and version.
	Product  string
	Warnings []Warning
	// Refusals are the findings that keep a store from opening: see [DB.Unfit].
	Refusals []Warning

	pool *sql.DB
	sharedPool
	// pinned is set by Pin, and keepsNone by KeepNone.
	pinned, keepsNone bool

	waits waits
	file  *file // nil on a server
	mysql mysqlState
	// identity is how a caller's transaction is known to be on this database.
	identity identity
	// pin is a Postgres expression that sets, for one statement, what dblock's SQL relies on.
	pin        string
	rendered   sync.Map // template to SQL
	statements statements
	ahead      atomic.Int64 // of {time}, in microseconds
}

// Open checks the database's version and settings. It touches no table. With an error, db has
// what was found out. Either way the caller must call Close, once.
func Open(ctx context.Context, pool *sql.DB, e Engine, prefix Prefix) (db *DB, err error) {
	shared := joinPool(pool)
	err = Retry(ctx, func() error {
		db = &DB{Engine: e, Prefix: prefix, pool: pool, sharedPool: shared}
		err := e.inspect(ctx, db)
		db.waits.keepsIdle.Store(db.hasIdle())
		return err
	})
	return db, err
}

// Pool returns the application's pool.
func (db *DB) Pool() *sql.DB { return db.pool }

// Close frees what Open set up, and leaves the pool open. db still works, more slowly.
func (db *DB) Close() {
	db.statements.close()
	if db.pinned {
		db.reserve.unpin()
	}
	db.leavePool()
	if db.file != nil {
		db.file.close()
	}
}

// SQL renders a constant template, in which:
//
//	?                         is an argument, an int64 or a []byte
//	{now}                     is the database's Time, for leases
//	{time}                    is that for everything else, which a test can move: see [DB.Advance]
//	{greatest}, {least}       are those functions
//	{insert_new}, {if_absent} begin and end an INSERT that does nothing if the key exists
//	{among}                   follows a column, which must be one of an argument that is [IDs]
//	{pin}                     is, on Postgres, a column for a write that returns bytes
//	{name}                    is any other object of dblock's: see [Prefix.Render]
func (db *DB) SQL(template string) string {
	if ahead := db.ahead.Load(); ahead != 0 {
		template = strings.ReplaceAll(template, "{time}", fmt.Sprintf("({now} + %d)", ahead))
	}
	if query, ok := db.rendered.Load(template); ok {
		return query.(string)
	}
	parts := strings.Split(sqlx.Rebind(sqlx.BindType(db.Name()), db.words().Replace(strings.ReplaceAll(template, "{time}", "{now}"))), "{pin}")
	for i := range parts {
		parts[i] = db.Prefix.Render(db.Engine, parts[i])
	}
	query := strings.Join(parts, db.pin)
	db.rendered.Store(template, query)
	return query
}

// Exec runs one statement, and returns the number of rows that it changed.
func (db *DB) Exec(ctx context.Context, query string, args ...any) (n int64, err error) {
	err = db.write(ctx, func(s *Session) (err error) {
		n, err = s.Exec(query, args...)
		return err
	})
	return n, err
}

// write runs fn, which makes one write, and has these queries prepared if that can be arranged.
func (db *DB) write(ctx context.Context, fn func(*Session) error, prepared ...string) error {
	if err := db.MayWrite(ctx); err != nil {
		return err
	}
	if db.file != nil {
		return db.file.transact(ctx, fn, prepared)
	}
	return db.borrow(ctx, fn)
}

// Steps runs fn on one connection to a server. It is no transaction: each statement commits by itself.
// A statement that did not reach the database, after one that wrote, leaves the whole Unknown.
func (db *DB) Steps(ctx context.Context, fn func(*Session) error) error {
	return db.borrow(ctx, func(s *Session) error {
		err := fn(s)
		if s.wrote && KindOf(err) == Unreached {
			return Mark(Unknown, err)
		}
		return err
	})
}

// Query runs one query, and returns its rows as scan makes them.
func Query[T any](ctx context.Context, db *DB, scan func(*sql.Rows) (T, error), query string, args ...any) (out []T, err error) {
	read := db.borrow
	if db.file != nil {
		read = db.file.patiently
	}
	err = read(ctx, func(s *Session) (err error) {
		out, err = All(s, scan, query, args...)
		return err
	})
	return out, err
}

// First is Query for at most one row. With none, it returns the zero value.
func First[T any](ctx context.Context, db *DB, scan func(*sql.Rows) (T, error), query string, args ...any) (value T, err error) {
	out, err := Query(ctx, db, scan, query, args...)
	if err != nil || len(out) == 0 {
		return value, err
	}
	return out[0], nil
}

// Scalar scans a row of one column.
func Scalar[T any](rows *sql.Rows) (value T, err error) {
	err = rows.Scan(&value)
	return value, err
}

// Advance moves {time} forward, for this DB alone.
func (db *DB) Advance(d time.Duration) { db.ahead.Add(d.Microseconds()) }

// Ahead returns how far Advance has moved {time}.
func (db *DB) Ahead() time.Duration { return time.Duration(db.ahead.Load()) * time.Microsecond }

// Now reads {time}.
func (db *DB) Now(ctx context.Context) (Time, error) {
	return First(ctx, db, Scalar[Time], db.SQL(`SELECT {time}`))
}
