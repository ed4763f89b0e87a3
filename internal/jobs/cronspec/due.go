package cronspec

import "time"

const (
	// Reach is how far from a tick a punctual daemon may fire. It is less than any two time zones differ by.
	Reach = 5 * time.Minute
	// A starter that may be late may also be early, by at most maxEarly, and by one part in earlyParts of the gap between ticks.
	maxEarly   = time.Minute
	earlyParts = 10
)

// Due returns the tick for which a cron daemon must have started a process at now.
// Every moment at which cron(8) starts the command counts as a tick here, even one that [Spec.Next] leaves out.
//
// If late is zero, the tick is the nearest within five minutes, and the earlier of two that are as near.
// Otherwise it is the newest that is at most late in the past, unless the next is so close that the starter's
// clock must be ahead: within a minute, and within a tenth of the gap between the two.
func (s Spec) Due(now time.Time, late time.Duration) (tick time.Time, found bool) {
	if late <= 0 {
		return s.nearest(now)
	}
	if next, ok := s.earliest(now, now.Add(maxEarly)); ok {
		early := next.Sub(now)
		_, gapTooShort := s.earliest(next.Add(-earlyParts*early), now)
		if !gapTooShort {
			return next, true
		}
	}
	return s.newest(now.Add(-late).Add(-time.Nanosecond), now)
}

// nearest returns the tick that is nearest to now, within Reach.
func (s Spec) nearest(now time.Time) (tick time.Time, found bool) {
	tick, found = s.newest(now.Add(-Reach), now)
	next, hasNext := s.earliest(now, now.Add(Reach))
	if hasNext && (!found || next.Sub(now) < now.Sub(tick)) {
		return next, true
	}
	return tick, found
}

// earliest returns the first tick, or start by cron(8), that is later than after and no later than until.
func (s Spec) earliest(after, until time.Time) (tick time.Time, found bool) {
	if s.every > 0 {
		tick = s.Next(after)
		if tick.After(until) {
			return time.Time{}, false
		}
		return tick, true
	}
	tick, found = s.ticks.first(s.zone, after, until)
	if found {
		until = tick
	}
	if start, ok := s.daemonStarts.first(s.zone, after, until); ok {
		return start, true
	}
	return tick, found
}

// newest is like earliest, but returns the last. It makes a binary search, since the span may hold millions of ticks.
func (s Spec) newest(after, until time.Time) (tick time.Time, found bool) {
	tick, found = s.earliest(after, until)
	for found && until.Sub(tick) >= time.Second {
		middle := tick.Add(until.Sub(tick) / 2)
		if newer, ok := s.earliest(middle, until); ok {
			tick = newer
		} else {
			until = middle
		}
	}
	return tick, found
}
