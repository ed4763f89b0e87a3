package storage

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Spec is a cron spec that a job has had, with the times at which it was in use.
type Spec struct {
	Job, Text string
	// Since is the oldest of the spec's ticks that may be caught up.
	Since sqldb.Time
	// Seen is when a scheduler last recorded that it uses the spec.
	Seen sqldb.Time
	// Back is when the spec last came back into use. From Quiet until then, the job had
	// no scheduler at all. Both are 0 if the spec has never come back.
	Quiet, Back sqldb.Time
	// Slack is how long after a tick its run may start and still be on time.
	Slack time.Duration
}

// Forever is the end of a pause that has not ended.
const Forever sqldb.Time = 1 << 62

// A Pause is a time for which an operator has suspended a job. The job's ticks in that time are skipped.
type Pause struct {
	Job, Owner   string
	Began, Ended sqldb.Time
}

// Schedules are the operations on what is known of scheduled jobs. Every write is safe to repeat.
type Schedules interface {
	// Specs returns every spec that the job has had, in no order.
	Specs(ctx context.Context, job string) ([]Spec, error)
	// SaveSpec adds a spec, or moves its times later.
	SaveSpec(ctx context.Context, spec Spec) error
	// Pauses returns the job's pauses that end after a time, oldest first.
	Pauses(ctx context.Context, job string, after sqldb.Time) ([]Pause, error)
	// SavePause adds a pause, or moves its end earlier.
	SavePause(ctx context.Context, pause Pause) error
	// Nudge tells schedulers that an operator has made work due, by raising a counter. It does nothing if the job has no spec.
	Nudge(ctx context.Context, job string) error
	// Nudges returns the sum of every job's counter.
	Nudges(ctx context.Context) (int64, error)
}
