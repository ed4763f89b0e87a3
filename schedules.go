package dblock

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/dblock/dblock/internal/paging"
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

// Jobs returns every scheduled job, by name. With a [Cursor], a page has up to 100.
func (s *Store) Jobs(ctx context.Context, opts ...ListOption) ([]Job, error) {
	page, err := paging.Open[string]("jobs", namesPerPage, opts)
	if err := cmp.Or(err, s.checkOpen()); err != nil {
		return nil, err
	}
	most := math.MaxInt
	if page.Wanted() {
		most = namesPerPage
	}
	reports, err := s.schedules.FirstReports(ctx, page.Start()+afterExactly, afterAllText, 1, most)
	if err != nil {
		return nil, err
	}
	page.Close(len(reports), most, func(i int) string { return reports[i].Name })

	list := make([]Job, len(reports))
	for i, report := range reports {
		list[i] = Job{
			Name:   report.Name,
			Spec:   report.Spec.Text,
			Seen:   report.Spec.Seen.UTC(),
			Next:   report.Next().UTC(),
			Paused: report.Paused(),
		}
		runs := runsOf(report.Runs)
		if len(runs) > 0 {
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
func (s *Store) PauseJob(ctx context.Context, job string) error {
	if err := s.checkCall("job's name", job); err != nil {
		return err
	}
	return s.schedules.Pause(ctx, job, s.owner)
}

// ResumeJob ends a pause, if there is one. Its errors are those of [Store.PauseJob].
func (s *Store) ResumeJob(ctx context.Context, job string) error {
	if err := s.checkCall("job's name", job); err != nil {
		return err
	}
	return s.schedules.Resume(ctx, job)
}
