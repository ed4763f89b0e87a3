package storage

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Spec is a schedule that a job has had.
type Spec struct {
	Job, Text string
	// Since is the oldest of its ticks that may be caught up, and Seen when a scheduler last said that it has it.
	Since, Seen sqldb.Time
	// From Quiet until the spec came Back, the job had no scheduler. Both are 0 if it has never come back.
	Quiet, Back sqldb.Time
	// Slack is how long after a tick its run may start and still be on time.
	Slack time.Duration
}

// Forever is the end of a pause that has not ended.
const Forever sqldb.Time = 1 << 62

// A Pause is a time in which a job's ticks are skipped.
type Pause struct {
	Job, Owner   string
	Began, Ended sqldb.Time
}

// Schedules are the operations on what is known of scheduled jobs. Every write is safe to repeat.
type Schedules interface {
	Specs(ctx context.Context, job string) ([]Spec, error)
	// NoteSpec adds a spec, or raises its times.
	NoteSpec(ctx context.Context, spec Spec) error
	// Pauses returns those that end after a time, oldest first.
	Pauses(ctx context.Context, job string, after sqldb.Time) ([]Pause, error)
	// NotePause adds a pause, or brings its end forward.
	NotePause(ctx context.Context, pause Pause) error
	// Nudge changes what Nudges returns, if the job has a spec.
	Nudge(ctx context.Context, job string) error
	Nudges(ctx context.Context) (int64, error)
}
