package jobs

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A RunStore reads and writes the record of runs, with retries.
type RunStore struct {
	Runs storage.Runs
	// Holder returns the fence that holds a job's lock, or 0.
	Holder func(ctx context.Context, job string) (int64, error)
	// KeepFor is how long the rows that it writes are remembered.
	KeepFor time.Duration
}

// Read returns a run's row, which may be absent.
func (b RunStore) Read(ctx context.Context, key storage.RunKey) (storage.Run, error) {
	row, err := sqldb.Fetch(ctx, func(ctx context.Context) (storage.Run, error) { return b.Runs.Run(sqldb.Brief(ctx), key) })
	return row, errs.Wrap(err, "reading the run")
}

// Latest returns up to limit of the runs that last started no later than by, newest first.
func (b RunStore) Latest(ctx context.Context, job string, by sqldb.Time, limit int) ([]storage.Run, error) {
	rows, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]storage.Run, error) { return b.Runs.Latest(ctx, job, by, limit) })
	if err != nil {
		return nil, errs.Wrap(err, "listing runs")
	}
	return rows, nil
}

func (b RunStore) advance(ctx context.Context, t storage.Transition) (bool, error) {
	if !t.From.Exists() {
		ctx = sqldb.Brief(ctx) // no caller's transaction can have locked a row that is not there
	}
	wrote, err := sqldb.Fetch(ctx, func(ctx context.Context) (bool, error) { return b.Runs.Advance(ctx, t, b.KeepFor) })
	return wrote, errs.Wrap(err, "recording the run")
}

// Recent is Latest as an operator should see it: with no forgotten runs, and with one whose runner has gone as interrupted.
func (b RunStore) Recent(ctx context.Context, job string, limit int) ([]storage.Run, error) {
	rows, err := b.Latest(ctx, job, math.MaxInt64, limit)
	for i := 0; i < len(rows) && err == nil; i++ {
		row := rows[i]
		var live bool
		if live, err = b.live(ctx, row); live || err != nil || row.State != storage.Running {
			continue
		}
		// A runner records the end before it lets go of the lock, so it may have done both since the first read.
		if rows[i], err = b.Read(ctx, row.RunKey); rows[i].State == storage.Running && rows[i].Fence == row.Fence {
			rows[i].State, rows[i].Failure = storage.Interrupted, "its runner died or lost the lock"
		}
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(rows, Forgotten), nil
}

// live reports whether a row is running, under a lock that is still held.
func (b RunStore) live(ctx context.Context, row storage.Run) (bool, error) {
	if row.State != storage.Running {
		return false, nil
	}
	fence, err := b.Holder(ctx, row.Job.Text)
	return fence == row.Fence, err
}

// Forget deletes a run's row.
func (b RunStore) Forget(ctx context.Context, key storage.RunKey) error {
	return b.amend(ctx, key, func(row storage.Run) (storage.Transition, error) {
		return storage.Transition{From: row, Delete: true}, nil
	})
}

// Retry has a run that did not succeed fall due again.
func (b RunStore) Retry(ctx context.Context, key storage.RunKey) error {
	return b.amend(ctx, key, func(row storage.Run) (storage.Transition, error) {
		switch {
		case Forgotten(row):
			return storage.Transition{}, noSuchRun(key)
		case row.State == storage.Succeeded:
			return storage.Transition{}, fmt.Errorf("%w: run %q of %q has succeeded", errs.ErrConflict, key.Run, key.Job.Text)
		}
		return Revive(row), nil
	})
}

func noSuchRun(key storage.RunKey) error {
	return fmt.Errorf("%w: run %q of %q", errs.ErrNotFound, key.Run, key.Job.Text)
}

// amend makes an operator's change to a run that is not under way.
func (b RunStore) amend(ctx context.Context, key storage.RunKey, change func(storage.Run) (storage.Transition, error)) error {
	for tried := false; ; tried = true {
		row, err := b.Read(ctx, key)
		if err != nil {
			return err
		}
		t, err := change(row)
		switch {
		case !row.Exists() && tried && t.Delete:
			return nil
		case !row.Exists():
			return noSuchRun(key)
		case err != nil:
			return err
		}
		if live, err := b.live(ctx, row); err != nil {
			return err
		} else if live {
			return fmt.Errorf("%w: run %q of %q is under way", errs.ErrHeld, key.Run, key.Job.Text)
		}
		var wrote, unsure bool
		err = sqldb.Retry(ctx, func() (err error) {
			wrote, err = sqldb.Within(ctx, sqldb.Timeout, func(ctx context.Context) (bool, error) { return b.Runs.Advance(ctx, t, b.KeepFor) })
			unsure = unsure || sqldb.KindOf(err).InDoubt()
			return err
		})
		switch {
		case err != nil || wrote:
			return errs.Wrap(err, "changing the run")
		case unsure && row.State.Final():
			return nil // only such a change moves a final row, and any row that is there now is a later run's
		case unsure:
			return fmt.Errorf("%w: a change to run %q of %q got no answer", errs.ErrUnknownOutcome, key.Run, key.Job.Text)
		}
	}
}
