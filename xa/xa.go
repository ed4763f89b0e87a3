// Package xa commits one transaction across several databases, by two-phase commit. There is no separate service to run.
//
// A transaction has a branch in each database that it uses. Every branch commits or none does, whichever process dies
// and whenever. First each database prepares its branch, after which it can no longer lose the branch. Then one row in
// the store's database records the decision, and each branch commits. Any process that has the same databases can
// therefore finish the work of a process that has died. This recovery leaves alone the prepared transactions of other
// software, of other stores, and of a copy of the store under another name.
//
// Atomic is not isolated: a reader may see one branch's writes before another's. A branch also keeps its rows locked
// until it learns the decision. A saga locks nothing between its steps, so prefer a saga where work can be undone.
//
// The databases are Postgres, MySQL and MariaDB, in any mix. The store's own database can take part too, on any engine.
package xa

// A transaction runs through tx.go, branch.go and commit.go. Recovery runs through listing.go, recover.go and
// retention.go. All SQL, and all that differs between engines, is in the files whose names start with "storage".

import (
	"cmp"
	"context"
	"database/sql"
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

// A Coordinator commits transactions across a set of databases.
// It is safe for concurrent use, and stops when its store is closed.
type Coordinator struct {
	host         optin.Host
	timeout      time.Duration
	participants map[string]*participant
	decisions    *decisionStore
	registry     *registry
	clock        *optin.Clock

	// storeName is part of the id of each transaction that begins here.
	storeName string
	// locks are the locks by which this process shows that it is alive. Each transaction runs under one of them, and
	// names that lock in its id. Another process may end the transaction only after it has taken the lock.
	locks optin.SharedLeases
	// unreachable says which databases an inspector has had to leave out. It is nil after Open.
	unreachable error

	// calls counts the calls of Do that are under way.
	calls async.Tasks
	// active maps the txID of each transaction that is under way to its *Tx.
	active sync.Map
	// waitingForStore counts the transactions that have a branch in another database, and wait for the store's database.
	waitingForStore atomic.Int64
	// recoveryNeeded wakes the background recovery when a transaction has left a branch to it.
	recoveryNeeded async.Broadcaster
	// warnedOfElsewhere keeps warnOfElsewhere from logging at every pass.
	warnedOfElsewhere atomic.Bool
}

// Open returns a coordinator for the given databases. The coordinator never closes them.
// Every process must give a database the same name.
//
// Open creates or upgrades this package's tables in the store's database if necessary.
// Under [dblock.WithoutMigrations] it returns [dblock.ErrSchema] instead.
//
// The store's own *sql.DB may be one of the databases. Its branch is then not prepared, but stores the decision and
// commits in one phase. SQLite can take part only in this way. MariaDB with a binary log is the exception: its branches
// are always prepared. If a database cannot take part, such as MySQL before 8.0.30, Open returns [dblock.ErrInvalid],
// and the error says what to change.
//
// Until the store is closed, the coordinator calls [Coordinator.Recover] about once a second. For that it reserves one
// connection of each pool that has a limit of four or more, unless the store has [dblock.WithoutReservedConnection].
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
	c := &Coordinator{
		timeout:      defaultTimeout,
		participants: map[string]*participant{},
	}
	if err := check.Options(opts, c, Option.apply); err != nil {
		return nil, err
	}
	if len(databases) == 0 {
		return nil, errs.Invalid("there are no databases")
	}

	host, err := optin.Open(ctx, store, migrations.XA)
	if err != nil {
		return nil, err
	}
	c.host = host
	c.decisions = newDecisionStore(host.DB())
	c.clock = optin.NewClock(host.DB())
	c.locks.Leases = &optin.WorkerLeases{Host: host, Name: "xa"}

	c.registry, err = openRegistry(ctx, host.DB())
	if err != nil {
		return nil, errs.Wrap(err, "reading the store's name")
	}
	return c, nil
}

// start readies the coordinator for transactions, and starts its recovery.
func (c *Coordinator) start(ctx context.Context, databases map[string]*sql.DB) error {
	for _, name := range slices.Sorted(maps.Keys(databases)) {
		if err := c.addParticipant(ctx, name, databases[name]); err != nil {
			return err
		}
		p := c.participants[name]
		if err := p.engine.checkCrashSafe(p); err != nil {
			return err
		}
	}

	if err := c.register(ctx); err != nil {
		return errs.Wrap(err, "registering the store's name")
	}
	c.host.AddSweep(sweepOfOldAborts())
	return c.startRecovery(ctx)
}

func (c *Coordinator) addParticipant(ctx context.Context, name string, pool *sql.DB) error {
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

// register records the store's name and the participants' tags, by which any recoverer will recognize their branches.
func (c *Coordinator) register(ctx context.Context) error {
	name, isNewCopy, err := c.registry.registerName(ctx)
	if err != nil {
		return err
	}
	c.storeName = name
	if isNewCopy {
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

// ttl returns the TTL of the coordinator's locks.
func (c *Coordinator) ttl() time.Duration { return cmp.Or(c.locks.TTL, c.host.TTL()) }
