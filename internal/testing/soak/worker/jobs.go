//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/soak/history"
)

// runJob asks for one of a job's ten latest runs, which the other workers ask for too. A run writes one row as it completes.
func (a *agent) runJob(ctx context.Context) error {
	job := a.pickName(jobNames)
	run := fmt.Sprint(epoch(200*time.Millisecond) - a.random.Int64N(10))
	fullName := job + "/" + run

	_, err := a.store.Once(ctx, job, run, func(_ context.Context, attempt *dblock.Attempt) error {
		a.reportHold(attempt.Lock, exclusive, a.holdTime())
		return a.transact(func(tx appTx) error {
			if err := tx.exec(`INSERT INTO effects (name) VALUES (?)`, fullName); err != nil {
				return err
			}
			return attempt.Complete(tx.ctx, tx.sql, nil)
		})
	}, dblock.Retries(3), dblock.MaxWait(200*time.Millisecond))

	if err == nil {
		a.report(history.Event{Kind: history.Ran, Name: fullName})
	}
	return err
}

// runJobWithManyLocks runs a job that takes several locks one after another, so that a graceful stop comes between two of them.
// The job has no retries, and ignores every error but a stop's, so nothing but a stop could fail it.
func (a *agent) runJobWithManyLocks() {
	job := fmt.Sprint("batch", os.Getpid())
	_, err := a.store.Once(context.Background(), job, a.newID(), func(ctx context.Context, _ *dblock.Attempt) error {
		for range 5 {
			async.Sleep(ctx, 100*time.Millisecond)
			err := a.store.Do(ctx, a.pickName(bulkNames), doNothing, dblock.MaxWait(0))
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
