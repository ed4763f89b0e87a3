//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/soak/history"
)

// stopGracefully stops as an application would: it shuts the store down or closes it, and then closes the pool.
func (w *worker) stopGracefully() {
	w.stopping.Store(true)
	if rand.IntN(3) == 0 {
		_ = w.store.Close() // the other faults may keep a release from its database
	} else {
		ctx, cancel := context.WithTimeout(context.Background(), 2*ttl)
		defer cancel()
		_ = w.store.Shutdown(ctx) // likewise
	}
	_ = w.db.Close()
}

// batch is a job that takes several locks in turn, so that a stop comes between two of them. It
// has no retries, and makes light of every error but a stop's, so nothing but a stop could fail it.
func (a *agent) batch() {
	job := fmt.Sprint("batch", os.Getpid())
	_, err := a.store.Once(context.Background(), job, a.id(), func(ctx context.Context, _ *dblock.Attempt) error {
		for range 5 {
			async.Sleep(ctx, 100*time.Millisecond)
			err := a.store.Do(ctx, a.name("bulk"), func(context.Context, *dblock.Lock) error { return nil }, dblock.MaxWait(0))
			if errors.Is(err, dblock.ErrClosed) {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, dblock.ErrClosed) {
		a.report(history.Event{Kind: history.CutShort, Name: job, Refused: errors.Is(err, dblock.ErrRunFailed)})
	}
	if err != nil {
		time.Sleep(ttl / 10)
	}
}
