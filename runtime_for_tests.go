package dblock

import (
	"context"
	"fmt"
	"time"
)

// This file implements host.TestControls.

func (storeRuntime) Lose(lock *Lock) {
	lock.grant.lease.End(fmt.Errorf("%w: the test has taken it away", ErrLost))
}

func (r storeRuntime) Settled() <-chan struct{} { return r.store.underway.Idle() }

func (r storeRuntime) Advance(d time.Duration) {
	r.store.db.AdvanceClock(d)
	r.store.leases.Age(d)
	r.store.wakeups.Broadcast()
}

func (r storeRuntime) AgeLocks(ctx context.Context, d time.Duration) error {
	return r.store.tables.Claims.Age(ctx, d)
}
