package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A RunStore reads and writes the rows of runs, with retries and time limits.
type RunStore struct {
	Table storage.Runs
	// KeepFor is how long the rows that it writes are remembered.
	KeepFor time.Duration
	// HolderFence returns the fence of the holder of a job's lock, or 0. Only Recent, Forget and Retry need it.
	HolderFence func(ctx context.Context, job string) (int64, error)
}

// Read returns a run's row, which may be absent.
func (s RunStore) Read(ctx context.Context, key storage.RunKey) (storage.Run, error) {
	row, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (storage.Run, error) { return s.Table.Run(sqldb.Brief(ctx), key) })
	return row, errs.Wrap(err, "reading the run")
}

// latest returns up to limit of the runs that last started no later than by, newest first.
func (s RunStore) latest(ctx context.Context, job string, by sqldb.Time, limit int) ([]storage.Run, error) {
	rows, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]storage.Run, error) { return s.Table.Latest(ctx, job, by, limit) })
	if err != nil {
		return nil, errs.Wrap(err, "listing runs")
	}
	return rows, nil
}

// last returns the run that started last. Its row is absent if the job has no runs.
func (s RunStore) last(ctx context.Context, job string) (storage.Run, error) {
	rows, err := s.latest(ctx, job, math.MaxInt64, 1)
	if len(rows) == 0 {
		return storage.Run{}, err
	}
	return rows[0], nil
}

// unfinished returns the runs of ticks that are not final, oldest first.
func (s RunStore) unfinished(ctx context.Context, job string) ([]storage.Run, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]storage.Run, error) { return s.Table.Unfinished(ctx, job) })
}

// advance applies a transition, and reports whether it wrote. It also reports
// false if an earlier copy of the write was applied, and that copy's reply was lost.
func (s RunStore) advance(ctx context.Context, transition storage.Transition) (bool, error) {
	if !transition.From.Exists() {
		ctx = sqldb.Brief(ctx) // no caller's transaction can have locked a row that is not there
	}
	wrote, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (bool, error) { return s.Table.Advance(ctx, transition, s.KeepFor) })
	return wrote, errs.Wrap(err, "recording the run")
}

// Recent returns up to limit of a job's runs as an operator should see them, newest first.
// It leaves out forgotten runs, and shows a run whose runner has gone as interrupted.
func (s RunStore) Recent(ctx context.Context, job string, limit int) ([]storage.Run, error) {
	rows, err := s.latest(ctx, job, math.MaxInt64, limit)
	if err != nil {
		return nil, err
	}
	return s.AsSeen(ctx, rows)
}

// A RunPlace is where a run is in the list of its job's runs.
type RunPlace struct {
	Started sqldb.Time
	Run     string
}

// PlaceOf returns a run's place.
func PlaceOf(row storage.Run) RunPlace { return RunPlace{Started: row.Started, Run: row.Run} }

// Compare is negative if p comes before other, which it does if it is newer.
func (p RunPlace) Compare(other RunPlace) int {
	return cmp.Or(cmp.Compare(other.Started, p.Started), cmp.Compare(other.Run, p.Run))
}

// Page returns up to limit of a job's rows that come after a place, or from the start if that is nil.
func (s RunStore) Page(ctx context.Context, job string, after *RunPlace, limit int) ([]storage.Run, error) {
	by := sqldb.Time(math.MaxInt64)
	if after != nil {
		by = after.Started
	}
	// The index has no order among runs that started at the same time, so the read must reach past all that tie with the page's last.
	for toRead := min(limit, math.MaxInt/4) + 2; ; toRead *= 2 {
		rows, err := s.latest(ctx, job, by, toRead)
		if err != nil {
			return nil, err
		}
		readAll := len(rows) < toRead
		var oldest sqldb.Time
		if !readAll {
			oldest = rows[len(rows)-1].Started
		}
		rows = slices.DeleteFunc(rows, func(row storage.Run) bool {
			wasShown := after != nil && PlaceOf(row).Compare(*after) <= 0
			return wasShown || (!readAll && row.Started == oldest)
		})
		if readAll || len(rows) >= limit {
			slices.SortFunc(rows, func(a, b storage.Run) int { return PlaceOf(a).Compare(PlaceOf(b)) })
			return rows[:min(len(rows), limit)], nil
		}
	}
}

