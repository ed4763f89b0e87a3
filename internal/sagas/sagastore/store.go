// Package sagastore keeps sagas in their tables. A saga is a row of a queue, with columns of its own for its progress and its state.
// This package has the SQL for those columns, and leaves the queue's columns to the queue's store.
//
//   - record.go has the row, and overdue.go how a reader tells from it that nobody is driving the saga.
//   - read.go and list.go read rows, and save.go writes them. Every write is conditional on a [Stamp].
//   - items.go has the rows in which a saga keeps its items.
//   - start.go starts a saga in the caller's transaction, signals.go has the signals, and marker.go guards a Local step's transaction.
//   - sqlite.go, postgres.go and mysql.go have each engine's differences.
package sagastore

import (
	"context"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// Tables describes the sagas to the queue. A worker is given only a saga's id, since the driver has to read the row in any case.
var Tables = store.Tables{
	Name:      "saga",
	Work:      "{sagas}",
	Queues:    "{saga_queues}",
	Body:      "id, NULL, NULL, created",
	UniqueKey: true,
}

// QueueID returns the id of the queue that has the sagas of a name.
func QueueID(name string) int64 { return store.QueueID(name, "") }

// A Store is one process's access to the rows of every saga. Reads and writes that arrive together share statements.
type Store struct {
	db      *sqldb.DB
	queues  *store.Store
	dialect dialect

	summaries batch.Reader[Ref, Summary]
	records   batch.Reader[Ref, Record]
	senders   batch.Group
	saves     batch.Sender[Save, saveResult]
}

// New returns a store on the queue's store for [Tables].
func New(db *sqldb.DB, queues *store.Store) *Store {
	s := &Store{db: db, queues: queues, dialect: dialects[db.Engine]}
	s.summaries.Read = s.readSummaries
	s.records.Read = s.readRecords

	const mostSaves = 256
	s.senders.Context = context.Background()
	s.saves.Init(&s.senders, mostSaves, 1, s.saveAll, func(result saveResult) (again, doubtful bool) {
		return result == skipped, false
	})
	return s
}

// A dialect has the SQL in which the engines differ.
type dialect interface {
	// insertUnlessTaken adds a saga in the caller's transaction, unless its id is taken.
	// It reports whether the id is taken by a saga whose first state has other JSON.
	insertUnlessTaken(ctx context.Context, s *Store, tx sqldb.Execer, record Record) (differs bool, err error)
	// awaitStart returns once no other transaction has an uncommitted start of this saga.
	awaitStart(s *Store, exec Exec, name, id string) error
	// logsWholeRows reports whether an update costs as much as its row is large, even if the large columns stay as they are.
	logsWholeRows() bool
	// progressContains is the condition that the column progress contains an argument.
	progressContains() string
	// updateAndUnmark runs an update, and deletes a marker if the update has changed a row. It reports whether it has.
	updateAndUnmark(s *Store, session *sqldb.Session, update statement, marker Marker) (bool, error)
}

var dialects = map[sqldb.Engine]dialect{
	sqldb.SQLite:   sqlite{},
	sqldb.Postgres: postgres{},
	sqldb.MySQL:    mysql{},
}

// standard has the SQL that most engines share. Each dialect embeds it, and replaces what differs.
type standard struct{}

// An Exec runs a statement in a transaction, which is dblock's own or the caller's, and returns the number of rows that it changed.
type Exec func(query string, args ...any) (int64, error)

// ExecIn returns an Exec for the caller's transaction.
func (s *Store) ExecIn(ctx context.Context, tx sqldb.Execer) Exec {
	callerTx := s.db.InCallerTx(tx)
	return func(query string, args ...any) (int64, error) { return callerTx.Exec(ctx, query, args...) }
}

// A statement is a template with its arguments.
type statement struct {
	template string
	args     []any
}
