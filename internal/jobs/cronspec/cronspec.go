// Package cronspec turns a cron spec into ticks that are the same on every machine.
//
// Ticks name runs, and nodes of different releases share a database. So what a spec means can never change.
//
// Parsing turns the text of each field (parse.go) into a set of values (field.go). Together the sets are a calendar of
// clock readings, with no zone (calendar.go). A series finds the instants at which a zone's clocks show those
// readings (series.go). The remaining files deal with other schedulers: ambiguity.go and daemon.go refuse
// a spec that they would read differently, and due.go finds the tick for which cron(8) has started a process.
package cronspec

import "time"

// searchYears is how many years ahead a tick may be. The rarest day, a leap day that falls on a given
// day of the week, comes every 28 years, or after 40 where a century has no leap day.
const searchYears = 41

// A Spec is a series of ticks.
type Spec struct {
	zone *time.Location
	// every is the period of an @every spec, which has none of the fields below.
	every time.Duration
	// ticks is what the spec means here, and daemonStarts is what its fields mean to cron(8).
	ticks, daemonStarts series
	// ambiguity says how other schedulers would read the spec differently, if they would.
	ambiguity error
}

// Zone returns the zone that the spec names, or else the one in which it was parsed.
func (s Spec) Zone() *time.Location { return s.zone }

// Next returns the first tick after t, in UTC, or zero if there is none.
//
// A spec that fires in every hour goes by real time when the clocks change.
// Any other goes by the wall clock, and fires once for each reading.
func (s Spec) Next(t time.Time) time.Time {
	if s.every > 0 {
		period := int64(s.every / time.Second)
		return time.Unix((t.Unix()/period+1)*period, 0).UTC()
	}
	tick, _ := s.ticks.first(s.zone, t, t.AddDate(searchYears, 0, 0))
	return tick
}

// RunName returns the name under which a tick's run is recorded.
func RunName(tick time.Time) string { return tick.UTC().Format(time.RFC3339) }
