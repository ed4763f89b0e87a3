package harness

import (
	"database/sql"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
)

// SlowFullPolls adds a delay to each poll that reads a queue from its beginning, as an old snapshot does. From the second
// such poll on, the tap's store starts its scans from floors. The result counts the polls that have ended.
func SlowFullPolls(tap *faults.Tap, delay time.Duration) *atomic.Int64 {
	var polls atomic.Int64
	tap.Intercept(func(statement faults.Statement) error {
		if strings.Contains(statement.SQL, "SELECT DISTINCT queue, holder") {
			time.Sleep(delay)
			defer polls.Add(1)
		}
		return statement.Run()
	})
	return &polls
}

// KeepSnapshot opens a transaction that keeps its snapshot until the test ends.
func (e *Env) KeepSnapshot() {
	e.T.Helper()
	snapshot, err := e.DB.BeginTx(e.Ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	e.NoError(err)
	e.T.Cleanup(func() { _ = snapshot.Rollback() })
	_, err = snapshot.ExecContext(e.Ctx, `SELECT 1`)
	e.NoError(err)
}

// RequireFlatUnderSnapshot requires that Postgres reads little more for a round of work after many rounds under an old snapshot
// than it did for the first. start is to start a worker on the store. Its result adds count pieces of work, and waits until they are done.
func (e *Env) RequireFlatUnderSnapshot(start func(*dblock.Store) (pass func(count int))) {
	const (
		round  = 500
		rounds = 24
	)
	meter := e.Database.Meter(e.T)
	pool, tap := e.TappedPool()
	pool.SetMaxOpenConns(1) // the meter sees at once only what its own connection has read
	meter.DB = pool
	fullPolls := SlowFullPolls(tap, 100*time.Millisecond)
	pass := start(e.StoreOn(pool))

	// A full poll does step over every finished row. It comes at times of its own, so a round that has one is not counted.
	costOfRound := func() (cost int64) {
		e.Until("a round has no full poll", func() bool {
			before := fullPolls.Load()
			cost = meter.Cost(func() { pass(round) })
			return fullPolls.Load() == before
		})
		return cost
	}

	e.Until("floors are in use", func() bool { return fullPolls.Load() >= 2 })
	e.KeepSnapshot()
	early := costOfRound()
	for range rounds {
		pass(round)
	}
	time.Sleep(time.Second) // the rows of the last moment are read again, for the sake of late commits
	late := costOfRound()

	// Without floors, each of a round's exchanges and polls would read all that has been finished.
	e.T.Log("rows read early and late:", early, late)
	e.Less(late, 2*early+2*round*rounds)
}