// AsSeen returns rows as [RunStore.Recent] shows them.
func (s RunStore) AsSeen(ctx context.Context, rows []storage.Run) (_ []storage.Run, err error) {
	rows = slices.Clone(rows)
	for i, row := range rows {
		if row.State != storage.Running {
			continue
		}
		rows[i], err = s.checkRunner(ctx, row)
		if err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(rows, Forgotten), nil
}

// checkRunner returns a running row as it is if its runner still has the lock, and otherwise what has become of the run.
func (s RunStore) checkRunner(ctx context.Context, running storage.Run) (storage.Run, error) {
	underWay, err := s.isUnderWay(ctx, running)
	if underWay || err != nil {
		return running, err
	}

	// A runner records the end before it releases the lock, and it may have done both since the row was read.
	row, err := s.Read(ctx, running.RunKey)
	if row.State == storage.Running && row.Fence == running.Fence {
		row.State = storage.Interrupted
		row.Failure = "its runner died or lost the lock"
	}
	return row, err
}

// isUnderWay reports whether a row is running, under a lock that is still held.
func (s RunStore) isUnderWay(ctx context.Context, row storage.Run) (bool, error) {
	if row.State != storage.Running {
		return false, nil
	}
	fence, err := s.HolderFence(ctx, row.Job.Text)
	return fence == row.Fence, err
}

// Forget deletes the row of a run that is not under way.
func (s RunStore) Forget(ctx context.Context, key storage.RunKey) error {
	existed := false
	for {
		row, err := s.Read(ctx, key)
		switch {
		case err != nil:
			return err
		case !row.Exists() && existed:
			return nil // somebody else has deleted it meanwhile
		case !row.Exists():
			return noSuchRun(key)
		}
		existed = true

		done, err := s.amend(ctx, storage.Transition{From: row, Delete: true})
		if done || err != nil {
			return err
		}
	}
}

// Retry makes a run due again, if it has not succeeded and is not under way.
func (s RunStore) Retry(ctx context.Context, key storage.RunKey) error {
	for {
		row, err := s.Read(ctx, key)
		switch {
		case err != nil:
			return err
		case Forgotten(row):
			return noSuchRun(key)
		case row.State == storage.Succeeded:
			return fmt.Errorf("%w: run %q of %q has succeeded", errs.ErrConflict, key.Run, key.Job.Text)
		}

		done, err := s.amend(ctx, Revive(row))
		if done || err != nil {
			return err
		}
	}
}

func noSuchRun(key storage.RunKey) error {
	return fmt.Errorf("%w: run %q of %q", errs.ErrNotFound, key.Run, key.Job.Text)
}

// amend makes an operator's change to a run, without the job's lock, unless the run is under way.
// It reports false, with no error, if the row has changed since it was read. The caller then reads it again.
func (s RunStore) amend(ctx context.Context, change storage.Transition) (done bool, err error) {
	row := change.From
	underWay, err := s.isUnderWay(ctx, row)
	if err != nil {
		return false, err
	}
	if underWay {
		return false, fmt.Errorf("%w: run %q of %q is under way", errs.ErrHeld, row.Run, row.Job.Text)
	}

	advance := func(ctx context.Context) (bool, error) { return s.Table.Advance(ctx, change, s.KeepFor) }
	var wrote, replyLost bool
	err = sqldb.Retry(ctx, func() (err error) {
		wrote, err = sqldb.CallWithTimeout(ctx, sqldb.Timeout, advance)
		replyLost = replyLost || sqldb.KindOf(err).InDoubt()
		return err
	})
	switch {
	case err != nil:
		return false, errs.Wrap(err, "changing the run")
	case wrote:
		return true, nil
	case replyLost && row.State.Final():
		// Only an operator's change moves a final row, so the lost write was applied. Any row there now is a later run's.
		return true, nil
	case replyLost:
		return false, fmt.Errorf("%w: a change to run %q of %q got no answer", errs.ErrUnknownOutcome, row.Run, row.Job.Text)
	}
	return false, nil
}
