// Package host is how other packages reach the inside of a store, with no global and no exported name in the root.
//
// A store offers three interfaces, each in a file of its own:
//
//   - [Host] is for the opt-in packages.
//   - [CommandLine] is for cmd/dblock.
//   - [TestControls] is for dblocktest and the project's own tests.
//
// [Of] returns all three. An opt-in package keeps the result as a Host, and so cannot call the other two.
//
// The type parameters throughout are the root's *Lock, LockOption, Claim and Event, which this package cannot import.
package host

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/tracing"
)

// A Host is a store as an opt-in package sees it.
type Host[Lock, Option, Claim, Event any] interface {
	// DB returns the store's database, with its prefix and its clock.
	DB() *sqldb.DB
	// Migrate applies a migration set. Under WithoutMigrations it gives ErrSchema if any migration is missing.
	Migrate(ctx context.Context, set migrate.Set) error
	// CheckTables is Migrate under WithoutMigrations.
	CheckTables(ctx context.Context, set migrate.Set) error
	// AddSweep has the store's reaper sweep another table. A later sweep of the same table replaces this one.
	AddSweep(sweep sqldb.Sweep)
	// Namespace returns locks whose names cannot collide with a user's, and that users' listings do not show.
	Namespace(name string) Locks[Lock, Option, Claim]
	// StoredResponse returns what Idempotent has stored for a key, whatever the request was. It is empty if there is nothing.
	StoredResponse(ctx context.Context, key string) ([]byte, error)

	// Attach calls build once for each name, and returns its result to every caller.
	// A package that is opened twice on one store thereby shares its state.
	Attach(name string, build func() any) any
	// Owner returns the store's label.
	Owner() string
	// TTL returns the default for the store's locks.
	TTL() time.Duration

	// Pacer returns what a long-running loop needs to wait, and to know when to stop.
	Pacer() loop.Pacer
	// Stopping returns a context that ends with ErrClosed when the store starts to shut down.
	Stopping() context.Context
	// Err gives ErrClosed once the store is closed.
	Err() error
	// BeginUserWork registers work that Shutdown is to wait for, until leave is called. It gives ErrClosed once the store is stopping.
	BeginUserWork() (leave func(), err error)
	// BeginOwnWork registers work that ends by itself once the store is stopping. Close waits until done is called.
	BeginOwnWork() (done func())

	// Warn logs a warning, without waiting for the logger.
	Warn(message string, args ...any)
	// Emit sends an event to the observers, without waiting for them.
	Emit(event Event)
	// Tracer returns what makes the store's spans.
	Tracer() tracing.Tracer
}

// Locks are the store's methods of the same names, in another namespace.
type Locks[Lock, Option, Claim any] interface {
	Acquire(ctx context.Context, name string, opts ...Option) (Lock, error)
	Do(ctx context.Context, name string, fn func(context.Context, Lock) error, opts ...Option) error
	List(ctx context.Context, prefix string) ([]Claim, error)
	// DoAsWorker is Do for a worker's lock. As with a leader's, a long hold is
	// no cause for a warning, and the lock is refused once the store is stopping.
	DoAsWorker(ctx context.Context, name string, fn func(context.Context, Lock) error, opts ...Option) error
}
