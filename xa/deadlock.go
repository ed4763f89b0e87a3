package xa

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/sqldb"
)

// On SQLite, and in a pool of one connection, a branch in the store's own database blocks every other write of the store's.
// Suppose that the branch's transaction then waits for a row in another database. The transaction that has locked that row
// may itself be waiting to store a decision. No database sees this deadlock, and meanwhile no lock can be renewed.
// A transaction that blocks the store therefore watches its own waits, and cancels itself if one seems to be a deadlock.

const (
	// suspiciousWait is how long a wait lasts before the first check for a deadlock, unless the TTL is short.
	suspiciousWait = time.Second
	// deadlockCheckInterval is the time between two checks.
	deadlockCheckInterval = 250 * time.Millisecond
	// lockWaitsTimeout limits the query that asks a server whether any session waits for a lock.
	lockWaitsTimeout = time.Second
)

// A waitKind is what a transaction waits for in another database.
type waitKind int

const (
	waitForConnection waitKind = iota
	waitForStatement
)

// watchForDeadlock is called before a transaction waits for p. The caller calls stop when the wait is over.
func (t *Tx) watchForDeadlock(p *participant, kind waitKind) (stop func()) {
	if p.isStore || !t.blocksStore.Load() {
		return func() {}
	}

	c := t.coordinator
	ttl := min(c.ttl(), c.host.TTL())
	// A renewal is due after a third of the TTL, so a wait of half the TTL loses no lock yet. A longer wait is always ended.
	waiting, endWait := context.WithTimeout(context.Background(), ttl/2)

	timer := time.AfterFunc(min(suspiciousWait, ttl/4), func() {
		for waiting.Err() == nil && !c.seemsDeadlocked(waiting, p, kind) {
			async.Sleep(waiting, deadlockCheckInterval)
		}
		waitIsOver := errors.Is(waiting.Err(), context.Canceled)
		if !waitIsOver {
			t.cancel(deadlockError(p))
		}
	})
	return func() {
		timer.Stop()
		endWait()
	}
}

func deadlockError(waitedFor *participant) error {
	return fmt.Errorf("dblock: the transaction was rolled back to end a likely deadlock: "+
		"it waited for %s while it had the store's only writer (SQLite's file, or a pool of one connection), "+
		"which other transactions and lock renewals need: have every transaction call On for the store's database first, "+
		"or give the store a database or a pool of its own", waitedFor.name)
}

// seemsDeadlocked reports whether a wait for p may be a wait for a transaction that needs the store.
// A statement that is merely slow does not count.
func (c *Coordinator) seemsDeadlocked(ctx context.Context, p *participant, kind waitKind) bool {
	if !c.othersNeedStore(ctx) {
		return false
	}
	return kind == waitForConnection || p.mayHaveLockWaits(ctx)
}

// mayHaveLockWaits reports false only if the server says that no session waits for a lock.
// MySQL answers only a user that has the privilege PROCESS.
func (p *participant) mayHaveLockWaits(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(sqldb.Brief(ctx), lockWaitsTimeout)
	defer cancel()

	waits, err := p.countLockWaits(ctx)
	return err != nil || waits > 0
}

// othersNeedStore reports whether some transaction keeps rows locked, and cannot end without a write to the store's database.
func (c *Coordinator) othersNeedStore(ctx context.Context) bool {
	if c.waitingForStore.Load() > 0 {
		return true
	}

	// Another process's transaction shows only by its prepared branches.
	// The registry is not read again, because the store's only connection may be taken.
	registered := c.registry.lastRead.Load()
	hasPrepared := make(chan bool, len(c.participants))
	for _, p := range c.participants {
		go func() {
			hasPrepared <- !p.isStore && p.list(ctx).hasBranchOwnedBy(registered)
		}()
	}
	for range c.participants {
		if <-hasPrepared {
			return true
		}
	}
	return false
}

// countWaitForStore counts a transaction in waitingForStore until stop is called.
func (c *Coordinator) countWaitForStore() (stop func()) {
	c.waitingForStore.Add(1)
	return func() { c.waitingForStore.Add(-1) }
}
