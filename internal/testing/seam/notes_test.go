package seam

import (
	"context"
	"os"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
)

// notes plays an opt-in package. It stores notes that expire, each of which is written under a lock of its name.
type notes struct {
	db    *sqldb.DB
	locks host.Locks[*dblock.Lock, dblock.LockOption, dblock.Claim]
}

// notesMigrations has a folder for each engine, and gets a version table of its own.
var notesMigrations = migrate.Set{Name: "notes", Files: os.DirFS("migrations")}

// expiredNotes tells the store's reaper which rows to delete.
var expiredNotes = sqldb.Sweep{
	Table:          "{notes}",
	Key:            []string{"name"},
	VersionColumns: []string{"fence"},
	ByteColumns:    []string{"name"},
	Dead:           `t.expires <= {now}`,
}

func openNotes(ctx context.Context, store *dblock.Store) (*notes, error) {
	storeHost := host.Of(store)
	if err := storeHost.Migrate(ctx, notesMigrations); err != nil {
		return nil, err
	}
	storeHost.AddSweep(expiredNotes)
	return &notes{db: storeHost.DB(), locks: storeHost.Namespace("notes")}, nil
}

// DB.SQL gives a table's name in braces the store's prefix, and replaces {now} with the database's clock.
const (
	insertAuthor = `INSERT INTO {note_authors} VALUES (?)`
	insertNote   = `INSERT INTO {notes} (name, expires, fence) VALUES (?, {now} + ?, ?)`
)

// write adds a note and its author, both or neither.
func (n *notes) write(ctx context.Context, name string, lifetime time.Duration) error {
	return n.locks.Do(ctx, name, func(ctx context.Context, lock *dblock.Lock) error {
		return n.db.Transact(ctx, func(tx *sqldb.Session) error {
			if _, err := tx.Exec(n.db.SQL(insertAuthor), lock.Fence()); err != nil {
				return err
			}
			_, err := tx.Exec(n.db.SQL(insertNote), []byte(name), lifetime.Microseconds(), lock.Fence())
			return err
		})
	})
}
