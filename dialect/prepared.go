package dialect

import (
	"context"
	"database/sql"
	"sync"
)

// statements keeps a few hot statements prepared. database/sql prepares each on a connection when it is first used there.
type statements struct {
	mu     sync.Mutex
	kept   map[string]*sql.Stmt
	closed bool
}

// prepared returns the kept statement for a template. It returns nil if the
// statement cannot be had at once: the caller then takes the ordinary way,
// which waits for the pool and reports errors properly.
func (b *base) prepared(ctx context.Context, template string) *sql.Stmt {
	if !b.hasIdle() {
		return nil
	}
	s := &b.statements
	s.mu.Lock()
	stmt, closed := s.kept[template], s.closed
	s.mu.Unlock()
	if stmt != nil || closed {
		return stmt
	}
	stmt, err := b.db.PrepareContext(ctx, b.sql(template))
	if err != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.kept[template] != nil {
		_ = stmt.Close()
	} else {
		s.kept[template] = stmt
	}
	return s.kept[template]
}

func (b *base) Close() {
	s := &b.statements
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stmt := range s.kept {
		_ = stmt.Close()
	}
	s.kept, s.closed = nil, true
}
