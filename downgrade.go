package dblock

import (
	"context"
	"fmt"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// Downgrade turns an exclusive lock into a [Shared] one. The lock keeps its fence and its place in the wait queue,
// so no writer gets in between. Readers that wait directly behind it are let in.
//
// It first waits for the lock's open guarded transactions to end, so end your own before the call. From the start of
// the call on, [Lock.Guard] gives [ErrInvalid], and the lock must be treated as shared, even if Downgrade fails.
// After an error other than [ErrLost] the lock is still held, in one mode or the other, and the call may be repeated.
//
// It gives [ErrInvalid], and changes nothing, for a lock that is not exclusive, is reentered or is a job's, or has [NoRenew] or [HoldAtLeast].
func (l *Lock) Downgrade(ctx context.Context) error {
	if err := l.err(); err != nil {
		return err
	}
	hasGuarded, err := l.grant.beginDowngrade()
	if err != nil {
		return err
	}

	whileHeld, cancel := async.Until(ctx, l.ctx)
	defer cancel()
	if hasGuarded {
		err = l.awaitGuardedTransactions(whileHeld)
	}
	if err == nil {
		err = l.grant.lease.Share(whileHeld)
	}
	if lost := l.err(); lost != nil {
		return lost
	}
	return errs.Wrap(err, fmt.Sprintf("downgrading %q", l.grant.label()))
}

// awaitGuardedTransactions guards a transaction of its own, which has to wait for the others. Since that transaction writes
// the guard's row, a cluster whose nodes do not share their locks fails the commit of any that is still open.
func (l *Lock) awaitGuardedTransactions(ctx context.Context) error {
	select {
	case <-l.grant.guardCalls.Idle():
	case <-ctx.Done():
		return ctx.Err()
	}

	db := l.grant.store.db
	return sqldb.Retry(ctx, func() error {
		return db.ReadCommitted(ctx, func(session *sqldb.Session) error {
			return l.raiseGuardedFence(ctx, session.Tx())
		})
	})
}

// beginDowngrade refuses later calls of Guard, and reports whether there have been any.
func (g *grant) beginDowngrade() (hasGuarded bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch terms := g.lease.Terms; {
	case !terms.Exclusive():
		return false, errs.Invalid("only an exclusive lock can be downgraded")
	case terms.Manual:
		return false, errs.Invalid("a NoRenew lock cannot be downgraded, since another process may have resumed it")
	case terms.Hold > 0:
		return false, errs.Invalid("a lock that has HoldAtLeast cannot be downgraded, since it has promised to keep others out")
	case len(g.handles) > 1 && !g.downgraded:
		return false, errs.Invalid("a lock that is reentered, or is a job's, cannot be downgraded, since its other holder relies on it")
	}
	g.downgraded = true
	return g.hasGuarded, nil
}

// beginGuard registers a call of Guard, until done is called.
func (g *grant) beginGuard() (done func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.downgraded || !g.lease.Terms.Exclusive() {
		return nil, errs.Invalid("only an exclusive lock can guard a transaction")
	}
	g.hasGuarded = true
	g.guardCalls.Add()
	return g.guardCalls.Done, nil
}

// terms returns what the holder may rely on.
func (g *grant) terms() storage.Terms {
	g.mu.Lock()
	defer g.mu.Unlock()
	terms := g.lease.Terms
	if g.downgraded {
		terms.Weight = 1
		terms.Limit = storage.Unlimited
	}
	return terms
}
