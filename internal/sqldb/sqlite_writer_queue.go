package sqldb

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// A gate lines up one process's writers to one SQLite file. SQLite's own busy handler
// sleeps and races, and can starve a renewal for seconds.
type gate struct {
	writers async.Turnstile
	// seats keeps all but one long transaction out of the writers' line. See DB.Seat.
	seats async.Turnstile

	// Whoever has the seat may use these. Long transactions have followed one another from busySince until seatLeft.
	busySince, seatLeft time.Time
}

// gates has the gate of each file, by its path.
var gates registry[string, *gate]

func newGate() *gate {
	one := func() int { return 1 }
	return &gate{writers: async.Turnstile{Limit: one}, seats: async.Turnstile{Limit: one}}
}

// enter waits to be the process's only writer. Renewals go first.
func (g *gate) enter(ctx context.Context) error {
	if priorityOf(ctx) == urgent {
		return g.writers.EnterFirst(ctx)
	}
	return g.writers.Enter(ctx)
}

const (
	// longestStretch is how long one process may keep the file busy with long transactions.
	longestStretch = 2 * time.Second
	// busyHandlerGap is longer than the 100 ms between the tries of SQLite's busy handler.
	busyHandlerGap = 110 * time.Millisecond
)

// yieldToOtherProcesses leaves the file free for a moment after a long stretch of work. Other processes do not stand at
// this gate: they only try the file now and then, and their renewals would never find it free. The caller has the seat.
func (g *gate) yieldToOtherProcesses(ctx context.Context) {
	switch {
	case time.Since(g.seatLeft) >= busyHandlerGap:
		g.busySince = time.Now()
	case time.Since(g.busySince) >= longestStretch:
		async.Sleep(ctx, busyHandlerGap)
		g.busySince = time.Now()
	}
}
