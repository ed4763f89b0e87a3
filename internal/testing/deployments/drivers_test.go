package deployments

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/XSAM/otelsql"
	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// The names under which the drivers register themselves.
const (
	libPQDriver = "postgres"
	mattnDriver = "sqlite3"
	pgxDriver   = "pgx"
)

func TestLibPQ(t *testing.T) {
	for _, isolation := range []string{"read committed", "serializable"} {
		database := testdb.Postgres.New(t).With("default_transaction_isolation", isolation)
		exerciseDriver(t, sql.Open, libPQDriver, database.URL)
	}
}

func TestLibPQBehindPgBouncer(t *testing.T) {
	server, _ := testdb.Postgres.Private(t)
	pooler, err := server.PgBouncer()
	testdb.Skip(t, err)
	t.Cleanup(pooler.Close)

	exerciseDriver(t, sql.Open, libPQDriver, pooler.URL+"&binary_parameters=yes")
}

// lib/pq does not give up a read when its context ends, so dblock must not depend on that.
func TestLibPQOnAHungConnection(t *testing.T) {
	ctx := t.Context()
	database := testdb.Postgres.New(t)
	proxy, err := faults.NewProxy(database.Address())
	require.NoError(t, err)
	_, behindProxy := openStore(t, sql.Open, libPQDriver, database.Via(proxy.Address()).URL)
	defer proxy.Close()
	_, direct := openStore(t, sql.Open, libPQDriver, database.URL)

	lock, err := behindProxy.Acquire(ctx, "x", dblock.TTL(2*time.Second))
	require.NoError(t, err)

	// When one connection hangs, the renewal goes through another.
	proxy.Arm(faults.Hang, 0)
	_, err = direct.Acquire(ctx, "x", dblock.MaxWait(3*time.Second))
	require.ErrorIs(t, err, dblock.ErrHeld)
	require.NoError(t, lock.Context().Err())

	// When all of them hang, the lock is lost in time, and every call still returns.
	proxy.Freeze()
	_, err = direct.Acquire(ctx, "x")
	require.NoError(t, err)
	require.ErrorIs(t, context.Cause(lock.Context()), dblock.ErrLost)
	require.ErrorIs(t, lock.Release(ctx), dblock.ErrLost)
	_, err = behindProxy.TryAcquire(context.Background(), "y", dblock.TTL(time.Second))
	require.ErrorContains(t, err, "no answer from the database")
	require.NoError(t, behindProxy.Close())
}

func TestMattnSQLite(t *testing.T) {
	for _, settings := range []string{"", "&_journal_mode=WAL&_busy_timeout=0", "&_txlock=immediate"} {
		exerciseDriver(t, sql.Open, mattnDriver, "file:"+t.TempDir()+"/test.db?_sync=FULL"+settings)
	}
}

func TestADriverWrappedForTracing(t *testing.T) {
	openTraced := func(driver, dsn string) (*sql.DB, error) { return otelsql.Open(driver, dsn) }
	testdb.Each(t, func(t *testing.T, engine testdb.Engine) {
		driver, dsn := engine.New(t).DSN()
		exerciseDriver(t, openTraced, driver, dsn)
	})
}
