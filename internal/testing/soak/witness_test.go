//go:build linux

package soak

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A witness writes to a cluster's writer while that node is being lost. It then checks that the next writer has all that the
// former one acknowledged. The workers cannot check that, since a failover outlasts their leases and the keys of their records.
type witness struct {
	t     *testing.T
	db    *sql.DB
	store *dblock.Store
	// stop ends the writing, and waits for that.
	stop func()

	// mu guards the fields below, until stop has returned.
	mu sync.Mutex
	// locks has the names of the locks that were granted.
	locks []string
	// records has the keys of the records that a swap or a read has said exist.
	records []string
	// inserts has the error of each plain INSERT, by its row's id. Nothing retries those, so they show whether an error's
	// kind tells the truth about what was written.
	inserts map[string]error
}

// openWitnessStore opens a store on tables of its own, so that the drain need not wait for the witness's long leases.
func openWitnessStore(t *testing.T, database testdb.Database) (*sql.DB, *dblock.Store) {
	db := database.Open(t)
	store, err := dblock.New(t.Context(), db,
		dblock.WithTablePrefix("witness_"),
		dblock.WithReapInterval(0),
		dblock.WithLogger(slog.New(slog.DiscardHandler)),
	)
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return db, store
}

// startWitness returns once the witness has made several writes of each kind.
func startWitness(t *testing.T, writer testdb.Database) *witness {
	require.NoError(t, writer.Exec(`CREATE TABLE IF NOT EXISTS witnessed (id VARCHAR(40) PRIMARY KEY)`))
	w := &witness{t: t, inserts: map[string]error{}}
	w.db, w.store = openWitnessStore(t, writer)

	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	w.stop = func() {
		cancel()
		writing.Wait()
	}
	t.Cleanup(w.stop)

	// Each of these gets a goroutine.
	writes := []func(ctx context.Context, freshName string){
		w.takeLock, w.takeLock,
		w.createRecord, w.createRecord,
		w.insertRow, w.insertRow, w.insertRow, w.insertRow,
	}
	for _, write := range writes {
		writing.Go(func() {
			for range 500 {
				if !async.Sleep(ctx, 5*time.Millisecond) {
					return
				}
				write(ctx, rand.Text())
			}
		})
	}

	require.Eventually(t, w.isUnderWay, time.Minute, time.Millisecond)
	return w
}

func (w *witness) isUnderWay() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.locks) >= 10 && len(w.records) >= 2 && len(w.inserts) >= 10
}

func (w *witness) takeLock(ctx context.Context, name string) {
	if _, err := w.store.TryAcquire(ctx, name, dblock.TTL(time.Hour), dblock.NoRenew()); err != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.locks = append(w.locks, name)
}

// createRecord soon gives up on its swap, and looks for the record once the driver has cancelled the statement.
func (w *witness) createRecord(ctx context.Context, key string) {
	swapCtx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_, err := w.store.CompareAndSwap(swapCtx, key, 0, nil)
	if err != nil && async.Sleep(ctx, 1300*time.Millisecond) {
		_, err = w.store.Get(ctx, key)
	}
	if err != nil {
		return
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = append(w.records, key)
}

func (w *witness) insertRow(ctx context.Context, id string) {
	_, err := w.db.ExecContext(ctx, `INSERT INTO witnessed VALUES ('`+id+`')`)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inserts[id] = err
}

// requireNoStaleRead writes a record on the new writer. The former one must show it, or refuse to answer.
func (w *witness) requireNoStaleRead(newWriter testdb.Database) {
	_, store := openWitnessStore(w.t, newWriter)
	key := rand.Text()
	write := func() bool {
		_, err := store.Update(w.t.Context(), key, func(dblock.Record) ([]byte, error) { return nil, nil })
		return err == nil
	}
	require.Eventually(w.t, write, 3*time.Minute, 50*time.Millisecond) // the new writer may not take writes yet

	ctx, cancel := context.WithTimeout(w.t.Context(), ttl)
	defer cancel()
	_, err := w.store.Get(ctx, key)
	require.NotErrorIs(w.t, err, dblock.ErrNotFound, "the former writer gave a stale read")
}

// witnessChecks says what a deployment does not promise.
type witnessChecks struct {
	mayLoseRecords bool
}

// requireNothingLost stops the witness, checks its writes against the new writer, and returns a summary for the log.
func (w *witness) requireNothingLost(newWriter testdb.Database, checks witnessChecks) string {
	w.stop()
	db, store := openWitnessStore(w.t, newWriter)

	for _, name := range w.locks {
		_, err := store.TryAcquire(w.t.Context(), name)
		require.ErrorIs(w.t, err, dblock.ErrHeld, "a lock that the former writer granted")
	}

	recordsKept := 0
	for _, key := range w.records {
		_, err := store.Get(w.t.Context(), key)
		if checks.mayLoseRecords && errors.Is(err, dblock.ErrNotFound) {
			continue
		}
		require.NoError(w.t, err, "a record that the former writer showed")
		recordsKept++
	}

	outcomes := w.requireTruthfulInserts(db, newWriter.Engine)
	return fmt.Sprintf("kept %d locks, and %d of %d records; inserts %v", len(w.locks), recordsKept, len(w.records), outcomes)
}

// requireTruthfulInserts checks each INSERT's result against the rows that the new writer has. It returns a count of the outcomes.
func (w *witness) requireTruthfulInserts(newWriter *sql.DB, engine testdb.Engine) map[string]int {
	var ids []string
	require.NoError(w.t, sqlx.NewDb(newWriter, "").SelectContext(w.t.Context(), &ids, `SELECT id FROM witnessed`))
	written := map[string]bool{}
	for _, id := range ids {
		written[id] = true
	}

	outcomes := map[string]int{}
	for id, err := range w.inserts {
		switch {
		case err == nil:
			require.True(w.t, written[id], "an acknowledged commit was lost")
		case written[id]:
			w.requireErrorAllowsACommit(err, engine)
		}
		outcome := fmt.Sprintf("%.18s (written: %t)", fmt.Sprint(err), written[id])
		outcomes[outcome]++
	}
	return outcomes
}

// requireErrorAllowsACommit checks that dblock would not take the error of a statement that committed for a refusal.
func (w *witness) requireErrorAllowsACommit(err error, engine testdb.Engine) {
	classifier := sqldb.MySQL
	if engine == testdb.Postgres {
		classifier = sqldb.Postgres
	}
	classified := classifier.Classify(err)
	require.True(w.t, sqldb.KindOf(classified).InDoubt(), "a statement was committed, though its error says otherwise: %v", err)

	if _, fromServer := errors.AsType[*mysql.MySQLError](err); fromServer {
		require.True(w.t, sqldb.IsLostBackend(classified), "Table.Update would take this for a refusal: %v", err)
	}
}
