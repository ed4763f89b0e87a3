// Package reap deletes dead rows. The stores of a fleet share that work, so that one at a time sweeps each table.
package reap

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Reaper sweeps one store's tables, and those that opt-in packages have added.
type Reaper struct {
	DB     *sqldb.DB
	Tables storage.Tables
	// ReadLevel reads the level of the store's own tables, which says whether the sweeps have indexes to use.
	ReadLevel func(context.Context) (int64, error)

	level atomic.Int64

	mu    sync.Mutex
	added []sqldb.Sweep // the slice is replaced, and never changed in place
}

// Add has another table swept. A later sweep of the same table replaces this one.
func (r *Reaper) Add(sweep sqldb.Sweep) {
	r.mu.Lock()
	defer r.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(r.added), func(other sqldb.Sweep) bool { return other.Table == sweep.Table })
	r.added = slices.Concat(others, []sqldb.Sweep{sweep})
}

// SetLevel tells the reaper the level of the store's own tables.
func (r *Reaper) SetLevel(level int64) { r.level.Store(level) }

// sweeps returns the sweeps of one pass, in order.
func (r *Reaper) sweeps(ctx context.Context) []sqldb.Sweep {
	// Another process may have built the indexes since the store was opened.
	if r.level.Load() < storage.ExpiryLevel {
		if level, err := r.ReadLevel(ctx); err == nil {
			r.SetLevel(level)
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	return append(r.Tables.Sweeps(r.level.Load()), r.added...)
}

// SweepAll sweeps every table, whatever other stores are doing, and returns the number of rows deleted.
func (r *Reaper) SweepAll(ctx context.Context) (int, error) {
	return sweepEach(ctx, r.sweeps(ctx), func(sweep sqldb.Sweep) (int, error) {
		return r.DB.Sweep(ctx, sweep, func() bool { return true })
	})
}

// SweepDue sweeps the tables that no store has swept within interval, and returns the number of rows deleted.
func (r *Reaper) SweepDue(ctx context.Context, interval time.Duration) (int, error) {
	sweeps := r.sweeps(ctx)
	lastSwept, err := sqldb.RetryWithTimeout(ctx, r.Tables.SweepTimes.Last)
	if err != nil {
		return 0, err
	}

	// The database's clock is read once, and this machine's clock measures the time since.
	began := time.Now()
	beganAt, err := sqldb.RetryWithTimeout(ctx, r.DB.Now)
	if err != nil {
		return 0, err
	}
	now := func() sqldb.Time { return beganAt.Add(time.Since(began)) }

	return sweepEach(ctx, sweeps, func(sweep sqldb.Sweep) (int, error) {
		lease := sweepLease{
			times: r.Tables.SweepTimes,
			table: sweep.Table,
			swept: lastSwept[sweep.Table],
		}
		err := lease.takeIfOlder(ctx, now(), interval)
		if !lease.held {
			return 0, err
		}
		return r.DB.Sweep(ctx, sweep, func() bool {
			// A renewal that fails only ends the sweep early.
			_ = lease.takeIfOlder(ctx, now(), max(interval/4, time.Millisecond))
			return lease.held
		})
	})
}

// sweepEach adds up the rows that each sweep deletes. A table that fails does not keep the others from being swept.
func sweepEach(ctx context.Context, sweeps []sqldb.Sweep, run func(sqldb.Sweep) (int, error)) (total int, failures error) {
	for _, sweep := range sweeps {
		deleted, err := run(sweep)
		total += deleted
		failures = errors.Join(failures, err)
		if ctx.Err() != nil {
			break
		}
	}
	return total, failures
}

// A sweepLease is one store's right to sweep a table. The store that last moved the
// table's time has the lease. The lease only saves work: two sweeps at once are safe.
type sweepLease struct {
	times storage.SweepTimes
	table string
	// swept is the table's time, as this store last read or wrote it.
	swept sqldb.Time
	held  bool
}

// takeIfOlder takes or renews the lease, if the table's time is at least age old. Otherwise it changes nothing.
func (l *sweepLease) takeIfOlder(ctx context.Context, now sqldb.Time, age time.Duration) error {
	// A time that is far ahead counts as old, because it is from a clock that has since been set back.
	if now.Sub(l.swept).Abs() < age {
		return nil
	}
	held, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (bool, error) { return l.times.Swap(ctx, l.table, l.swept, now) })
	l.held = held
	l.swept = now
	return err
}
