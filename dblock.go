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
// [Store.Transact] runs a transaction, and [Store.Serve] runs a program's workers and stops them cleanly. The packages outbox,
// webhook, barrier, saga, saga/sagahttp, undo and xa add transactions across services, on the same store, and ratelimit adds rate limits.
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
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/reap"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A Store is dblock's tables in one database. It is safe for concurrent use,
// and a process needs only one.
type Store struct {
	config
	hostHandle

	db        *sqldb.DB
	tables    storage.Tables
	leases    *lease.Client
	runs      jobs.RunStore
	schedules *jobs.ScheduleStore
	gates     jobs.Gates
	reaper    *reap.Reaper
	events    eventSender
	// attached has what opt-in packages keep for this store. See host.Host.Attach.
	attached sync.Map

	// See loop.Pacer for these two.
	wakeups  async.Broadcaster
	underway async.Tasks

	// A store stops in two stages. The context stopping ends when Shutdown or Close begins,
	// and no new work starts from then on. The context closed ends when Close begins, and so does all work.
	stopping, closed         context.Context
	markStopping, markClosed context.CancelCauseFunc
	closeOnce                sync.Once

	// ownWork counts dblock's own work, which ends by itself once the store is stopping. Close waits for it.
	ownWork async.Tasks
	// userWork counts locks, callbacks and workers, which only the user's code can end.
	// Shutdown waits for those, and Close does so only for a moment.
	userWork async.Tasks

	// mu guards grants, and is held while the store moves to another stage.
	mu sync.Mutex
	// grants has the locks that Close must end.
	grants map[*grant]struct{}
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

	s := &Store{config: cfg, grants: map[*grant]struct{}{}}
	if err := s.connect(ctx, db, prefix); err != nil {
		return nil, errs.Wrap(err, "opening the database")
	}
	level, err := s.migrateOwnTables(ctx)
	if err == nil {
		err = s.applyReservation(ctx)
	}
	if err != nil {
		s.db.Close()
		return nil, err
	}

	s.logWarnings()
	s.start(level)
	return s, nil
}

// connect finds out what the database is, unless WithDialect has said, and checks its settings.
func (s *Store) connect(ctx context.Context, pool *sql.DB, prefix sqldb.Prefix) (err error) {
	engine := storage.Handle(s.dialect).Engine()
	if engine == nil {
		engine, err = sqldb.Detect(ctx, pool)
		if err != nil {
			return err
		}
	}

	s.db, err = sqldb.Open(ctx, pool, engine, prefix)
	if err != nil {
		s.db.Close() // Open needs this even when it fails
		return err
	}
	s.tables = dialectOf(engine).Tables(s.db)
	return nil
}

// dialectOf returns the SQL for an engine. Every engine has a dialect.
func dialectOf(engine sqldb.Engine) storage.Dialect {
	for _, known := range []dialect.Dialect{dialect.SQLite, dialect.Postgres, dialect.MySQL} {
		handle := storage.Handle(known)
		if handle.Engine() == engine {
			return handle.Dialect()
		}
	}
	return nil
}

// start sets up the parts of a store whose tables are at the given level, and starts its reaper.
func (s *Store) start(level int64) {
	s.hostHandle = host.NewHandle[hostRuntime](storeRuntime{s})
	s.leases = lease.New(s.db, s.tables.Claims)
	s.runs = jobs.RunStore{Table: s.tables.Runs, KeepFor: defaultKeepFor, HolderFence: s.holderFence}
	s.schedules = jobs.NewScheduleStore(s.db, s.tables.Schedules, s.runs, &s.wakeups)
	s.reaper = &reap.Reaper{DB: s.db, Tables: s.tables, ReadLevel: s.readOwnLevel}
	s.reaper.SetLevel(level)
	s.events.start(s.logger, s.observers)

	s.stopping, s.markStopping = context.WithCancelCause(context.Background())
	s.closed, s.markClosed = context.WithCancelCause(context.Background())
	if s.reapInterval > 0 {
		s.ownWork.Go(s.reapUntilStopping)
	}
}

func (s *Store) applyReservation(ctx context.Context) error {
	switch s.reservation {
	case reserveAlways:
		return errs.Wrap(s.db.ReserveConnUntilClose(ctx), "reserving a connection")
	case reserveNever:
		s.db.NeverReserveConn()
	}
	return nil
}

// logWarnings logs what is amiss in the database's set-up. The settings that can lose a commit share one warning.
func (s *Store) logWarnings() {
	var unsafe []string
	for _, warning := range s.db.Warnings {
		if warning.Unsafe {
			unsafe = append(unsafe, warning.Finding+" ("+warning.Cure+")")
		} else {
			s.logger.Warn("dblock: check the database's set-up", "finding", warning.Finding, "cure", warning.Cure)
		}
	}
	if len(unsafe) > 0 {
		s.logger.Warn("dblock: the database may lose commits, and then a lock can have two holders",
			"settings", strings.Join(unsafe, "; "))
	}
}

// checkOpen gives ErrClosed if the store is closed.
func (s *Store) checkOpen() error { return context.Cause(s.closed) }

// checkCall checks the names that a call is for, and then that the store is open. The error calls a name what.
func (s *Store) checkCall(what string, names ...string) error {
	for _, name := range names {
		if err := check.Name(what, name); err != nil {
			return err
		}
	}
	return s.checkOpen()
}

// pacer returns what the store's long-running loops need to wait, and to know when to stop.
func (s *Store) pacer() loop.Pacer {
	return loop.Pacer{
		Stopping: s.stopping,
		Closed:   s.closed,
		Warn:     s.events.warn,
		Wakeups:  &s.wakeups,
		Underway: &s.underway,
	}
}
