package dblock

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/tracing"
)

// An Option configures [New].
type Option interface{ store(*config) error }

type config struct {
	dialect      dialect.Dialect
	owner        string
	prefix       string
	noMigrations bool
	reservation  reservation
	ttl          time.Duration
	reapInterval time.Duration
	logger       *slog.Logger
	observers    []func(Event)
	tracer       tracing.Tracer
}

// A reservation says when a store keeps a connection aside for renewals.
type reservation int

const (
	reserveWhileRenewing reservation = iota
	reserveAlways
	reserveNever
)

type storeOption func(*config) error

func (o storeOption) store(c *config) error { return o(c) }

// configure applies the options of New to the defaults.
func configure(opts []Option) (config, error) {
	hostname, _ := os.Hostname() // the owner is only a label
	c := config{
		owner:        fmt.Sprintf("%s:%d", check.Clip(hostname, 200), os.Getpid()),
		prefix:       sqldb.DefaultPrefix,
		ttl:          30 * time.Second,
		reapInterval: time.Minute,
		logger:       slog.Default(),
	}
	for _, opt := range opts {
		if source, ok := opt.(tracing.Source); ok { // the option is contrib/dblockotel's
			c.tracer.Backend = source.TracingBackend()
		}
	}
	err := check.Options(opts, &c, Option.store)
	return c, err
}

// WithDialect says what the database is, so that [New] need not ask it.
func WithDialect(d dialect.Dialect) Option {
	return storeOption(func(c *config) error {
		c.dialect = d
		if d == (dialect.Dialect{}) {
			return errs.Invalid("WithDialect needs dialect.SQLite, dialect.Postgres or dialect.MySQL")
		}
		return nil
	})
}

// WithOwner sets the label, of up to 255 bytes, that listings show for this
// store's locks and runs. The default is "host:pid". It grants nothing: two
// stores with one owner still exclude each other.
func WithOwner(owner string) Option {
	return storeOption(func(c *config) error {
		c.owner = owner
		return check.Text("owner", owner, check.MaxOwner)
	})
}

// WithTablePrefix sets how the tables' names start. The default is "dblock_".
// It may name a schema that exists, as in "ops.dblock_". If it does not, [New]
// settles on the one that the connection points to.
//
// Stores with different prefixes share nothing, unless those differ only in case
// and the database ignores that: SQLite does, and MySQL under lower_case_table_names.
func WithTablePrefix(prefix string) Option {
	return storeOption(func(c *config) error {
		c.prefix = prefix
		return nil
	})
}

// WithoutMigrations keeps [New] from creating or upgrading the tables. If any
// is missing it gives [ErrSchema]. See the migrations package.
func WithoutMigrations() Option {
	return storeOption(func(c *config) error {
		c.noMigrations = true
		return nil
	})
}

// WithReservedConnection keeps one connection aside for renewals until [Store.Close], in any pool of two or more.
//
// A bounded pool of four or more needs no option: there a connection is kept whenever a lock is being renewed. Use this for
// a smaller pool that the application can fill, or for one whose limit dblock cannot see, such as a pool on a pgxpool.
func WithReservedConnection() Option {
	return storeOption(func(c *config) error {
		c.reservation = reserveAlways
		return nil
	})
}

// WithoutReservedConnection leaves every connection to the application. Renewals
// then wait for the pool, so locks are lost if it stays full for half a TTL.
func WithoutReservedConnection() Option {
	return storeOption(func(c *config) error {
		c.reservation = reserveNever
		return nil
	})
}

// WithDefaultTTL sets the [TTL] of locks that name none. The default is 30 seconds.
func WithDefaultTTL(d time.Duration) Option {
	return storeOption(func(c *config) error {
		c.ttl = d
		return check.TTL(d)
	})
}

// WithReapInterval sets about how long the reaper waits between passes. The
// default is a minute, and 0 turns it off. Stores that share tables share the work. See [Store.Reap].
func WithReapInterval(d time.Duration) Option {
	return storeOption(func(c *config) error {
		c.reapInterval = d
		if d == 0 {
			return nil
		}
		return check.Positive("the reap interval", d)
	})
}

// WithLogger sets where warnings go. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return storeOption(func(c *config) error {
		c.logger = logger
		if logger == nil {
			return errs.Invalid("the logger is nil: use slog.New(slog.DiscardHandler) for silence")
		}
		return nil
	})
}

// WithObserver has fn called with every [Event], in order, on a goroutine of
// its own. Nothing waits for it: if it falls 4,096 events behind, the oldest
// are dropped, and if it panics, that is logged. Given again, it adds an observer.
func WithObserver(fn func(Event)) Option {
	return storeOption(func(c *config) error {
		if fn == nil {
			return errs.Invalid("the observer is nil")
		}
		c.observers = append(c.observers, fn)
		return nil
	})
}
