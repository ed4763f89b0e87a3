package seam

import (
	"context"
	"database/sql"
	"log/slog"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestMain(m *testing.M) {
	defer testdb.StopShared()
	m.Run()
}

// newStore returns a store whose tables have the prefix "app_". Its reaper is off unless an option turns it on.
func newStore(t *testing.T, database testdb.Database, options ...dblock.Option) *dblock.Store {
	defaults := []dblock.Option{dblock.WithTablePrefix("app_"), dblock.WithReapInterval(0)}
	store, err := dblock.New(t.Context(), database.Open(t), append(defaults, options...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func mustOpenNotes(t *testing.T, store *dblock.Store) *notes {
	opened, err := openNotes(t.Context(), store)
	require.NoError(t, err)
	return opened
}

// countRows counts the rows of a table, whose name may be followed by a WHERE clause.
func (n *notes) countRows(t *testing.T, from string) int {
	count, err := sqldb.First(t.Context(), n.db, sqldb.Scalar[int], n.db.SQL(`SELECT COUNT(*) FROM `+from))
	require.NoError(t, err)
	return count
}

// versionRows is the size of the version table of notes: a row for version 0, and one for each of the two migrations.
const versionRows = 3

func TestALineHasItsOwnTablesAndVersions(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		database := engine.New(t)
		migrating := newStore(t, database)
		notMigrating := newStore(t, database, dblock.WithoutMigrations())
		storeTables := database.Tables(t)

		_, err := openNotes(t.Context(), notMigrating)
		require.ErrorIs(t, err, dblock.ErrSchema)
		require.Equal(t, storeTables, database.Tables(t))

		mustOpenNotes(t, migrating)
		require.ElementsMatch(t, append(storeTables, "app_notes", "app_note_authors", "app_notes_migrations"), database.Tables(t))
		require.Equal(t, versionRows, mustOpenNotes(t, notMigrating).countRows(t, "{notes_migrations}"))

		require.NoError(t, database.Exec(`DELETE FROM app_notes_migrations WHERE version_id = 2`))
		_, err = openNotes(t.Context(), notMigrating)
		require.ErrorIs(t, err, dblock.ErrSchema)
	})
}

func TestMigratorsThatRaceTakeTurns(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		for range 3 {
			database := engine.New(t)
			if engine == testdb.Postgres {
				database = database.With("default_transaction_isolation", "serializable")
			}
			var stores []*dblock.Store
			for range 8 {
				stores = append(stores, newStore(t, database))
			}

			var wg sync.WaitGroup
			for _, store := range stores {
				wg.Go(func() {
					_, err := openNotes(t.Context(), store)
					assert.NoError(t, err)
				})
			}
			wg.Wait()

			require.Equal(t, versionRows, mustOpenNotes(t, stores[0]).countRows(t, "{notes_migrations}"), "each version once")
		}
	})
}

func TestAMigrationThatFailsGivesUpItsTurn(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		database := engine.New(t)
		store := newStore(t, database)
		tablesBefore := database.Tables(t)

		path := engine.Dialect().String() + "/00001_broken.sql"
		files := fstest.MapFS{path: {Data: []byte("-- +goose Up\nCREATE TABLE {half} (n INTEGER);\nNONSENSE;")}}
		err := host.Of(store).Migrate(t.Context(), migrate.Set{Name: "notes", Files: files})
		require.ErrorContains(t, err, "NONSENSE")

		canRollBackDDL := engine == testdb.SQLite || engine == testdb.Postgres
		if canRollBackDDL {
			require.Equal(t, tablesBefore, database.Tables(t))
		}

		// This would wait if the migration lock were still held.
		mustOpenNotes(t, newStore(t, database))
	})
}

func TestANamespaceIsApart(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		ctx := t.Context()
		database := engine.New(t)
		holder := newStore(t, database)
		other := newStore(t, database)
		held, err := mustOpenNotes(t, holder).locks.Acquire(ctx, "x")
		require.NoError(t, err)

		// Another store sees the lock in the same namespace.
		sameNamespace := mustOpenNotes(t, other).locks
		_, err = sameNamespace.Acquire(ctx, "x", dblock.MaxWait(0))
		require.ErrorIs(t, err, dblock.ErrHeld)
		claims, err := sameNamespace.List(ctx, "")
		require.NoError(t, err)
		require.Len(t, claims, 1)
		require.Equal(t, held.Fence(), claims[0].Fence)

		// The name is free among the application's locks, and in any other namespace.
		claims, err = other.List(ctx, "")
		require.NoError(t, err)
		require.Empty(t, claims)
		_, err = other.TryAcquire(ctx, "x")
		require.NoError(t, err)
		_, err = host.Of(other).Namespace("other").Acquire(ctx, "x", dblock.MaxWait(0))
		require.NoError(t, err)
	})
}

