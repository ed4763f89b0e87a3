package optin

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Clock tells the database's time without a statement for each question. It reads the database at most once
// a second, and adds the time that has passed here since then. It is therefore a little late, and never early.
type Clock struct {
	db    *sqldb.DB
	reads batch.Reader[struct{}, reading]
	last  atomic.Pointer[reading]
}

// A reading pairs the database's time with the moment at which this process received it.
type reading struct {
	database sqldb.Time
	local    time.Time
}

// NewClock returns a clock that follows db.
func NewClock(db *sqldb.DB) *Clock {
	c := &Clock{db: db}
	// There is only one thing to read, so the reader serves only to let callers share the statement.
	c.reads.Read = func(ctx context.Context, _ []struct{}) (map[struct{}]reading, error) {
		now, err := sqldb.First(ctx, db, sqldb.Scalar[sqldb.Time], db.SQL(`SELECT {now}`))
		return map[struct{}]reading{{}: {database: now, local: time.Now()}}, err
	}
	return c
}

// Now returns what {time} is in SQL. It does no I/O, so it can be called where no connection is to be had.
type Now func() sqldb.Time

// Start reads the database's time unless it has just been read, and returns a Now that counts on from there.
func (c *Clock) Start(ctx context.Context) (Now, error) {
	last := c.last.Load()
	if last == nil || time.Since(last.local) > time.Second {
		fresh, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (reading, error) {
			return c.reads.Get(ctx, struct{}{})
		})
		if err != nil {
			return nil, err
		}
		last = &fresh
		c.last.Store(last)
	}
	return func() sqldb.Time {
		return last.database.Add(time.Since(last.local) + c.db.ClockOffset())
	}, nil
}
