package jobs

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// noteEvery is how often a scheduler says that it still has its spec.
const noteEvery = 10 * time.Minute

// arrive returns the spec of a scheduler that starts now, given those that its job has had.
//
// A new spec owes no tick from before it came. One that is known owes none from a time when only another was in use.
// Two that were live together, as in a rolling deploy, so each go on from where they were.
func arrive(known []storage.Spec, text string, now sqldb.Time) storage.Spec {
	i := slices.IndexFunc(known, func(s storage.Spec) bool { return s.Text == text })
	switch {
	case len(known) == 0:
		return storage.Spec{Text: text}
	case i < 0:
		return storage.Spec{Text: text, Since: now}
	}
	spec, quiet := known[i], sqldb.Time(0)
	for _, other := range known {
		seen := other.Seen
		if justBack(other, now) {
			seen = other.Quiet
		}
		if quiet = max(quiet, other.Seen); seen > spec.Seen {
			spec.Since = max(spec.Since, seen)
		}
	}
	if !justBack(spec, now) {
		spec.Quiet, spec.Back = quiet, now
	}
	return spec
}

// justBack reports whether a spec has been back for less time than its job was without
// any. It was then only the first to return from an outage, whose ticks the others still owe.
func justBack(s storage.Spec, now sqldb.Time) bool { return now-s.Back < s.Back-s.Quiet }

// currentSpec returns the newest of the specs that were in use at the last news, or the zero Spec.
func currentSpec(known []storage.Spec) storage.Spec {
	if len(known) == 0 {
		return storage.Spec{}
	}
	last := slices.MaxFunc(known, func(a, b storage.Spec) int { return cmp.Compare(a.Seen, b.Seen) })
	live := slices.DeleteFunc(slices.Clone(known), func(s storage.Spec) bool { return last.Seen.Sub(s.Seen) > 2*noteEvery })
	return slices.MaxFunc(live, func(a, b storage.Spec) int { return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Seen, b.Seen)) })
}

// signOn puts the spec on the board, and returns the time.
func (sch *Scheduler) signOn(ctx context.Context, slack time.Duration) (sqldb.Time, error) {
	now, err := sch.ScheduleStore.now(ctx)
	if err != nil {
		return 0, err
	}
	known, err := sch.ScheduleStore.specs(ctx, sch.job())
	if err != nil {
		return 0, err
	}
	sch.spec = arrive(known, sch.Text, now)
	sch.spec.Job, sch.spec.Slack = sch.job(), slack
	sch.shared = slices.ContainsFunc(known, func(s storage.Spec) bool { return s.Text != sch.Text })
	if len(known) == 0 {
		// Data of format 1 has no spec, so only the last tick can show that this is another.
		last, err := sch.Latest(ctx, sch.job(), math.MaxInt64, 1)
		if err != nil {
			return 0, err
		}
		if len(last) > 0 && last[0].Scheduled != 0 && !sch.Ticks.Next((last[0].Scheduled - 1).UTC()).Equal(last[0].Scheduled.UTC()) {
			sch.spec.Since = now
		}
	}
	return now, sch.note(ctx, now)
}

func (sch *Scheduler) note(ctx context.Context, now sqldb.Time) error {
	spec := sch.spec
	spec.Seen = now
	err := sch.ScheduleStore.write(ctx, func(ctx context.Context) error { return sch.ScheduleStore.Schedules.NoteSpec(ctx, spec) })
	if err == nil {
		sch.spec = spec
	}
	return err
}

// signOff tells a spec that comes back until when this one was in use. If it fails, that is known only to within noteEvery.
func (sch *Scheduler) signOff(ctx context.Context) {
	if !sch.shared {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if now, err := sch.ScheduleStore.now(ctx); err == nil {
		_ = sch.note(ctx, now)
	}
}
