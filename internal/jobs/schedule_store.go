package jobs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// nudgeEvery is how soon a store's schedulers learn that an operator has made work due.
const nudgeEvery = 2 * time.Second

// A ScheduleStore is where schedulers and operators meet: it has the jobs' specs and pauses. A store has one.
type ScheduleStore struct {
	RunStore
	Schedules storage.Schedules
	Wakeups   *async.Broadcaster
	// Clock reads the database's time.
	Clock *batch.Reader[struct{}, sqldb.Time]

	mu        sync.Mutex
	listeners int
	stop      func()
}

func read[T any](ctx context.Context, op func(context.Context) (T, error)) (T, error) {
	value, err := sqldb.Fetch(ctx, op)
	return value, errs.Wrap(err, "using the table of schedules")
}

func (b *ScheduleStore) write(ctx context.Context, op func(context.Context) error) error {
	_, err := read(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, op(ctx) })
	return err
}

func (b *ScheduleStore) now(ctx context.Context) (sqldb.Time, error) {
	return sqldb.Fetch(ctx, func(ctx context.Context) (sqldb.Time, error) { return b.Clock.Get(ctx, struct{}{}) })
}

func (b *ScheduleStore) floor(ctx context.Context, job string) (sqldb.Time, error) {
	return sqldb.Fetch(ctx, func(ctx context.Context) (sqldb.Time, error) { return b.Runs.CatchUpFloor(ctx, job) })
}

func (b *ScheduleStore) specs(ctx context.Context, job string) ([]storage.Spec, error) {
	return read(ctx, func(ctx context.Context) ([]storage.Spec, error) { return b.Schedules.Specs(ctx, job) })
}

func (b *ScheduleStore) pauses(ctx context.Context, job string, after sqldb.Time) ([]storage.Pause, error) {
	return read(ctx, func(ctx context.Context) ([]storage.Pause, error) { return b.Schedules.Pauses(ctx, job, after) })
}

func (b *ScheduleStore) jobs(ctx context.Context, first, end string) ([]storage.Job, error) {
	return read(ctx, func(ctx context.Context) ([]storage.Job, error) { return b.Runs.Jobs(ctx, first, end) })
}

// known refuses a name that no scheduler has used.
func (b *ScheduleStore) known(ctx context.Context, job string) error {
	if jobs, err := b.jobs(ctx, job, job+"\x00"); err != nil || len(jobs) > 0 {
		return err
	}
	// In data of format 1, a job that only the command line has started has nothing but its runs.
	runs, err := b.Recent(ctx, job, 1)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(runs, func(r storage.Run) bool { _, ok := tickOf(r.Run); return ok }) {
		return fmt.Errorf("%w: no job named %q has been scheduled", errs.ErrNotFound, job)
	}
	_, err = b.floor(ctx, job)
	return err
}

// SetPaused begins or ends a pause, unless the job already stands that way.
func (b *ScheduleStore) SetPaused(ctx context.Context, job, owner string, paused bool) error {
	if err := b.known(ctx, job); err != nil {
		return err
	}
	now, err := b.now(ctx)
	if err != nil {
		return err
	}
	// Those that have only just ended are read too, since a new one must not have the same start.
	recent, err := b.pauses(ctx, job, now-1)
	if err != nil {
		return err
	}
	began := now
	for _, p := range recent {
		switch began = max(began, p.Began+1); {
		case p.Ended == storage.Forever && paused:
			return nil
		case p.Ended == storage.Forever:
			p.Ended = max(now, p.Began)
			if err := b.write(ctx, func(ctx context.Context) error { return b.Schedules.NotePause(ctx, p) }); err != nil {
				return err
			}
		}
	}
	if !paused {
		b.Nudge(ctx, job)
		return nil
	}
	return b.write(ctx, func(ctx context.Context) error {
		return b.Schedules.NotePause(ctx, storage.Pause{Job: job, Owner: owner, Began: began, Ended: storage.Forever})
	})
}

// Nudge has every scheduler look at its job again. If that fails, each still does within a minute.
func (b *ScheduleStore) Nudge(ctx context.Context, job string) {
	_ = b.write(ctx, func(ctx context.Context) error { return b.Schedules.Nudge(ctx, job) })
	b.Wakeups.Broadcast()
}

// listen has the bell rung at each nudge, until leave is called. One goroutine does it for all of the schedulers.
func (b *ScheduleStore) listen() (leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.listeners++; b.listeners == 1 {
		ctx, cancel := context.WithCancel(context.Background())
		var wg sync.WaitGroup
		wg.Go(func() { b.poll(ctx) })
		b.stop = func() {
			cancel()
			wg.Wait()
		}
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.listeners--; b.listeners == 0 {
			b.stop()
		}
	}
}

func (b *ScheduleStore) poll(ctx context.Context) {
	var heard int64
	for async.Sleep(ctx, nudgeEvery) {
		n, err := read(ctx, b.Schedules.Nudges)
		if err == nil && n != heard {
			heard = n
			b.Wakeups.Broadcast()
		}
	}
}
