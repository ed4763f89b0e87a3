package dblock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
)

const day = 24 * time.Hour

func succeed(context.Context, *dblock.Attempt) error { return nil }

// runsAgain reports whether Once starts the named run.
func runsAgain(e *harness.Env, store *dblock.Store, job string) bool {
	ran, err := store.Once(e.Ctx, job, "release 7", succeed)
	if !errors.Is(err, dblock.ErrRunFailed) {
		e.NoError(err)
	}
	return ran
}

func reap(e *harness.Env, store *dblock.Store) {
	_, err := store.Reap(e.Ctx)
	e.NoError(err)
}

func TestANamedRunIsRememberedForGood(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		store := e.Store()
		e.True(runsAgain(e, store, "backfill"))
		_, err := store.Once(e.Ctx, "failing", "release 7", func(context.Context, *dblock.Attempt) error { return errors.New("boom") })
		e.ErrorIs(err, dblock.ErrRunFailed)

		for _, wait := range []time.Duration{31 * day, 3650 * day} {
			e.Advance(wait)
			reap(e, store)
			e.False(runsAgain(e, store, "backfill"))
			e.False(runsAgain(e, store, "failing"))
		}
	})
}

func TestKeepForStillExpiresANamedRun(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		store := e.Store()
		for _, keepFor := range []time.Duration{day, 30 * day, 60 * day} {
			_, err := store.Once(e.Ctx, keepFor.String(), "release 7", succeed, dblock.KeepFor(keepFor))
			e.NoError(err)
		}
		// A runner that loses its lock leaves the run for the next caller to fail.
		options := []dblock.JobOption{dblock.KeepFor(60 * day), dblock.AtMostOnce()}
		_, err := store.Once(e.Ctx, "crashed", "release 7", func(ctx context.Context, attempt *dblock.Attempt) error {
			return errors.Join(store.ForceRelease(ctx, "crashed", attempt.Lock.Fence()), attempt.Lock.Renew(ctx))
		}, options...)
		e.ErrorIs(err, dblock.ErrLost)
		_, err = store.Once(e.Ctx, "crashed", "release 7", succeed, options...)
		e.ErrorIs(err, dblock.ErrRunFailed)

		e.Advance(31 * day)
		reap(e, store)
		e.EqualValues(2, e.Number(`SELECT COUNT(*) FROM dblock_runs`))
		e.Advance(30 * day)
		reap(e, store)
		e.Zero(e.Number(`SELECT COUNT(*) FROM dblock_runs`))
	})
}

func TestIdempotencyKeysStillExpire(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(e *harness.Env) {
		store := e.Store()
		_, _, err := store.Idempotent(e.Ctx, "key", nil, func(context.Context, *dblock.Attempt) ([]byte, error) { return nil, nil })
		e.NoError(err)
		e.Advance(31 * day)
		reap(e, store)
		e.Zero(e.Number(`SELECT COUNT(*) FROM dblock_runs`))
	})
}

func TestAStoredRunWithTheFormerDefaultDoesNotExpire(t *testing.T) {
	t.Parallel()
	const running, succeeded, failed = 1, 4, 5
	started := time.Now().Add(-100 * day)
	rows := []struct {
		job            string
		state, crashes int
		finished       int64
		expiresAfter   time.Duration
		meantToBeRerun bool
	}{
		{job: "succeeded", state: succeeded, finished: started.Add(time.Hour).UnixMicro(), expiresAfter: time.Hour + 30*day + 3*time.Microsecond},
		{job: "died, and was found days later", state: failed, crashes: 1, finished: started.UnixMicro(), expiresAfter: 35 * day},
		{job: "died, and was never found", state: running, expiresAfter: 30 * day},
		{job: "kept for a week", state: succeeded, finished: started.UnixMicro(), expiresAfter: 7 * day, meantToBeRerun: true},
	}
	harness.Each(t, func(e *harness.Env) {
		store := e.Store()
		for _, reapFirst := range []bool{false, true} {
			e.Exec(`DELETE FROM dblock_runs`)
			e.Exec(`DELETE FROM dblock_locks`)
			for _, row := range rows {
				e.Exec(`INSERT INTO dblock_runs (space, name, run, state, fence, attempts, failures, crashes, at_most_once, scheduled,
					started, finished, expires, owner, failure, request, result) VALUES (0, ?, ?, ?, 1, 1, 0, ?, 1, 0, ?, ?, ?, '', '', '', '')`,
					[]byte(row.job), []byte("release 7"), row.state, row.crashes, started.UnixMicro(), row.finished, started.Add(row.expiresAfter).UnixMicro())
			}
			if reapFirst {
				reap(e, store)
				e.Zero(e.Number(`SELECT COUNT(*) FROM dblock_runs WHERE expires < ?`, time.Now().UnixMicro()), "the next pass has nothing to read")
			}
			for _, row := range rows {
				e.Equal(row.meantToBeRerun, runsAgain(e, store, row.job), row.job)
			}
		}
	})
}
