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
	// prefetchable counts those that justify claiming ahead, and took is the time of their calls together.
	prefetchable int
	took         time.Duration
}

func (g *gathering) hasResults() bool { return !g.until.IsZero() }

// add takes in a result. exchangeTime is how long the worker's last exchange took.
func (g *gathering) add(r result, exchangeTime time.Duration, now time.Time) {
	if !g.hasResults() {
		g.until = now.Add(min(exchangeTime, r.took/4, longestGather))
	}

	databaseIsSlow := exchangeTime > r.took/4
	if r.started && (r.took < quickCall || databaseIsSlow) {
		g.prefetchable++
		g.took += r.took
	}
}

// prefetch returns how many calls to claim ahead of so many workers. Those calls must start well before they would be released.
func (g *gathering) prefetch(workers int) int {
	if g.prefetchable == 0 {
		return 0
	}
	callTime := max(g.took/time.Duration(g.prefetchable), time.Microsecond)
	callsPerWorker := int(longestPrefetch / 2 / callTime)
	return min(2*g.prefetchable, callsPerWorker*workers)
}

// goesOn reports whether more results are worth waiting for.
func (g *gathering) goesOn(seen observation) bool {
	return seen.activeCalls > 0 && seen.now.Before(g.until)
}
