// Package dblock gives a program distributed locks from the SQL database it
// already has: SQLite, Postgres or MySQL.
//
// A [Store] offers pessimistic locks, which are leases renewed in the
// background ([Store.Acquire], [Store.Do], [Store.Lead]); optimistic locks, which
// are compare-and-swap on a version ([Store.Update], [Table]); and jobs that run
// once across a fleet ([Store.Once], [Store.Schedule], [Store.Idempotent]).
//
// Conflicting locks never have live contexts at once, provided that the
// database keeps the commits it acknowledges and its clock does not jump. A
// process that is paused cannot see its context end. There only the fence
// protects the data: see [Lock.Guard] and [Lock.Fence].
//
// The packages outbox, webhook, barrier, saga and xa add transactions across services, on the same store.
//
// The package links no database driver. The connect package does, and the
// dblocktest package gives a unit test a store in one line.
package dblock

import (
	"context"
	"database/sql"
	"strings"
	"sync"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/lease"
	"github.com/dblock/dblock/internal/reap"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Store is dblock's tables in one database. It is safe for concurrent use,
// and a process needs only one.
type Store struct {
	config
	seam
	db        *sqldb.DB
	tables    storage.Tables
	claims    *lease.Client
	events    events
	schedules *jobs.ScheduleStore
	gates     jobs.Gates
	reaper    *reap.Reaper
	// attached has what opt-in packages keep for this store.
	attached sync.Map
	// See loop.Pacer for these.
	wakeups  async.Broadcaster
	underway async.Tasks

	// stopping ends at Shutdown or Close, and closed at Close.
	stopping, closed context.Context
	stop, markClosed context.CancelCauseFunc
	closeOnce        sync.Once

	// calls counts work that ends by itself once the store is stopping: Close
	// waits for it. holds counts locks, callbacks and workers: Shutdown
	// waits for those, and Close only for a moment.
	calls, holds async.Tasks

	mu       sync.Mutex
	holdings map[*holding]struct{}
}

// New returns a store on db, which it borrows and never closes. It asks the
// database what it is, and creates or upgrades the tables if they need it.
// ctx bounds only that. If a table is missing and it may not create it, it gives [ErrSchema].
func New(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	if db == nil {
		return nil, errs.Invalid("the *sql.DB is nil")
	}
	cfg, err := configure(opts)
	if err != nil {
		return nil, err
	}
	prefix, err := sqldb.ParsePrefix(cfg.prefix)
	if err != nil {
		return nil, err
	}
	s := &Store{config: cfg, holdings: map[*holding]struct{}{}}
	if err := s.connect(ctx, db, prefix); err != nil {
		return nil, errs.Wrap(err, "opening the database")
	}
	level, err := s.migrateOwn(ctx)
	if err == nil {
		err = s.applyReservation(ctx)
	}
	if err != nil {
		s.db.Close()
		return nil, err
	}
	s.logWarnings()

	s.seam = host.Lend[lentHost](storeRuntime{s})
	s.claims, s.schedules = lease.New(s.db, s.tables.Claims), s.newScheduleStore()
	s.reaper = &reap.Reaper{DB: s.db, Tables: s.tables, Level: s.ownLevel}
	s.reaper.Found(level)
	s.events.start(s.logger, s.observers)
	s.stopping, s.stop = context.WithCancelCause(context.Background())
	s.closed, s.markClosed = context.WithCancelCause(context.Background())
	if s.reapInterval > 0 {
		s.calls.Go(s.reapForever)
	}
	return s, nil
}

// connect finds out what the database is, unless WithDialect has said, and checks its settings.
func (s *Store) connect(ctx context.Context, pool *sql.DB, prefix sqldb.Prefix) (err error) {
	engine := storage.Handle(s.dialect).Engine()
	if engine == nil {
		if engine, err = sqldb.Detect(ctx, pool); err != nil {
			return err
		}
	}
	if s.db, err = sqldb.Open(ctx, pool, engine, prefix); err != nil {
		s.db.Close()
		return err
	}
	for _, d := range []dialect.Dialect{dialect.SQLite, dialect.Postgres, dialect.MySQL} {
		if h := storage.Handle(d); h.Engine() == engine {
			s.tables = h.Dialect().Tables(s.db)
		}
	}
	return nil
}

func (s *Store) applyReservation(ctx context.Context) error {
	switch s.reservation {
	case reserveAlways:
		return errs.Wrap(s.db.Pin(ctx), "reserving a connection")
	case reserveNever:
		s.db.KeepNone()
	}
	return nil
}

func (s *Store) logWarnings() {
	var unsafe []string
	for _, w := range s.db.Warnings {
		if w.Unsafe {
			unsafe = append(unsafe, w.Finding+" ("+w.Cure+")")
		} else {
			s.logger.Warn("dblock: check the database's set-up", "finding", w.Finding, "cure", w.Cure)
		}
	}
	if len(unsafe) > 0 {
		s.logger.Warn("dblock: the database may lose commits, and then a lock can have two holders", "settings", strings.Join(unsafe, "; "))
	}
}

// open refuses work on a closed store, and checks the names that the work is for.
func (s *Store) open(what string, names ...string) error {
	for _, name := range names {
		if err := check.Name(what, name); err != nil {
			return err
		}
	}
	return context.Cause(s.closed)
}
