package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A job's cron spec can change, and change back. A scheduler must not then catch up the ticks
// of a time when its spec was not the job's. So each spec has a row that says when it was in use.

// specHeartbeat is how often a scheduler records that it still uses its spec.
const specHeartbeat = 10 * time.Minute

// specAtStart returns the row for the spec of a scheduler that starts now, given the specs that its job has had.
//
// A job's first spec may catch up any tick. A new spec owes no tick from before now. A spec that comes back
// owes none from a time when only another was in use. Two specs that were in use together, as in
// a rolling deploy, therefore each go on from where they were.
func specAtStart(known []storage.Spec, text string, now sqldb.Time) storage.Spec {
	if len(known) == 0 {
		return storage.Spec{Text: text}
	}
	i := slices.IndexFunc(known, func(spec storage.Spec) bool { return spec.Text == text })
	if i < 0 {
		return storage.Spec{Text: text, Since: now}
	}

	spec := known[i]
	var lastSeen sqldb.Time // when the job last had a scheduler, with any spec
	for _, other := range known {
		lastSeen = max(lastSeen, other.Seen)

		usedUntil := other.Seen
		if isJustBack(other, now) {
			usedUntil = other.Quiet
		}
		if usedUntil > spec.Seen {
			spec.Since = max(spec.Since, usedUntil)
		}
	}

	if !isJustBack(spec, now) {
		spec.Quiet = lastSeen
		spec.Back = now
	}
	return spec
}

// isJustBack reports whether a spec has been back in use for less time than its job had been without any scheduler.
// Such a spec was only the first to return from an outage, and the other specs still owe their ticks from that outage.
func isJustBack(spec storage.Spec, now sqldb.Time) bool {
	backFor := now - spec.Back
	outage := spec.Back - spec.Quiet
	return backFor < outage
}

// currentSpec returns the newest of the specs that were in use when any was last seen. It is the zero Spec if none is known.
func currentSpec(known []storage.Spec) storage.Spec {
	if len(known) == 0 {
		return storage.Spec{}
	}
	lastSeen := slices.MaxFunc(known, func(a, b storage.Spec) int { return cmp.Compare(a.Seen, b.Seen) }).Seen
	inUse := slices.DeleteFunc(slices.Clone(known), func(spec storage.Spec) bool {
		return lastSeen.Sub(spec.Seen) > 2*specHeartbeat
	})
	return slices.MaxFunc(inUse, func(a, b storage.Spec) int {
		return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Seen, b.Seen))
	})
}

// register records that the scheduler's spec is in use, and returns the database's time. See storage.Spec for slack.
func (s *Scheduler) register(ctx context.Context, slack time.Duration) (sqldb.Time, error) {
	now, err := s.Schedules.now(ctx)
	if err != nil {
		return 0, err
	}
	known, err := s.Schedules.specs(ctx, s.job())
	if err != nil {
		return 0, err
	}

	s.spec = specAtStart(known, s.Text, now)
	s.spec.Job = s.job()
	s.spec.Slack = slack
	s.hasOtherSpecs = slices.ContainsFunc(known, func(spec storage.Spec) bool { return spec.Text != s.Text })

	// Data of format 1 has no specs. There, only the last run's tick can show that the spec has changed.
	if len(known) == 0 {
		last, err := s.Runs.last(ctx, s.job())
		if err != nil {
			return 0, err
		}
		if last.Scheduled != 0 && !s.hasTick(last.Scheduled) {
			s.spec.Since = now
		}
	}
	return now, s.saveSpec(ctx, now)
}

// hasTick reports whether a time is one of the ticks of the scheduler's spec.
func (s *Scheduler) hasTick(at sqldb.Time) bool { return s.Ticks.Next((at - 1).UTC()).Equal(at.UTC()) }

// saveSpec records that the spec is in use now.
func (s *Scheduler) saveSpec(ctx context.Context, now sqldb.Time) error {
	spec := s.spec
	spec.Seen = now
	if err := s.Schedules.saveSpec(ctx, spec); err != nil {
		return err
	}
	s.spec = spec
	return nil
}

// deregister records until when the spec was in use, which another spec needs to
// know if it comes back. If this fails, that time is known only to within specHeartbeat.
func (s *Scheduler) deregister(ctx context.Context) {
	if !s.hasOtherSpecs {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if now, err := s.Schedules.now(ctx); err == nil {
		_ = s.saveSpec(ctx, now)
	}
}
