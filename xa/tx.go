package xa

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
)

// A Tx is one transaction across databases. It is safe for concurrent use.
// It can be used only until the function that was given to [Coordinator.Do] returns.
type Tx struct {
	coordinator *Coordinator
	id          txID
	// now estimates the time on the store's database, and needs no connection for that.
	now optin.Now

	// lockCtx ends when the coordinator loses the lock that id names. From then on, a recoverer may abort the transaction.
	lockCtx context.Context
	// cancel ends the whole transaction, as its Timeout does.
	cancel context.CancelCauseFunc
	// userCtx is the context of the user's function. Once it has ended, no statement of the user's may be sent.
	userCtx       context.Context
	cancelUserCtx context.CancelCauseFunc
	// permits never ends. Its values tell each pool whether the transaction already has a permit there: see [sqldb.DB.AcquireLongTxPermit].
	permits atomic.Pointer[context.Context]

	// blocksStore is set once the transaction has the store's only writer. See deadlock.go.
	blocksStore atomic.Bool
	// committingSince is set when the branches start to prepare.
	committingSince atomic.Pointer[time.Time]
	// needsRecovery is set if a branch may be prepared, and this transaction will not end it.
	needsRecovery atomic.Bool

	mu       sync.Mutex
	branches []*Branch
}

// Do calls fn, and then commits what fn has written through [Tx.On], either in every database or in none.
// If fn returns an error or panics, Do rolls back.
//
// Do returns nil once the decision to commit is stored. A database that is unreachable at that moment commits later.
// Do returns [dblock.ErrUnknownOutcome] if it cannot learn the decision. After any other error nothing has committed.
// Do never calls fn a second time.
//
// The context that fn receives ends with ctx, at the [Timeout], or when this process loses the lock by which it shows
// that it is alive. The branches then end at once, whether or not fn has returned. The same happens if the transaction
// has the store's only writer, as on SQLite, and waits for another database while other work needs the store.
func (c *Coordinator) Do(ctx context.Context, fn func(context.Context, *Tx) error) error {
	if fn == nil {
		return errs.ErrNilFunc
	}

	leave, err := c.host.BeginUserWork()
	if err != nil {
		return err
	}
	defer leave()
	c.calls.Add()
	defer c.calls.Done()

	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()

	lock := c.locks.Join()
	defer lock.Leave()
	if err := lock.Wait(ctx); err != nil {
		return errs.Wrap(err, "beginning the transaction")
	}
	return c.doUnderLock(ctx, lock, fn)
}

// doUnderLock runs one transaction from its beginning to its commit or rollback.
func (c *Coordinator) doUnderLock(ctx context.Context, lock *optin.SharedLease, fn func(context.Context, *Tx) error) error {
	now, err := c.clock.Start(ctx)
	if err != nil {
		return errs.Wrap(err, "beginning the transaction")
	}

	ctx, stopWatchingLock := async.Until(ctx, lock.Context)
	defer stopWatchingLock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	t := &Tx{
		coordinator: c,
		id:          newTxID(c.storeName, lock.Holder, now()),
		now:         now,
		lockCtx:     lock.Context,
		cancel:      cancel,
	}
	c.active.Store(t.id, t)
	defer c.deactivate(t)
	defer t.rollBack()

	if err := t.runUserFunc(ctx, fn); err != nil {
		return err
	}

	err = t.commit(ctx)
	if err != nil && !errors.Is(err, errs.ErrUnknownOutcome) {
		// A driver reports only that its context has ended. The caller must learn why, for example that the store was closed.
		err = errs.Join(err, context.Cause(ctx))
	}
	return errs.Wrap(err, "committing")
}

// deactivate hands whatever is left of a transaction over to recovery, which never touches an active transaction.
func (c *Coordinator) deactivate(t *Tx) {
	c.active.Delete(t.id)
	if t.needsRecovery.Load() {
		c.recoveryNeeded.Broadcast()
	}
}

// runUserFunc calls fn. Once runUserFunc has returned or panicked, no statement of the user's can run any more.
func (t *Tx) runUserFunc(ctx context.Context, fn func(context.Context, *Tx) error) (err error) {
	t.permits.Store(new(context.WithoutCancel(ctx)))
	t.userCtx, t.cancelUserCtx = context.WithCancelCause(permitContext{Context: ctx, tx: t})

	// If ctx ends, fn may still be using the branches. The only safe way to end a branch then is to close its connection.
	discarded := make(chan struct{})
	stopWatching := context.AfterFunc(ctx, func() {
		defer close(discarded)
		t.discardBranches()
	})

	defer func() {
		t.cancelUserCtx(sql.ErrTxDone)
		stoppedInTime := stopWatching()
		if !stoppedInTime {
			<-discarded
			err = errs.Join(err, errs.Join(ctx.Err(), context.Cause(ctx)))
		}
		for _, b := range t.allBranches() {
			b.closeStatements()
		}
	}()
	return fn(t.userCtx, t)
}

// A permitContext shows the permits that a transaction takes after its function has been given its context.
// A call that the function makes with that context therefore never waits for the transaction's own permit.
type permitContext struct {
	context.Context
	tx *Tx
}

func (c permitContext) Value(key any) any {
	value := c.Context.Value(key)
	if value != nil {
		return value
	}
	permits := *c.tx.permits.Load()
	return permits.Value(key)
}

// On returns the transaction's branch in the named database. The first call for a database begins the branch,
// which keeps one of that database's connections until the transaction ends.
func (t *Tx) On(ctx context.Context, name string) (*Branch, error) {
	p := t.coordinator.participants[name]
	if p == nil {
		return nil, errs.Invalid("the coordinator has no database %.60q", name)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.userCtx.Err() != nil {
		return nil, errs.Wrap(context.Cause(t.userCtx), "beginning a branch")
	}
	for _, b := range t.branches {
		if b.participant.sharesBranchWith(p) {
			return b, nil
		}
	}
	return t.addBranch(ctx, p)
}

// addBranch begins a branch in p. The caller holds t.mu.
func (t *Tx) addBranch(ctx context.Context, p *participant) (*Branch, error) {
	ctx, cancel := async.Until(ctx, t.userCtx)
	defer cancel()

	stopWatching := t.watchForDeadlock(p, waitForConnection)
	defer stopWatching()
	if p.isStore && len(t.branches) > 0 {
		stopCounting := t.coordinator.countWaitForStore()
		defer stopCounting()
	}

	b := &Branch{
		tx:          t,
		participant: p,
		xid:         xid{tx: t.id, tag: p.tag},
	}
	if err := b.begin(ctx); err != nil {
		return nil, errs.Wrap(errs.Join(err, context.Cause(ctx)), "beginning a branch in "+p.name)
	}

	if p.isStore && p.db.HasOneWriter() {
		t.blocksStore.Store(true)
	}
	t.branches = append(t.branches, b)
	return b, nil
}

func (t *Tx) allBranches() []*Branch {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.branches
}

// eachOpenBranch calls fn concurrently for every branch that still has its connection, and waits for all of the calls.
func (t *Tx) eachOpenBranch(fn func(*Branch) error) error {
	branches := t.allBranches()
	failures := make([]error, len(branches))

	var wg sync.WaitGroup
	for i, b := range branches {
		if !b.released.Load() {
			wg.Go(func() { failures[i] = fn(b) })
		}
	}
	wg.Wait()
	return errors.Join(failures...)
}

// discardBranches closes the branches' connections. A database then rolls its branch back, unless the branch is prepared.
func (t *Tx) discardBranches() {
	_ = t.eachOpenBranch(func(b *Branch) error {
		b.discard()
		return nil
	})
}
