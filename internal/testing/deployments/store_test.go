package deployments

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock"
)

// exerciseDriver uses each part of dblock through one driver, from two stores.
func exerciseDriver(t *testing.T, open openFunc, driver, dsn string) {
	ctx := t.Context()
	db, first := openStore(t, open, driver, dsn)
	_, second := openStore(t, open, driver, dsn)

	contend(t, first, second)

	// This is the job's second run, after the one for which the stores contended.
	_, err := first.Once(ctx, "job", "2", func(ctx context.Context, attempt *dblock.Attempt) error {
		return completeWithRetries(ctx, db, attempt)
	}, dblock.MaxHold(time.Minute))
	require.NoError(t, err)
	runs, err := second.Runs(ctx, "job", 5)
	require.NoError(t, err)
	require.Len(t, runs, 2)

	claims, err := second.List(ctx, "")
	require.NoError(t, err)
	require.Empty(t, claims)
	_, err = second.Reap(ctx)
	require.NoError(t, err)

	// Each driver has its own error for a missing table.
	_, err = dblock.New(ctx, db, dblock.WithTablePrefix("absent_"), dblock.WithoutMigrations())
	require.ErrorIs(t, err, dblock.ErrSchema)

	exerciseServices(t, db, inSQLTx(db))
}

// contend has callers in two stores compete for an exclusive lock, some semaphores, a record and a job's run.
func contend(t *testing.T, first, second *dblock.Store) {
	const callers = 20
	ctx := t.Context()

	var holders, lastFence atomic.Int64
	holdAlone := func(ctx context.Context, lock *dblock.Lock) error {
		defer holders.Add(-1)
		if holders.Add(1) > 1 || lastFence.Swap(lock.Fence()) >= lock.Fence() {
			return fmt.Errorf("fence %d overlaps, or is out of order", lock.Fence())
		}
		time.Sleep(time.Millisecond)
		return lock.Renew(ctx)
	}
	renew := func(ctx context.Context, lock *dblock.Lock) error { return lock.Renew(ctx) }
	appendByte := func(current dblock.Record) ([]byte, error) { return append(current.Value, 0), nil }
	var attempts atomic.Int64
	countAttempt := func(ctx context.Context, _ *dblock.Attempt) error {
		attempts.Add(1)
		return ctx.Err()
	}

	stores := []*dblock.Store{first, second}
	var group errgroup.Group
	for caller := range callers {
		store := stores[caller%len(stores)]
		semaphore := fmt.Sprint(caller / 4)
		group.Go(func() error { return store.Do(ctx, "one ö", holdAlone) })
		group.Go(func() error { return store.Do(ctx, semaphore, renew, dblock.Limit(2)) })
		group.Go(func() error {
			_, err := store.Update(ctx, "count", appendByte)
			return err
		})
		group.Go(func() error {
			_, err := store.Once(ctx, "job", "1", countAttempt)
			return err
		})
	}
	require.NoError(t, group.Wait())

	require.EqualValues(t, 1, attempts.Load())
	record, err := first.Get(ctx, "count")
	require.NoError(t, err)
	require.Equal(t, make([]byte, callers), record.Value)
	require.NoError(t, second.CompareAndDelete(ctx, "count", record.Version))
}

func completeWithRetries(ctx context.Context, db *sql.DB, attempt *dblock.Attempt) error {
	for {
		err := complete(ctx, db, attempt)
		if !isSQLiteBusy(err) || ctx.Err() != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

func complete(ctx context.Context, db *sql.DB, attempt *dblock.Attempt) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := attempt.Complete(ctx, tx, nil); err != nil {
		return err // Complete has rolled the transaction back
	}
	return tx.Commit()
}
