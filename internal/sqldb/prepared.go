package sqldb

import (
	"context"
	"database/sql"
	"sync"
	"time"
)

// Prepared runs fn, which uses only these queries and makes one write at most.
// It is Exec for a hot statement: where it can, it keeps the queries prepared.
func (db *DB) Prepared(ctx context.Context, fn func(*Session) error, queries ...string) error {
	if db.file != nil {
		return db.file.writeAlone(ctx, fn, queries)
	}
	pinned := priorityOf(ctx) == urgent && db.reserve.pinned() // a kept statement cannot choose its connection
	if pinned || db.mysql.literals.Load() || db.statements.shunned() {
		return db.borrow(ctx, fn)
	}
	if prepared, all := db.prepare(ctx, queries); all {
		err := fn(&Session{db: db, ctx: ctx, prepared: prepared})
		if err == nil || KindOf(err) == Busy {
			return err
		}
		// Text copes with more: a server at its limit of statements, or one that has been demoted,
		// the session's guards, and a row that another transaction sits on.
		if db.statements.shun(); KindOf(err) != Rejected {
			return err
		}
	}
	return db.borrow(ctx, fn)
}

// prepare returns the kept statement for each query, and whether it has them all.
// One that cannot be had at once is nil: the caller then takes the ordinary way,
// which waits for the pool and reports errors properly.
func (db *DB) prepare(ctx context.Context, queries []string) (prepared map[string]*sql.Stmt, all bool) {
	prepared, all = make(map[string]*sql.Stmt, len(queries)), true
	for _, query := range queries {
		var stmt *sql.Stmt
		if db.hasRoom() {
			stmt = db.statements.get(ctx, db.pool, query)
		}
		prepared[query], all = stmt, all && stmt != nil
	}
	return prepared, all
}

// statements keeps a few hot statements prepared. database/sql prepares each on a connection when it is first used there.
type statements struct {
	mu     sync.Mutex
	kept   map[string]*sql.Stmt
	closed bool
	// unfitUntil is when prepared statements are next worth trying.
	unfitUntil time.Time
}

func (s *statements) shun() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unfitUntil = time.Now().Add(time.Minute)
}

func (s *statements) shunned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.unfitUntil)
}

func (s *statements) get(ctx context.Context, pool *sql.DB, query string) *sql.Stmt {
	s.mu.Lock()
	stmt, closed := s.kept[query], s.closed
	s.mu.Unlock()
	if stmt != nil || closed {
		return stmt
	}
	stmt, err := pool.PrepareContext(ctx, query)
	if err != nil {
		s.shun()
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed || s.kept[query] != nil:
		_ = stmt.Close()
	case s.kept == nil:
		s.kept = map[string]*sql.Stmt{query: stmt}
	default:
		s.kept[query] = stmt
	}
	return s.kept[query]
}

func (s *statements) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stmt := range s.kept {
		_ = stmt.Close()
	}
	s.kept, s.closed = nil, true
}
