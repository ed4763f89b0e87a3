// Package host is the seam between a store and the opt-in packages: what the
// one lends to the others, with no global and no exported name in the root.
//
// A store embeds a Handle through an unexported alias, which gives it an
// unexported method of this package. Only Of can call that.
package host

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Host is a store as an opt-in package sees it. The type parameters are the
// root's *Lock, LockOption, Claim and Event, which this package cannot import.
type Host[Lock, Option, Claim, Event any] interface {
	// DB is the store's database, with its prefix and its clock.
	DB() *sqldb.DB
	// Migrate brings a line to its latest level. Under WithoutMigrations it gives ErrSchema if that would take any work.
	Migrate(ctx context.Context, line migrate.Line) error
	// Namespace returns locks that no user's name can meet, and that users' listings do not show.
	Namespace(name string) Locks[Lock, Option, Claim]
	// AddSweep has the store's reaper clear a table too. A later sweep of the same table replaces this one.
	AddSweep(sweep sqldb.Sweep)

	// Attach returns what the first call with this name made, so that a package that is opened twice on a store has one engine.
	Attach(name string, build func() any) any
	// Owner is the store's label, and TTL the default for its locks.
	Owner() string
	TTL() time.Duration
	// Pacer rests the store's loops.
	Pacer() loop.Pacer
	// Err gives ErrClosed once the store is closed.
	Err() error

	// Stopping ends with ErrClosed when the store starts to shut down.
	Stopping() context.Context
	// Enter counts in a piece of work that Shutdown is to wait for. It gives ErrClosed once the store is stopping.
	Enter() (leave func(), err error)

	// Finish counts in a piece of work that ends by itself once the store is stopping. Close waits for it too.
	Finish() (done func())

	// StoredResponse returns what Idempotent has stored for a key, whatever the request was. It is empty if there is nothing.
	StoredResponse(ctx context.Context, key string) ([]byte, error)

	// Warn logs, and Emit tells the observers. Neither waits.
	Warn(message string, args ...any)
	Emit(event Event)

	// These are for the command line. Upgrade is Migrate for the store's own line.
	Upgrade(ctx context.Context) error
	// Scheduler returns one that is yet to be given its spec, and calls fn for each attempt.
	Scheduler(job string, fn func(context.Context, Lock, storage.Run) error, opts ...Option) (*jobs.Scheduler, error)

	Rig[Lock]
}

// A Rig is what dblocktest can do to a store.
type Rig[Lock any] interface {
	// Lose ends a lock's lease in this process, with no statement.
	Lose(lock Lock)
	// Settled is closed when no attempt is under way, and no scheduler is starting.
	Settled() <-chan struct{}
	// Advance moves the store's time. One store on each set of tables must also age the rows of locks, after all have advanced.
	Advance(d time.Duration)
	AgeLocks(ctx context.Context, d time.Duration) error
}

// Locks are the store's methods of the same names, in another namespace.
type Locks[Lock, Option, Claim any] interface {
	Acquire(ctx context.Context, name string, opts ...Option) (Lock, error)
	Do(ctx context.Context, name string, fn func(context.Context, Lock) error, opts ...Option) error
	List(ctx context.Context, prefix string) ([]Claim, error)
	// Keep is Do for a lock that is meant to be held for long.
	Keep(ctx context.Context, name string, fn func(context.Context, Lock) error, opts ...Option) error
}

// A Handle is embedded in a store.
type Handle[H any] struct{ host H }

// Lend returns a handle on h.
func Lend[H any](h H) Handle[H] { return Handle[H]{h} }

func (h Handle[H]) lent() H { return h.host }

// Of returns what a *dblock.Store lends.
func Of[H any](store interface{ lent() H }) H { return store.lent() }
