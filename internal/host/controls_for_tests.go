package host

import (
	"context"
	"time"
)

// TestControls are what dblocktest and the project's own tests can do to a store. Opt-in packages do not use them.
type TestControls[Lock any] interface {
	// Lose ends a lock's lease in this process, and sends no statement.
	Lose(lock Lock)
	// Settled returns a channel that is closed when no attempt is under way, and no scheduler is starting.
	Settled() <-chan struct{}
	// Advance moves the store's time forward. It does not change the rows of locks.
	Advance(d time.Duration)
	// AgeLocks makes the rows of locks older. Call it on one store for each set of tables, after every store has advanced.
	AgeLocks(ctx context.Context, d time.Duration) error
}
