package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/jobs/cronspec"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// On the command line, a cron spec that names no zone is in its host's zone. Hosts in two zones would then have
// different ticks for one crontab entry, and each zone would make its own runs. So one zone at a time owns such a job.

// UnnamedZone is the zone in the spec of a host that cannot name its own.
const UnnamedZone = "Local"

// A ZoneError says that other hosts schedule the job with the same fields in another time zone.
type ZoneError struct {
	// Zone is that of the other hosts, or UnnamedZone.
	Zone string
}

func (e ZoneError) Error() string { return fmt.Sprintf("the job is scheduled in the zone %s", e.Zone) }

// ClaimZone makes this host's zone the owner of the job, or gives a ZoneError if another zone owns it. A zone loses
// the job when its hosts miss a tick, as they do once all have moved. The arguments at and late are those of Tick.
//
// The function exclusively must call its argument under a lock, so that two new hosts cannot both claim the job.
func (s *Scheduler) ClaimZone(ctx context.Context, at time.Time, late time.Duration, exclusively func(claim func() error) error) error {
	// Usually the zone owns the job already, and no lock is needed.
	owns, err := s.checkZone(ctx, at)
	if owns || err != nil {
		return err
	}

	return exclusively(func() error {
		owns, err := s.checkZone(ctx, at)
		if owns || err != nil {
			return err
		}
		_, err = s.register(ctx, late)
		return err
	})
}

// checkZone reports whether the scheduler's zone already owns the job. It gives a ZoneError if another zone does.
func (s *Scheduler) checkZone(ctx context.Context, at time.Time) (owns bool, err error) {
	known, err := s.Schedules.specs(ctx, s.job())
	if err != nil {
		return false, err
	}
	now, err := s.Schedules.now(ctx)
	if err != nil {
		return false, err
	}

	slices.SortFunc(known, func(a, b storage.Spec) int { return cmp.Compare(b.Seen, a.Seen) })
	_, ownFields := cronspec.SplitZone(s.Text)
	for i, spec := range known {
		zone, fields := cronspec.SplitZone(spec.Text)
		if fields != ownFields {
			continue
		}
		isNewest := i == 0
		isOwn := spec.Text == s.Text

		switch {
		case zone == UnnamedZone && isNewest:
			if err := s.checkLastRun(ctx, at, known[1:]); err != nil {
				return false, err
			}
		case zone != UnnamedZone && !isOwn && s.isRival(spec, at, now):
			return false, ZoneError{Zone: cmp.Or(zone, "UTC")}
		}
		if isOwn {
			return isNewest, nil // the remaining specs were last in use before this one
		}
	}
	return false, nil
}

// isRival reports whether a spec is still in use, and has other ticks than the scheduler's.
func (s *Scheduler) isRival(spec storage.Spec, at time.Time, now sqldb.Time) bool {
	theirs, err := cronspec.ParseStored(spec.Text)
	if err != nil {
		return false // this host does not know the spec's zone, and so cannot know its ticks
	}

	// A host may be seen a little before its tick, so the tick that it owes next is the first that is well after that.
	nextTick := theirs.Next(spec.Seen.UTC().Add(cronspec.Reach))
	missedAfter := nextTick.Add(max(spec.Slack, 2*specHeartbeat))
	if now.UTC().After(missedAfter) {
		return false
	}
	return !sameTicks(s.Ticks, theirs, at)
}

// sameTicks compares two specs for about a week from a tick. Two zones
// that agree now may differ in summer, and then they are refused only in summer.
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

// checkLastRun is for a job whose newest spec has no name for its zone, so that only the job's runs show that spec's ticks.
// It gives a ZoneError if the last run was for a tick that this scheduler does not have, and is recent
// enough to have done the work of the tick at. The argument older has the job's other specs.
func (s *Scheduler) checkLastRun(ctx context.Context, at time.Time, older []storage.Spec) error {
	last, err := s.Runs.last(ctx, s.job())
	if err != nil || last.Scheduled == 0 {
		return err
	}
	for _, spec := range older {
		if last.Scheduled.Sub(spec.Seen) <= cronspec.Reach {
			return nil // the run may have been that spec's
		}
	}

	lastTick := last.Scheduled.UTC()
	nearestOwnTick, _ := s.Ticks.Due(lastTick, 0)
	if nearestOwnTick.Equal(lastTick) {
		return nil
	}
	if at.After(s.Ticks.Next(lastTick)) {
		return nil // the other hosts have missed a tick since
	}
	return ZoneError{Zone: UnnamedZone}
}
