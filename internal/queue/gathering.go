package queue

import "time"

// An exchange costs far more than one row in it. So the slower the database is, the more rows a worker puts into each
// exchange: a result waits a moment for those of other calls, and rows are claimed before there is room to start them.
// A fleet that has loaded its database then makes fewer exchanges, rather than more.

const (
	// quickCall is the longest that a call may take for rows always to be prefetched on the strength of it.
	quickCall = 50 * time.Millisecond
	// longestPrefetch is how long a prefetched row is kept from other workers before it is released.
	longestPrefetch = 250 * time.Millisecond
	// longestGather is the most that a result waits for others.
	longestGather = 25 * time.Millisecond
)

// A gathering is the results that have come since the last exchange. The zero value has none.
type gathering struct {
	// until is when the first of them stops waiting.
	until time.Time
	// prefetch is how many calls they justify claiming ahead.
	prefetch int
}

// add takes in a result. exchangeTime is how long the worker's last exchange took.
func (g *gathering) add(r result, exchangeTime time.Duration, now time.Time) {
	if g.until.IsZero() {
		g.until = now.Add(min(exchangeTime, r.took/4, longestGather))
	}

	// A prefetched row must start before it has to be released.
	databaseIsSlow := exchangeTime > r.took/4 && r.took < longestPrefetch/3
	if r.started && (r.took < quickCall || databaseIsSlow) {
		g.prefetch += 2
	}
}

// goesOn reports whether more results are worth waiting for.
func (g *gathering) goesOn(seen observation) bool {
	return seen.activeCalls > 0 && seen.now.Before(g.until)
}
