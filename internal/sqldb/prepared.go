package sqldb

import (
	"context"
	"database/sql"
	"sync"
	"time"
)

// Prepared is [DB.Exec] for a frequent write: where it can, it keeps the queries prepared.
// fn must use only these queries, and must make one write at most. It may be run a second time if the first wrote nothing.
func (db *DB) Prepared(ctx context.Context, fn func(*Session) error, queries ...string) error {
	if db.sqliteFile != nil {
		return db.sqliteFile.writePrepared(ctx, fn, queries)
	}

	// A cached statement cannot choose its connection.
	needsReservedConn := priorityOf(ctx) == urgent && db.reserve.isPermanent()
	if needsReservedConn || db.mysql.literalsOnly.Load() || db.statements.isDisabled() {
		return db.withSession(ctx, fn)
	}
	prepared, complete := db.cachedStatements(ctx, queries)
	if !complete {
		return db.withSession(ctx, fn)
	}

	err := fn(&Session{db: db, ctx: ctx, prepared: prepared})
	if err == nil || KindOf(err) == Busy {
		return err
	}

	// A statement that is sent as text copes with more: a server that is at its limit of prepared statements or has
	// become read-only, the connection's safety limits, and a row that another transaction keeps locked.
	db.statements.disableForAWhile()
	if KindOf(err) != Rejected {
		return err
	}
	return db.withSession(ctx, fn) // a rejected statement has written nothing
}

// cachedStatements returns the cached statement for each query, and reports whether it has all of them.
//
// A statement that cannot be had at once is nil. The caller then runs the query the
// ordinary way, which waits for the pool and reports errors properly.
func (db *DB) cachedStatements(ctx context.Context, queries []string) (prepared map[string]*sql.Stmt, complete bool) {
	prepared = make(map[string]*sql.Stmt, len(queries))
	complete = true
	for _, query := range queries {
		var stmt *sql.Stmt
		if db.hasConnForCachedStatement() {
			stmt = db.statements.get(ctx, db.pool, query)
		}

		prepared[query] = stmt
		if stmt == nil {
			complete = false
		}
	}
	return prepared, complete
}

// hasConnForCachedStatement reports whether a cached statement is sure enough to get one
// of the pool's connections. Such a statement cannot fall back on the reserved connection.
func (db *DB) hasConnForCachedStatement() bool {
	if !db.reserve.hasConn() {
		return db.hasIdleConn()
	}
	const margin = 2 // others may take connections between this check and the statement
	if db.freeConns() <= margin {
		return false
	}
	// The reserve may have taken the pool's only open connection. SQLite's transactions would then all run on that one, and
	// the pool would never have an idle one again. A SQLite file can always be opened once more, so that is not waited for.
	return db.hasIdleConn() || (db.sqliteFile != nil && !db.sqliteFile.inMemory())
}

// statementCacheDowntime is how long the cache is not used after one of its statements has failed.
const statementCacheDowntime = time.Minute

// A statementCache keeps a few frequent statements prepared. database/sql prepares each on a connection when it is
// first used there.
type statementCache struct {
	mu      sync.Mutex
	byQuery map[string]*sql.Stmt
	closed  bool
	// disabledUntil is when prepared statements are next worth trying.
	disabledUntil time.Time
}

func (c *statementCache) disableForAWhile() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disabledUntil = time.Now().Add(statementCacheDowntime)
}

func (c *statementCache) isDisabled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Before(c.disabledUntil)
}

// get returns the statement for a query, and prepares it if need be. It returns nil if that fails, or if the cache is closed.
func (c *statementCache) get(ctx context.Context, pool *sql.DB, query string) *sql.Stmt {
	c.mu.Lock()
	stmt := c.byQuery[query]
	closed := c.closed
	c.mu.Unlock()
	if stmt != nil || closed {
		return stmt
	}

	stmt, err := pool.PrepareContext(ctx, query)
	if err != nil {
		c.disableForAWhile()
		return nil
	}
	return c.add(query, stmt)
}

// add caches a new statement, and returns the statement that the cache then has for the query.
// While the new one was being prepared, another caller may have added one too, or closed the cache.
func (c *statementCache) add(query string, stmt *sql.Stmt) *sql.Stmt {
	c.mu.Lock()
	defer c.mu.Unlock()

	existing := c.byQuery[query]
	if c.closed || existing != nil {
		_ = stmt.Close()
		return existing
	}

	if c.byQuery == nil {
		c.byQuery = map[string]*sql.Stmt{}
	}
	c.byQuery[query] = stmt
	return stmt
}

func (c *statementCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()

	for _, stmt := range c.byQuery {
		_ = stmt.Close()
	}
	c.byQuery = nil
	c.closed = true
}
