// Package reap deletes dead rows, and has the stores of a fleet take turns at that.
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

// A Reaper is one store's.
type Reaper struct {
	DB     *sqldb.DB
	Tables storage.Tables
	// Level reads the level of the store's own tables.
	Level func(context.Context) (int64, error)

	level atomic.Int64

	mu    sync.Mutex
	added []sqldb.Sweep // replaced, never changed
}

// Add has another table swept. A later sweep of the same table replaces this one.
func (r *Reaper) Add(sweep sqldb.Sweep) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.added = append(slices.DeleteFunc(slices.Clone(r.added), func(other sqldb.Sweep) bool { return other.Table == sweep.Table }), sweep)
}

// Found tells the reaper the tables' level.
func (r *Reaper) Found(level int64) { r.level.Store(level) }

func (r *Reaper) sweeps(ctx context.Context) []sqldb.Sweep {
	if r.level.Load() < storage.ExpiryLevel { // the indexes may be built under a store
		if level, err := r.Level(ctx); err == nil {
			r.Found(level)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return append(r.Tables.Sweeps(r.level.Load()), r.added...)
}

// All sweeps every table, and returns the number of rows deleted.
func (r *Reaper) All(ctx context.Context) (int, error) {
	return each(ctx, r.sweeps(ctx), func(sweep sqldb.Sweep) (int, error) {
		return r.DB.Sweep(ctx, sweep, func() bool { return true })
	})
}

// each goes on past a table that fails.
func each(ctx context.Context, sweeps []sqldb.Sweep, do func(sqldb.Sweep) (int, error)) (total int, failures error) {
	for _, sweep := range sweeps {
		n, err := do(sweep)
		if total, failures = total+n, errors.Join(failures, err); ctx.Err() != nil {
			break
		}
	}
	return total, failures
}

// Due sweeps the tables that no store has been at for rest.
func (r *Reaper) Due(ctx context.Context, rest time.Duration) (int, error) {
	sweeps := r.sweeps(ctx)
	last, err := sqldb.Fetch(ctx, r.Tables.Turns.Last)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	start, err := sqldb.Fetch(ctx, r.DB.Now)
	if err != nil {
		return 0, err
	}
	return each(ctx, sweeps, func(sweep sqldb.Sweep) (int, error) {
		mark, ours := last[sweep.Table], false
		var err error
		// keep takes the turn, or goes on with it, unless the mark is younger than age. One far ahead is from a clock that has since been set back.
		keep := func(age time.Duration) bool {
			if now := start.Add(time.Since(began)); now.Sub(mark).Abs() >= age {
				ours, err = sqldb.Fetch(ctx, func(ctx context.Context) (bool, error) { return r.Tables.Turns.Take(ctx, sweep.Table, mark, now) })
				mark = now
			}
			return ours
		}
		if !keep(rest) {
			return 0, err
		}
		return r.DB.Sweep(ctx, sweep, func() bool { return keep(max(rest/4, time.Millisecond)) })
	})
}
