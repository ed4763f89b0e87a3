// Package xa commits one transaction across several databases, by two-phase commit. It needs no coordinator to be run.
//
// Every branch commits or none does, whoever dies and whenever. The decision is one row in the store's database,
// so any process that has the same databases finishes the work of one that has died. It leaves the prepared
// transactions of other software, of other stores, and of a copy of the store under another name, alone.
//
// Atomic is not isolated: a reader may see one branch's writes before another's. And a branch keeps its
// rows locked until it learns the decision. Where work can be undone, a saga holds up nobody.
//
// The databases are Postgres, MySQL and MariaDB, in any mix. The store's own database can take part too, on any engine.
package xa

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/migrations"
)

// A Coordinator commits transactions across a set of databases. It is safe for concurrent use, and ends with the store.
type Coordinator struct {
	host         optin.Host
	timeout      time.Duration
	participants map[string]*participant
	// unreached says which databases an inspector has had to leave out.
	unreached error
	decisions *decisions
	registry  *registry
	// storeName starts the id of each transaction that begins here.
	storeName string
	clock     *optin.Clock
	shared    optin.SharedLeases

	// underWay counts the calls of Do, and active has the *Tx of each by its id.
	underWay async.Tasks
	active   sync.Map
	// awaitingStore counts those that have a branch elsewhere, and are waiting for the store's database.
	awaitingStore atomic.Int64
	// left rings when a transaction has left a branch to recovery.
	left              async.Broadcaster
	warnedOfElsewhere atomic.Bool
}

// An Option shapes [Open].
type Option interface{ apply(*Coordinator) error }

type option func(*Coordinator) error

func (o option) apply(c *Coordinator) error { return o(c) }

// Timeout bounds a transaction, up to its decision. No one database sees a deadlock between two, so this is what ends it. The default is 60 seconds.
func Timeout(d time.Duration) Option {
	return option(func(c *Coordinator) error {
		c.timeout = d
		return check.Positive("Timeout", d)
	})
}

// TTL sets how long the transactions of a process that has died stay in doubt, as [dblock.TTL] does for a lock. The default is the store's.
func TTL(d time.Duration) Option {
	return option(func(c *Coordinator) error {
		c.shared.TTL = d
		return check.TTL(d)
	})
}

// Open returns a coordinator for databases, which it borrows and never closes. Every process must give a database the same name.
// It creates or upgrades the store's tables for it if they need that, and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
//
// The store's own *sql.DB may be one of them. Its branch then carries the decision and is not prepared, which is the only way in for SQLite.
// MariaDB with a binary log is the exception: its branches are always prepared.
// A database that cannot take part, such as MySQL before 8.0.30, is [dblock.ErrInvalid], and the error names the cure.
//
// From now until the store is closed, the coordinator calls [Coordinator.Recover] every second or so. For that it keeps one
// connection of each bounded pool of four or more, unless the store has [dblock.WithoutReservedConnection].
func Open(ctx context.Context, store *dblock.Store, databases map[string]*sql.DB, opts ...Option) (*Coordinator, error) {
	c, err := newCoordinator(ctx, store, databases, opts)
	if err != nil {
		return nil, err
	}
	if err := c.start(ctx, databases); err != nil {
		c.closeParticipants()
		return nil, err
	}
	return c, nil
}

// newCoordinator returns a coordinator that has no participants yet, and has stored nothing.
func newCoordinator(ctx context.Context, store *dblock.Store, databases map[string]*sql.DB, opts []Option) (*Coordinator, error) {
	c := &Coordinator{timeout: time.Minute, participants: map[string]*participant{}}
	if err := check.Options(opts, c, Option.apply); err != nil {
		return nil, err
	}
	if len(databases) == 0 {
		return nil, errs.Invalid("there are no databases")
	}
	host, err := optin.Lend(ctx, store, migrations.XA)
	if err != nil {
		return nil, err
	}
	c.host = host
	c.decisions = newDecisions(host.DB())
	c.clock = optin.NewClock(host.DB())
	c.shared.Leases = &optin.WorkerLeases{Host: host, Name: "xa"}
	c.registry, err = openRegistry(ctx, host.DB())
	return c, errs.Wrap(err, "reading the store's name")
}

