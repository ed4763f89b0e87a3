//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// drain finishes the work that the other workers have left, and then checks that the reaper empties the tables of locks.
// It runs a TTL after the last of those workers was killed.
func (w *worker) drain(workloads []workload) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	w.draining = true

	for _, load := range workloads {
		if err := finish(ctx, load); err != nil {
			return err
		}
	}
	if err := w.awaitEmptyLockTables(ctx); err != nil {
		return err
	}
	return w.store.Close()
}

// finish runs a workload's loops, but none of its agents, until it has no unfinished work.
func finish(ctx context.Context, load workload) error {
	loopCtx, stopLoops := context.WithCancel(ctx)
	var loops sync.WaitGroup
	for _, loop := range load.loops {
		loops.Go(func() { _ = loop(loopCtx) }) // if a loop fails, its work stays unfinished
	}

	unfinished, err := load.unfinished(ctx)
	for unfinished != "" && err == nil && async.Sleep(ctx, 100*time.Millisecond) {
		unfinished, err = load.unfinished(ctx)
	}

	stopLoops()
	if unfinished != "" || err != nil {
		return fmt.Errorf("the work did not drain: %s: %w", unfinished, cmp.Or(err, ctx.Err()))
	}
	loops.Wait()
	if load.finalReport == nil {
		return nil
	}
	return load.finalReport(ctx)
}

func (w *worker) awaitEmptyLockTables(ctx context.Context) error {
	const countRows = `SELECT (SELECT COUNT(*) FROM dblock_locks) + (SELECT COUNT(*) FROM dblock_guards)`
	for {
		var rows int
		err := w.db.QueryRowContext(ctx, countRows).Scan(&rows)
		if err == nil && rows == 0 {
			return nil
		}
		// SQLite says "locked" while the reaper is writing.
		if err != nil && !strings.Contains(err.Error(), "locked") {
			return fmt.Errorf("the tables did not drain: %w", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
