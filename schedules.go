package dblock

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Job is one that has been given to [Store.Schedule], or to the command line's --once.
type Job struct {
	Name string
	// Spec is the newest that is in use. It is empty if no scheduler has recorded one.
	Spec string
	// Seen is when a scheduler last said that it has the spec, which a live one does every ten minutes.
	Seen time.Time
	// Next is the next tick, even if that will be skipped. It is zero if Spec is empty.
	Next time.Time
	// Paused is set between [Store.PauseJob] and [Store.ResumeJob].
	Paused bool
	// Last is the run that started last, or nil.
	Last *Run
}

// Jobs returns every scheduled job, by name.
func (s *Store) Jobs(ctx context.Context) ([]Job, error) {
	if err := s.open(""); err != nil {
		return nil, err
	}
	reports, err := s.schedules.Reports(ctx, "", "\xff", 1) // no UTF-8 has that byte
	if err != nil {
		return nil, err
	}
	list := make([]Job, len(reports))
	for i, r := range reports {
		list[i] = Job{Name: r.Name, Spec: r.Spec.Text, Seen: r.Spec.Seen.UTC(), Next: r.Next().UTC(), Paused: r.Paused()}
		if runs := runsOf(r.Runs); len(runs) > 0 {
			list[i].Last = &runs[0]
		}
	}
	return list, nil
}

// PauseJob keeps every scheduler from starting the job until [Store.ResumeJob]. Ticks
// that fall due meanwhile are skipped, even under [CatchUp]. An attempt that is under way
// goes on, and a run that is unfinished waits. [Store.Once] takes no notice.
//
// It gives [ErrNotFound] if no such job has been scheduled. A job that is already paused stays so.
func (s *Store) PauseJob(ctx context.Context, job string) error { return s.setPaused(ctx, job, true) }

// ResumeJob ends a pause, if there is one. Its errors are those of [Store.PauseJob].
func (s *Store) ResumeJob(ctx context.Context, job string) error { return s.setPaused(ctx, job, false) }

func (s *Store) setPaused(ctx context.Context, job string, paused bool) error {
	if err := s.open("job's name", job); err != nil {
		return err
	}
	return s.schedules.SetPaused(ctx, job, s.owner, paused)
}

func (s *Store) newScheduleStore() *jobs.ScheduleStore {
	return &jobs.ScheduleStore{
		RunStore: jobs.RunStore{Runs: s.tables.Runs, KeepFor: defaultKeepFor, Holder: func(ctx context.Context, job string) (int64, error) {
			holders, err := s.Holders(ctx, job)
			if len(holders) == 0 {
				return 0, err
			}
			return holders[0].Fence, err
		}},
		Schedules: s.tables.Schedules, Wakeups: &s.wakeups,
		Clock: &batch.Reader[struct{}, sqldb.Time]{Read: func(ctx context.Context, _ []struct{}) (map[struct{}]sqldb.Time, error) {
			now, err := s.db.Now(ctx)
			return map[struct{}]sqldb.Time{{}: now}, err
		}},
	}
}