func (c *Coordinator) enrol(ctx context.Context, name string, pool *sql.DB) error {
	p, err := openParticipant(ctx, c.host, name, pool)
	if err != nil {
		return fmt.Errorf("%w (the database %.60q)", errs.Wrap(err, "opening a participant"), name)
	}
	c.participants[name] = p
	return nil
}

func (c *Coordinator) closeParticipants() {
	for _, p := range c.participants {
		p.db.Close()
	}
}

// start readies the coordinator for transactions, and starts its recovery.
func (c *Coordinator) start(ctx context.Context, databases map[string]*sql.DB) error {
	for _, name := range slices.Sorted(maps.Keys(databases)) {
		if err := c.enrol(ctx, name, databases[name]); err != nil {
			return err
		}
		if err := c.participants[name].refuseIfUnsafe(); err != nil {
			return err
		}
	}
	if err := c.register(ctx); err != nil {
		return errs.Wrap(err, "registering the store's name")
	}
	c.host.AddSweep(oldAborts())

	leave, err := c.host.Enter()
	if err != nil {
		return err
	}
	// The connections are kept from now on, because a pool fills as soon as a dead coordinator's branch has a row that requests want.
	releases := []func(){c.host.DB().Keep(ctx)}
	for _, p := range c.participants {
		releases = append(releases, p.db.Keep(ctx))
	}
	go func() {
		defer leave()
		c.recoverUntilStopped()
		for _, release := range releases {
			release()
		}
		c.closeParticipants()
	}()
	return nil
}

func (c *Coordinator) register(ctx context.Context) error {
	name, newCopy, err := c.registry.registerName(ctx)
	if err != nil {
		return err
	}
	c.storeName = name
	if newCopy {
		c.host.Warn("dblock: the store's tables have been copied or moved, so branches that were made before are left alone",
			"cure", "for a copy, none; after a move, run 'dblock xa --adopt'")
	}
	for _, p := range c.participants {
		if err := c.registry.registerTag(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (c *Coordinator) ttl() time.Duration { return cmp.Or(c.shared.TTL, c.host.TTL()) }

// Do calls fn, and commits what that has written through [Tx.On] in every database, or in none. If fn fails or panics, it rolls back.
//
// It returns nil once the decision to commit is stored. A database that is then out of reach gets it later. It gives
// [dblock.ErrUnknownOutcome] if it cannot learn the decision. After any other error nothing has committed, and nothing is retried.
//
// fn's context ends with ctx, at the [Timeout], or if this process loses its lock. The branches then end at once, whether or not fn has returned.
// So they do if the transaction has the store's only writer, as on SQLite, and waits for another database while others need the store.
func (c *Coordinator) Do(ctx context.Context, fn func(context.Context, *Tx) error) error {
	if fn == nil {
		return errs.ErrNilFunc
	}
	leave, err := c.host.Enter()
	if err != nil {
		return err
	}
	defer leave()
	c.underWay.Add()
	defer c.underWay.Done()
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	lease := c.shared.Join()
	defer lease.Leave()
	if err := lease.Wait(ctx); err != nil {
		return errs.Wrap(err, "beginning the transaction")
	}
	now, err := c.clock.Start(ctx)
	if err != nil {
		return errs.Wrap(err, "beginning the transaction")
	}
	ctx, unbind := async.Until(ctx, lease.Context)
	defer unbind()
	ctx, cut := context.WithCancelCause(ctx)
	defer cut(nil)

	t := &Tx{c: c, id: newID(c.storeName, lease.Holder, now()), held: lease.Context, now: now, cut: cut}
	c.active.Store(t.id, t)
	defer func() {
		if c.active.Delete(t.id); t.leftOver.Load() {
			c.left.Broadcast()
		}
	}()
	defer t.rollBack()
	if err := t.run(ctx, fn); err != nil {
		return err
	}
	err = t.commit(ctx)
	if err != nil && !errors.Is(err, errs.ErrUnknownOutcome) {
		// A driver reports only that its context has ended. The caller must learn why, for example that the store was closed.
		err = errs.Join(err, context.Cause(ctx))
	}
	return errs.Wrap(err, "committing")
}
