// Package recipe is the textbook SQL lock that the benchmarks measure dblock against: a prepared INSERT to lock, and a prepared
// DELETE to unlock. It has no fence, no renewal and no takeover of an expired lock.
package recipe

import (
	"context"
	"crypto/rand"
	"database/sql"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/testing/testdb"
)

const retryDelay = 10 * time.Millisecond

// A Locker takes locks by the recipe.
type Locker struct {
	insert *sql.Stmt
	remove *sql.Stmt
}

// New creates the table if need be, and prepares the statements.
func New(ctx context.Context, db *sql.DB, engine testdb.Engine) (*Locker, error) {
	const createTable = `CREATE TABLE IF NOT EXISTS recipe ` +
		`(name VARCHAR(255) PRIMARY KEY, token VARCHAR(64) NOT NULL, expires BIGINT NOT NULL)`
	if _, err := db.ExecContext(ctx, createTable); err != nil {
		return nil, err
	}

	insert, err := db.PrepareContext(ctx, engine.Rebind(`INSERT INTO recipe VALUES (?, ?, ?)`))
	if err != nil {
		return nil, err
	}
	remove, err := db.PrepareContext(ctx, engine.Rebind(`DELETE FROM recipe WHERE name = ? AND token = ?`))
	if err != nil {
		return nil, err
	}
	return &Locker{insert: insert, remove: remove}, nil
}

// Lock tries every 10 ms until it has the lock.
func (l *Locker) Lock(ctx context.Context, name string) (unlock func() error, err error) {
	token := rand.Text()
	expires := time.Now().Add(30 * time.Second).UnixMicro()
	if err := execWithRetries(ctx, l.insert, name, token, expires); err != nil {
		return nil, err
	}
	return func() error { return execWithRetries(ctx, l.remove, name, token) }, nil
}

// execWithRetries runs a statement again for as long as it meets contention.
func execWithRetries(ctx context.Context, statement *sql.Stmt, args ...any) error {
	for {
		_, err := statement.ExecContext(ctx, args...)
		if err == nil || !isContention(err) {
			return err
		}
		time.Sleep(retryDelay)
	}
}

// isContention reports whether an error, from any engine, is for a name that is taken, a deadlock or a busy file.
func isContention(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "duplicate") || strings.Contains(text, "unique") || strings.Contains(text, "lock")
}
