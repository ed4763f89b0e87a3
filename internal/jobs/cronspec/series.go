package cronspec

import "time"

// longestRepeat is more than any zone has put its clocks back by.
const longestRepeat = 48 * time.Hour

// A series is the instants at which a zone's clocks match a calendar.
type series struct {
	calendar
	// In real time, a reading that the clocks skip never comes, and one that they repeat comes twice.
	// Otherwise each comes once: when the clocks first show it, or jump over it.
	realTime bool
}

// first returns the earliest instant that is later than after, and no later than until.
//
// It goes through the stretches of time in which the zone's offset from UTC does not
// change. Within one of those, instants and readings differ only by that offset.
func (s series) first(zone *time.Location, after, until time.Time) (instant time.Time, found bool) {
	from := nextSecond(after)
	stop := nextSecond(until)

	// unreached is the earliest reading that the clocks have not yet shown. They
	// may have just gone back, so the search starts early enough to find that out.
	var unreached time.Time
	start := from.Add(-longestRepeat)
	for start.Before(stop) {
		offset, end := steadyFrom(start.In(zone), stop)

		// By the wall clock, a stretch goes on from the reading at which the last one ended. That takes in
		// the readings that the clocks jumped over, if the jump is not before from, and leaves out those that they repeat.
		lowest := later(start, from).Add(offset)
		startsInRange := !start.Before(from)
		if !s.realTime && (startsInRange || unreached.After(lowest)) {
			lowest = unreached
		}
		if reading, ok := s.calendar.first(lowest, end.Add(offset)); ok {
			return later(reading.Add(-offset), start), true // a reading that was jumped over comes at the jump
		}

		unreached = later(unreached, end.Add(offset))
		start = end
	}
	return time.Time{}, false
}

// steadyFrom returns t's offset from UTC, and an instant after t, at most stop, before which that does not change.
func steadyFrom(t, stop time.Time) (offset time.Duration, end time.Time) {
	_, seconds := t.Zone()
	_, end = t.ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		// Beyond a zone's table of changes, Go ends every year after 365 days, even when asked about the 366th.
		end = t.Add(time.Hour)
	}
	if end.IsZero() || end.After(stop) {
		end = stop
	}
	return time.Duration(seconds) * time.Second, end.UTC()
}

func nextSecond(t time.Time) time.Time { return time.Unix(t.Unix()+1, 0).UTC() }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
