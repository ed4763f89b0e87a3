package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/sqldb"
)

// On SQLite, and in a pool of one connection, a branch in the store's own database shuts out every other write of the store's.
// If its transaction then waits for a row in another database, whoever has that row may be waiting to store a decision. No
// database sees that deadlock, and meanwhile no lock can be renewed. So the transaction that has the store watches its own waits.

const (
	// suspiciousWait is how long such a wait lasts before it is looked into, unless the TTL is short.
	suspiciousWait = time.Second
	// deadlockPoll is the pause between two looks.
	deadlockPoll = 250 * time.Millisecond
)

// A wait is what a transaction waits for in another database.
type wait int

const (
	forConnection wait = iota
	forStatement
)

// watchWait is called before a transaction waits for p. The caller calls done when the wait is over.
func (t *Tx) watchWait(p *participant, what wait) (done func()) {
	if p.own || !t.blocksStore.Load() {
		return func() {}
	}
	ttl := min(t.c.ttl(), t.c.host.TTL())
	// A renewal is due after a third of the TTL, so a wait of half of it costs no lock yet.
	waiting, cancel := context.WithTimeout(context.Background(), ttl/2)
	timer := time.AfterFunc(min(suspiciousWait, ttl/4), func() {
		for waiting.Err() == nil && !t.c.seemsDeadlocked(waiting, p, what) {
			async.Sleep(waiting, deadlockPoll)
		}
		if !errors.Is(waiting.Err(), context.Canceled) {
			t.cut(fmt.Errorf("dblock: the transaction was rolled back to end a likely deadlock: it waited for %s while it had the store's only "+
				"writer (SQLite's file, or a pool of one connection), which other transactions and lock renewals need: "+
				"have every transaction call On for the store's database first, or give the store a database or a pool of its own", p.name))
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

// seemsDeadlocked reports whether a wait for p may be for a transaction that needs the store. A statement that is merely slow is not.
func (c *Coordinator) seemsDeadlocked(ctx context.Context, p *participant, what wait) bool {
	return c.othersNeedStore(ctx) && (what == forConnection || p.mayHaveLockWaits(ctx))
}

// mayHaveLockWaits reports false only if the server says that no session waits for a lock. MySQL says so only to a user with PROCESS.
func (p *participant) mayHaveLockWaits(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(sqldb.Brief(ctx), suspiciousWait)
	defer cancel()
	var waits int
	err := p.db.WithConn(ctx, func(conn *sql.Conn) error { return conn.QueryRowContext(ctx, p.lockWaits).Scan(&waits) })
	return waits > 0 || err != nil
}

// othersNeedStore reports whether some transaction keeps rows locked, and cannot end without a write to the store's database.
func (c *Coordinator) othersNeedStore(ctx context.Context) bool {
	if c.awaitingStore.Load() > 0 {
		return true
	}
	// A prepared branch may be another process's. The registry is not read again, since the store's only connection may be taken.
	registered := c.registry.last.Load()
	prepared := make(chan bool, len(c.participants))
	for _, p := range c.participants {
		go func() { prepared <- !p.own && p.ask(ctx).hasBranchOf(registered) }()
	}
	for range c.participants {
		if <-prepared {
			return true
		}
	}
	return false
}

func (a answer) hasBranchOf(registered *registrations) bool {
	for _, x := range a.branches {
		if registered.owns(x.id.store()) {
			return true
		}
	}
	return false
}

// awaitStore counts a transaction as one that has a branch elsewhere and is waiting for the store's database, until done is called.
func (c *Coordinator) awaitStore() (done func()) {
	c.awaitingStore.Add(1)
	return func() { c.awaitingStore.Add(-1) }
}
