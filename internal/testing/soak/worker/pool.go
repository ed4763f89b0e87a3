//go:build linux

package main

import (
	"context"
	"errors"
	"strings"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/soak/history"
)

// fillPool takes every connection that it can get, for longer than a TTL, as an application's
// slow queries would. It does so under a lock, and reports whether the full pool has cost that.
func (w *worker) fillPool() {
	patience, cancel := context.WithTimeout(context.Background(), ttl)
	defer cancel()
	lock, lockErr := w.store.Acquire(patience, "probe"+w.id())

	ctx, cancel := context.WithTimeout(context.Background(), ttl*6/5)
	defer cancel()
	for ctx.Err() == nil {
		if conn, err := w.db.Conn(ctx); err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
	}
	if lockErr != nil {
		return
	}
	err := lock.Release(ctx)
	lostToThePool := errors.Is(err, dblock.ErrLost) && strings.Contains(err.Error(), "pool is exhausted")
	w.report(history.Event{Kind: history.FullPool, Refused: lostToThePool})
}
