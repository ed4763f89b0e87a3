package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// UnnamedZone is the zone in the spec of a host that cannot name its own.
const UnnamedZone = "Local"

// A ZoneError says that other hosts run the same line for a job in another time zone, so that each zone would make its own runs.
type ZoneError struct {
	// Zone is the other hosts', or UnnamedZone.
	Zone string
}

func (e ZoneError) Error() string { return fmt.Sprintf("the job is scheduled in the zone %s", e.Zone) }

// ClaimZone is for a process whose spec is in its host's zone, and that has been started for the tick at. It makes that zone
// the job's, or gives a ZoneError if another has the job. A zone loses the job when its hosts miss a tick, as they do once
// all have moved. exclusively must call its argument under a lock, so that two new hosts cannot each claim the job.
func (sch *Scheduler) ClaimZone(ctx context.Context, at time.Time, late time.Duration, exclusively func(claim func() error) error) error {
	if claimed, err := sch.checkZone(ctx, at); claimed || err != nil {
		return err
	}
	return exclusively(func() error {
		if claimed, err := sch.checkZone(ctx, at); claimed || err != nil {
			return err
		}
		_, err := sch.signOn(ctx, late)
		return err
	})
}

// checkZone reports whether the scheduler's zone already has the job. It gives a ZoneError if another has.
func (sch *Scheduler) checkZone(ctx context.Context, at time.Time) (claimed bool, err error) {
	known, err := sch.ScheduleStore.specs(ctx, sch.job())
	if err != nil {
		return false, err
	}
	now, err := sch.ScheduleStore.now(ctx)
	if err != nil {
		return false, err
	}
	slices.SortFunc(known, func(a, b storage.Spec) int { return cmp.Compare(b.Seen, a.Seen) })
	_, ownFields := cronspec.SplitZone(sch.Text)
	for i, spec := range known {
		zone, fields := cronspec.SplitZone(spec.Text)
		if fields != ownFields {
			continue
		}
		switch {
		case zone == UnnamedZone && i == 0:
			if err := sch.checkLastRun(ctx, at, known[1:]); err != nil {
				return false, err
			}
		case zone != UnnamedZone && spec.Text != sch.Text && sch.isRival(spec, at, now):
			return false, ZoneError{cmp.Or(zone, "UTC")}
		}
		if spec.Text == sch.Text {
			return i == 0, nil // the specs that are left were in use before this one
		}
	}
	return false, nil
}

// isRival reports whether a spec is still in use, and has other ticks than the scheduler's.
func (sch *Scheduler) isRival(spec storage.Spec, at time.Time, now sqldb.Time) bool {
	theirs, err := cronspec.ParseStored(spec.Text)
	if err != nil {
		return false // its zone is unknown here, so its ticks are too
	}
	// A host may be seen a little before its tick, and a little after.
	awaited := theirs.Next(spec.Seen.UTC().Add(cronspec.Reach))
	if now.UTC().After(awaited.Add(max(spec.Slack, 2*noteEvery))) {
		return false
	}
	return !sameTicks(sch.Ticks, theirs, at)
}

// sameTicks compares two specs for about a week from a tick. Zones that agree now may differ in summer, and are refused only then.
func sameTicks(a, b cronspec.Spec, from time.Time) bool {
	const (
		span      = 7 * 24 * time.Hour
		mostTicks = 2000
	)
	tick := from.Add(-time.Second)
	for range mostTicks {
		next := a.Next(tick)
		if next.After(from.Add(span)) || next.IsZero() {
			break
		}
		if !next.Equal(b.Next(tick)) {
			return false
		}
		tick = next
	}
	return true
}

// checkLastRun is for a job whose newest spec has no name for its zone, so that only its runs show its ticks. It gives a ZoneError
// if the last run was for a tick that the scheduler does not have, and stands in for the tick at. older are the job's other specs.
func (sch *Scheduler) checkLastRun(ctx context.Context, at time.Time, older []storage.Spec) error {
	runs, err := sch.Latest(ctx, sch.job(), math.MaxInt64, 1)
	if err != nil || len(runs) == 0 || runs[0].Scheduled == 0 {
		return err
	}
	last := runs[0]
	for _, spec := range older {
		if last.Scheduled.Sub(spec.Seen) <= cronspec.Reach {
			return nil // the run may have been that spec's
		}
	}
	tick := last.Scheduled.UTC()
	if ours, _ := sch.Ticks.Due(tick, 0); ours.Equal(tick) || at.After(sch.Ticks.Next(tick)) {
		return nil
	}
	return ZoneError{UnnamedZone}
}
