package storage

import (
	"context"
	"math"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// RunState is how a run stands. Its values are stored.
type RunState int64

// The states of a run. Those from Succeeded on are final.
const (
	// Absent is the state of a run that has no row. It is never stored.
	Absent      RunState = 0
	Running     RunState = 1
	Interrupted RunState = 2
	Retrying    RunState = 3
	Succeeded   RunState = 4
	Failed      RunState = 5
)

// Final reports whether the run will never start again.
func (s RunState) Final() bool { return s >= Succeeded }

// A RunKey names a run. The job's name is that of its lock.
type RunKey struct {
	Job Name
	Run string
}

// A Run is a run's row.
type Run struct {
	RunKey
	State RunState
	// Fence is that of the lock under which the last attempt started. Every
	// attempt takes the lock anew, so Fence and State identify a row's version.
	Fence int64
	// Attempts counts the starts, other than those that resumed an interrupted attempt.
	// Failures counts the attempts that returned an error, and Crashes those whose runner died or lost the lock.
	Attempts, Failures, Crashes int
	AtMostOnce                  bool
	// Scheduled is the tick, or 0 if the run is not a tick's.
	Scheduled sqldb.Time
	// Owner made the last attempt, and Failure is the start of the last error's text.
	Owner, Failure string
	// Request is the hash of an idempotent request. Result is what a successful attempt stored.
	Request, Result []byte

	// The database sets the rest. Started and Finished are those of the last attempt, and Now is when the row was read.
	Started, Finished, Now sqldb.Time
	// Expired is set if the time for which the run was to be remembered has passed.
	Expired bool
}

// Exists reports whether the run has a row.
func (r Run) Exists() bool { return r.State != Absent }

// Named reports whether the user has named the run, which is then neither a tick nor an idempotency key.
func (r Run) Named() bool { return r.Job.Space == Locks && r.Scheduled == 0 }

// KeepForever is the time for which a run is remembered if it is never to expire. It is about 290 years.
const KeepForever time.Duration = math.MaxInt64

// A Transition replaces a run's row with To, or deletes it, if the row still has the state and the fence of From.
type Transition struct {
	From, To Run
	Delete   bool
}

// After returns the run as the transition leaves it.
func (t Transition) After() Run {
	if t.Delete {
		return Run{RunKey: t.From.RunKey}
	}
	return t.To
}

// Runs are the operations on jobs.
type Runs interface {
	// Run reads a run's row, whose state is Absent if there is none.
	Run(ctx context.Context, key RunKey) (Run, error)
	// Advance applies a transition, and reports whether it wrote. The row is remembered for keepFor from now.
	Advance(ctx context.Context, t Transition, keepFor time.Duration) (bool, error)
	// AdvanceIn is Advance in a caller's transaction.
	AdvanceIn(ctx context.Context, tx sqldb.Execer, t Transition, keepFor time.Duration) (bool, error)
	// Latest returns the runs that last started no later than by, newest first.
	Latest(ctx context.Context, job string, by sqldb.Time, limit int) ([]Run, error)
	// Unfinished returns the scheduled runs that are not final, oldest first.
	Unfinished(ctx context.Context, job string) ([]Run, error)
	// CatchUpFloor returns the oldest tick that may still start for the first time.
	// For a job that is new, it records the present time as the floor.
	CatchUpFloor(ctx context.Context, job string) (sqldb.Time, error)
	// Jobs returns the jobs that have a floor, by name, from first up to but not including end.
	Jobs(ctx context.Context, first, end string) ([]Job, error)
}

// A Job is one that has been scheduled.
type Job struct {
	Name string
	// Floor is the job's catch-up floor: see [Runs.CatchUpFloor].
	Floor sqldb.Time
}
