package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// The parts in this file each put very many rows in the table of locks.

// measureManyLocksHeld keeps 100,000 locks in one store for three default TTLs.
func measureManyLocksHeld(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "lost", "most goroutines", "heap bytes a lock"}
	return l.rowPerDatabase(ctx, header, manyLocksHeldRow)
}

func manyLocksHeldRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	const (
		lockCount   = 100_000
		secondsHeld = 90
	)
	store, _, err := l.openStore(ctx, database)
	if err != nil {
		return nil, err
	}

	heapBefore := liveHeapBytes()
	locks, err := acquireMany(ctx, store, lockCount)
	if err != nil {
		return nil, err
	}

	mostGoroutines := 0
	for range secondsHeld {
		if !async.Sleep(ctx, time.Second) {
			return nil, ctx.Err()
		}
		mostGoroutines = max(mostGoroutines, runtime.NumGoroutine())
	}
	bytesPerLock := (liveHeapBytes() - heapBefore) / lockCount

	lost := 0
	for _, lock := range locks {
		if lock.Context().Err() != nil {
			lost++
		}
	}
	return []string{fmt.Sprint(lost), fmt.Sprint(mostGoroutines), fmt.Sprint(bytesPerLock)}, nil
}

func acquireMany(ctx context.Context, store *dblock.Store, count int) ([]*dblock.Lock, error) {
	locks := make([]*dblock.Lock, count)
	var group errgroup.Group
	group.SetLimit(500)
	for i := range locks {
		group.Go(func() error {
			var err error
			locks[i], err = store.Acquire(ctx, fmt.Sprintf("lock-%06d", i))
			return err
		})
	}
	return locks, group.Wait()
}

// measureLargeTable compares a table of a million dead rows with one of a thousand, and then again while it is reaped.
func measureLargeTable(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "1,000 rows, pairs/s", "1,000,000 rows, ×", "while reaping, ×", "rows reaped a second"}
	return l.rowPerDatabase(ctx, header, largeTableRow)
}

// The sizes of the tables that are compared are powers of ten.
const (
	thousandExponent = 3
	millionExponent  = 6
)

func largeTableRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	const workers = 100
	smallStore, err := l.openStoreWithDeadRows(ctx, database, thousandExponent)
	if err != nil {
		return nil, err
	}
	largeStore, err := l.openStoreWithDeadRows(ctx, database, millionExponent)
	if err != nil {
		return nil, err
	}

	// Each worker has ten names. That makes a thousand, spread through both tables, so that neither table grows much.
	var counter atomic.Int64
	round := lockRound{
		length:   *roundLength,
		nextName: func(worker int) string { return fmt.Sprint(worker*10+int(counter.Add(1)%10), "x") },
	}

	small := newStoreSample(smallStore, workers)
	large := newStoreSample(largeStore, workers)
	for range *rounds {
		if err := small.run(ctx, round); err != nil {
			return nil, err
		}
		if err := large.run(ctx, round); err != nil {
			return nil, err
		}
	}

	whileReaping := newStoreSample(largeStore, workers)
	reapRate, err := runWhileReaping(ctx, largeStore, whileReaping, round)
	if err != nil {
		return nil, err
	}

	baseline := median(small.rates)
	return []string{
		rounded(baseline),
		ratio(median(large.rates), baseline),
		ratio(median(whileReaping.rates), baseline),
		rounded(reapRate),
	}, nil
}

// openStoreWithDeadRows returns a store with no reaper, on a table of its own. The table has 10^exponent rows that expired long
// ago, whose names are spread over the index.
func (l *lab) openStoreWithDeadRows(ctx context.Context, database testdb.Database, exponent int) (*dblock.Store, error) {
	prefix := fmt.Sprintf("t%d_", exponent)
	store, db, err := l.openStore(ctx, database, dblock.WithTablePrefix(prefix), dblock.WithReapInterval(0))
	if err != nil {
		return nil, err
	}

	insert := `INSERT INTO ` + prefix + `locks (space, name, slot, counter, fence, expires) ` +
		`SELECT 0, ` + database.Engine.Bytes("i") + `, 0, 1, 1, 1 FROM ` + testdb.Numbers(exponent) + ` ORDER BY 2`
	_, err = db.ExecContext(ctx, insert)
	return store, err
}

// runWhileReaping runs a sample's rounds during a pass of the reaper, until either is over. It returns the rows reaped a second.
func runWhileReaping(ctx context.Context, store *dblock.Store, sample *lockSample, round lockRound) (float64, error) {
	reaping, stopReaping := context.WithCancel(ctx)
	defer stopReaping()

	result := make(chan int, 1)
	began := time.Now()
	go func() {
		defer stopReaping()
		rows, _ := store.Reap(reaping) // an error is expected, since the pass is cut short when the rounds are over
		result <- rows
	}()

	for range *rounds {
		if reaping.Err() != nil {
			break
		}
		if err := sample.run(ctx, round); err != nil {
			return 0, err
		}
	}

	stopReaping()
	reaped := <-result
	return float64(reaped) / time.Since(began).Seconds(), nil
}

// measureSteadyLoad locks names that are never used again, with the default reaper on.
// The databases run side by side, and share the processors.
func measureSteadyLoad(ctx context.Context, l *lab) (table, error) {
	rows := make([][]string, len(l.databases))
	group, ctx := errgroup.WithContext(ctx)
	for i, database := range l.databases {
		store, db, err := l.openStore(ctx, database)
		if err != nil {
			return nil, err
		}
		group.Go(func() error {
			cells, err := runSteadyLoad(ctx, store, db)
			rows[i] = append([]string{string(database.Engine)}, cells...)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	header := []string{"server", "second tenth, pairs/s", "last tenth, ×", "thousands of rows after each tenth"}
	return append(table{header}, rows...), nil
}

func runSteadyLoad(ctx context.Context, store *dblock.Store, db *sql.DB) ([]string, error) {
	sample := newStoreSample(store, 10)
	tenth := lockRound{length: *steadyLength / 10, nextName: func(int) string { return rand.Text() }}

	var thousandsOfRows []int
	for range 10 {
		if err := sample.run(ctx, tenth); err != nil {
			return nil, err
		}
		sample.waits = nil // these are not reported, and would pile up

		var rows int
		if err := db.QueryRowContext(ctx, `SELECT COUNT(*) FROM dblock_locks`).Scan(&rows); err != nil {
			return nil, err
		}
		thousandsOfRows = append(thousandsOfRows, rows/1000)
	}

	second, last := sample.rates[1], sample.rates[9]
	return []string{rounded(second), ratio(last, second), fmt.Sprint(thousandsOfRows)}, nil
}
