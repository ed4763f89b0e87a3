package jobs

import (
	"context"
	"fmt"
	"slices"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A ScheduleStore reads and writes the specs, pauses and catch-up floors of scheduled
// jobs, with retries and time limits. A store has one, for its schedulers and for operators.
type ScheduleStore struct {
	table storage.Schedules
	runs  RunStore
	// clock reads the database's time. Schedulers that wake together share one read.
	clock batch.Reader[struct{}, sqldb.Time]
	// wakeups wakes the store's schedulers.
	wakeups *async.Broadcaster
	nudges  nudgePoller
}

// NewScheduleStore returns the ScheduleStore for a store's tables in db.
func NewScheduleStore(db *sqldb.DB, table storage.Schedules, runs RunStore, wakeups *async.Broadcaster) *ScheduleStore {
	s := &ScheduleStore{table: table, runs: runs, wakeups: wakeups}
	s.clock.Read = func(ctx context.Context, _ []struct{}) (map[struct{}]sqldb.Time, error) {
		now, err := db.Now(ctx)
		return map[struct{}]sqldb.Time{{}: now}, err
	}
	return s
}

// fetchSchedules is sqldb.RetryWithTimeout, with an error that says what was being done.
func fetchSchedules[T any](ctx context.Context, op func(context.Context) (T, error)) (T, error) {
	value, err := sqldb.RetryWithTimeout(ctx, op)
	return value, errs.Wrap(err, "using the table of schedules")
}

// writeSchedules is fetchSchedules for an operation that returns no value.
func writeSchedules(ctx context.Context, op func(context.Context) error) error {
	_, err := fetchSchedules(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, op(ctx) })
	return err
}

func (s *ScheduleStore) now(ctx context.Context) (sqldb.Time, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (sqldb.Time, error) { return s.clock.Get(ctx, struct{}{}) })
}

func (s *ScheduleStore) catchUpFloor(ctx context.Context, job string) (sqldb.Time, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (sqldb.Time, error) { return s.runs.Table.CatchUpFloor(ctx, job) })
}

func (s *ScheduleStore) jobs(ctx context.Context, first, end string) ([]storage.Job, error) {
	return fetchSchedules(ctx, func(ctx context.Context) ([]storage.Job, error) { return s.runs.Table.Jobs(ctx, first, end) })
}

func (s *ScheduleStore) specs(ctx context.Context, job string) ([]storage.Spec, error) {
	return fetchSchedules(ctx, func(ctx context.Context) ([]storage.Spec, error) { return s.table.Specs(ctx, job) })
}

func (s *ScheduleStore) saveSpec(ctx context.Context, spec storage.Spec) error {
	return writeSchedules(ctx, func(ctx context.Context) error { return s.table.SaveSpec(ctx, spec) })
}

func (s *ScheduleStore) pauses(ctx context.Context, job string, after sqldb.Time) ([]storage.Pause, error) {
	return fetchSchedules(ctx, func(ctx context.Context) ([]storage.Pause, error) { return s.table.Pauses(ctx, job, after) })
}

func (s *ScheduleStore) savePause(ctx context.Context, pause storage.Pause) error {
	return writeSchedules(ctx, func(ctx context.Context) error { return s.table.SavePause(ctx, pause) })
}

// isPaused reports whether any of a job's pauses has yet to end.
func isPaused(pauses []storage.Pause) bool {
	return slices.ContainsFunc(pauses, func(pause storage.Pause) bool { return pause.Ended == storage.Forever })
}

// Pause begins a pause, unless the job is already paused.
func (s *ScheduleStore) Pause(ctx context.Context, job, owner string) error {
	now, recent, err := s.recentPauses(ctx, job)
	if err != nil || isPaused(recent) {
		return err
	}

	// A pause's start is part of its key, so it must differ from that of a pause that has only just ended.
	began := now
	for _, pause := range recent {
		began = max(began, pause.Began+1)
	}
	return s.savePause(ctx, storage.Pause{Job: job, Owner: owner, Began: began, Ended: storage.Forever})
}

// Resume ends the job's pause, if it has one, and wakes its schedulers.
func (s *ScheduleStore) Resume(ctx context.Context, job string) error {
	now, recent, err := s.recentPauses(ctx, job)
	if err != nil {
		return err
	}

	// Operators who pause a job at the same moment can each add a pause.
	for _, pause := range recent {
		if pause.Ended != storage.Forever {
			continue
		}
		pause.Ended = max(now, pause.Began)
		if err := s.savePause(ctx, pause); err != nil {
			return err
		}
	}
	s.Nudge(ctx, job)
	return nil
}

// recentPauses returns the time, and the job's pauses that had not ended before then. It refuses a job that is not known.
func (s *ScheduleStore) recentPauses(ctx context.Context, job string) (sqldb.Time, []storage.Pause, error) {
	if err := s.checkScheduled(ctx, job); err != nil {
		return 0, nil, err
	}
	now, err := s.now(ctx)
	if err != nil {
		return 0, nil, err
	}
	pauses, err := s.pauses(ctx, job, now-1)
	return now, pauses, err
}

// checkScheduled gives ErrNotFound for a name that no scheduler has used.
func (s *ScheduleStore) checkScheduled(ctx context.Context, job string) error {
	found, err := s.jobs(ctx, job, job+"\x00")
	if err != nil || len(found) > 0 {
		return err
	}

	// In data of format 1, a job that only the command line has started has nothing but its runs.
	runs, err := s.runs.Recent(ctx, job, 1)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(runs, isNamedForTick) {
		return fmt.Errorf("%w: no job named %q has been scheduled", errs.ErrNotFound, job)
	}
	_, err = s.catchUpFloor(ctx, job) // this adds the job's row
	return err
}

func isNamedForTick(run storage.Run) bool {
	_, ok := tickOf(run.Run)
	return ok
}