func TestATableIsReaped(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		ctx := t.Context()
		database := engine.New(t)
		store := newStore(t, database)
		mustOpenNotes(t, store) // a package may be opened twice on one store
		n := mustOpenNotes(t, store)

		require.NoError(t, n.write(ctx, "kept", time.Hour))
		require.NoError(t, n.write(ctx, "dead", -time.Hour))
		reaped, err := store.Reap(ctx)
		require.NoError(t, err)
		require.Equal(t, 1, reaped)

		// The reaper that runs in the background does the same.
		require.NoError(t, n.write(ctx, "dead", -time.Hour))
		mustOpenNotes(t, newStore(t, database, dblock.WithReapInterval(10*time.Millisecond)))
		require.Eventually(t, func() bool { return n.countRows(t, "{notes}") == 1 }, time.Minute, 10*time.Millisecond)
	})
}

func TestAnOwnedTransactionIsWholeAndAGuestFollowsItsCaller(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		ctx := t.Context()
		n := mustOpenNotes(t, newStore(t, engine.New(t)))

		// The second write fails at its second statement, which rolls back its first.
		require.NoError(t, n.write(ctx, "x", time.Hour))
		require.Error(t, n.write(ctx, "x", time.Hour), "the name is a key")
		require.Equal(t, 1, n.countRows(t, "{note_authors}"))

		// A statement in the caller's transaction is committed only if the caller commits.
		insertInCallersTx := func() *sql.Tx {
			tx, err := n.db.Pool().BeginTx(ctx, nil)
			require.NoError(t, err)
			_, err = n.db.InCallerTx(tx).Exec(ctx, n.db.SQL(insertNote), []byte("y"), int64(0), int64(0))
			require.NoError(t, err)
			return tx
		}
		require.NoError(t, insertInCallersTx().Rollback())
		require.Equal(t, 1, n.countRows(t, "{notes}"))
		require.NoError(t, insertInCallersTx().Commit())
		require.Equal(t, 2, n.countRows(t, "{notes}"))
	})
}

// raiseFences adds one to the fence of each note in order, in one slow transaction.
func (n *notes) raiseFences(ctx context.Context, names ...string) error {
	return n.db.Transact(ctx, func(tx *sqldb.Session) error {
		for _, name := range names {
			_, err := tx.Exec(n.db.SQL(`UPDATE {notes} SET fence = fence + 1 WHERE name = ?`), []byte(name))
			time.Sleep(100 * time.Millisecond) // for the other transaction to lock its first row
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func TestAnOwnedTransactionOutlastsADeadlock(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		ctx := t.Context()
		n := mustOpenNotes(t, newStore(t, engine.New(t)))
		require.NoError(t, n.write(ctx, "0", time.Hour))
		require.NoError(t, n.write(ctx, "1", time.Hour))
		_, err := n.db.Exec(ctx, n.db.SQL(`UPDATE {notes} SET fence = 0`))
		require.NoError(t, err)

		var wg sync.WaitGroup
		wg.Go(func() { assert.NoError(t, n.raiseFences(ctx, "0", "1")) })
		wg.Go(func() { assert.NoError(t, n.raiseFences(ctx, "1", "0")) })
		wg.Wait()

		require.Equal(t, 2, n.countRows(t, "{notes} WHERE fence = 2"))
	})
}

// A channelWriter sends each write on itself.
type channelWriter chan string

func (w channelWriter) Write(text []byte) (int, error) {
	w <- string(text)
	return len(text), nil
}

func TestShutdownLoggerAndObserver(t *testing.T) {
	events := make(chan dblock.Event, 1)
	logLines := make(channelWriter, 1)
	store := newStore(t, testdb.SQLite.New(t),
		dblock.WithObserver(func(event dblock.Event) { events <- event }),
		dblock.WithLogger(slog.New(slog.NewTextHandler(logLines, nil))),
	)
	storeHost := host.Of(store)

	storeHost.Emit(dblock.Event{Kind: "noted"})
	require.EqualValues(t, "noted", (<-events).Kind)
	storeHost.Warn("dblock: a note is late")
	require.Contains(t, <-logLines, "a note is late")

	// Shutdown refuses new work at once, and waits for the work that has entered.
	leave, err := storeHost.BeginUserWork()
	require.NoError(t, err)
	stopped := make(chan error, 1)
	go func() { stopped <- store.Shutdown(t.Context()) }()
	<-storeHost.Stopping().Done()

	_, err = storeHost.BeginUserWork()
	require.ErrorIs(t, err, dblock.ErrClosed)
	time.Sleep(50 * time.Millisecond) // for Shutdown to return, if it could
	require.Empty(t, stopped)
	leave()
	require.NoError(t, <-stopped)
}
