// Package store is the storage of a queue. It holds all of the queue's SQL, and it alone writes the queue's columns.
//
// The outbox, the webhooks and the sagas each have a table of their own that has those columns, which [Tables] describes.
// Each also has a table with one row for each queue. That row is the queue's lock.
//
//   - row.go has a row's states, and header.go their transitions.
//   - [Reader] and [Writer] are the operations of a queue transaction, which read.go and write.go implement.
//   - direct.go builds the statements that run outside a queue transaction: adding rows, and a holder's writes to its own row.
//   - inflow.go copies new rows into queues, and inflow_floors.go says from where to look for them.
//   - filling.go copies a row that is too large to give to all of its queues at once.
//   - poll.go finds out which queues have work, and throttle.go has a queue's pause and its rate.
//   - pending.go and deadletters.go list rows for an operator.
//   - template.go gives names to the states and the indexes in SQL, and sqlite.go, postgres.go and mysql.go have each engine's differences.
package store

import (
	"cmp"
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A Reader reads one queue's rows in a transaction. No operation waits for a row that another transaction has locked.
type Reader interface {
	// Due locks and returns the first rows that are ready and due, in the order in which they are to be served.
	Due(scan Scan) ([]Row, error)
	// Running returns every row that has a holder.
	Running() ([]Row, error)
	// Read returns those of the rows that exist.
	Read(seqs sqldb.IDs) ([]Row, error)
	// TryLock locks the rows that it can, and returns them. It also returns those that another transaction has locked,
	// as a handler's has after Complete. A row that is in neither no longer exists.
	TryLock(seqs sqldb.IDs) (rows map[int64]Row, busy map[int64]bool, err error)
	// AnyParked reports whether the queue has a parked row.
	AnyParked() (bool, error)

	// Heads returns the first row in each key's backlog, for the keys that have one.
	// Where keys are ordered, a backlog is all of a key's rows. Elsewhere it is the parked ones.
	// Each key is given with its floor, and rows with a lower seq are not seen.
	Heads(floors map[string]int64) (map[string]Head, error)
	// Backlog returns the rows of a key's backlog that come after a seq, and keeps other transactions from changing them.
	// Where keys are ordered, it stops at the first row that another transaction has locked. Elsewhere it leaves such rows out.
	Backlog(key string, after int64, limit int) ([]Row, error)

	// ID returns the id that the user knows a row by.
	ID(seq int64) (string, error)
}

// A Head is the first row in a key's backlog.
type Head struct {
	Seq    int64
	Parked bool
}

// A Position is a place in the order in which a queue's ready rows are served.
type Position struct {
	Due sqldb.Time
	Seq int64
}

// Position returns the row's place while it is ready.
func (r Row) Position() Position { return Position{Due: r.Due, Seq: r.Seq} }

// Compare is negative if p comes before other, and positive if it comes after.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Due, other.Due), cmp.Compare(p.Seq, other.Seq))
}

// A Scan says which of the due rows to read.
type Scan struct {
	Limit int
	// Floor leaves out the rows that come before it.
	Floor Position
	// SkipCrashed leaves out the rows whose last holder crashed.
	SkipCrashed bool
}

// A Writer changes rows that the same transaction has locked, or that no other transaction can want.
type Writer interface {
	// Claim makes rows the holder's, and returns them as they now are.
	Claim(rows []Row, holder int64) ([]Claimed, error)
	// SetSolo changes how running rows are marked.
	SetSolo(seqs sqldb.IDs, solo Solo) error
	// Record ends the attempt at running rows.
	Record(seqs sqldb.IDs, change Change) error
	// DeleteHeld deletes the rows that the holder still has. They need not have been read.
	DeleteHeld(seqs sqldb.IDs, holder int64) error
	// Delete deletes rows in any state.
	Delete(seqs sqldb.IDs) error

	// Park takes rows out of the scan for due rows, and Unpark puts them back.
	Park(seqs sqldb.IDs) error
	Unpark(seqs sqldb.IDs) error
	// Postpone makes rows ready, and due after a delay. It uses no attempt.
	Postpone(seqs sqldb.IDs, delay time.Duration) error
}

// A ReadWriter is one queue in one transaction.
type ReadWriter interface {
	Reader
	Writer
}

// Tables describes the tables of one package. Names and SQL are as in a template of [sqldb.DB.SQL].
type Tables struct {
	// Name is the package's name, and the namespace of its workers' leases.
	Name string
	// Work has the rows of every queue, and Queues has one row for each queue.
	Work, Queues string
	// Inflow, if it is set, has rows that have yet to be copied into the queues.
	Inflow string
	// Delays, if it is set, notes when a delayed row first fell due, before a failure overwrites its due time.
	Delays string
	// Rates, if it is set, has the bucket of each queue whose workers have a rate.
	Rates string

	// Body selects the four fields of a [Body].
	Body string
	// Ordered is set if a key's rows run one at a time, in order. Otherwise a key only limits how many run at once.
	Ordered bool
	// UniqueKey is set if the package finds rows by a unique key of its own, which on MySQL is then the primary key.
	// A repeated insert locks the row that it meets, so the application's transactions may have any row locked.
	UniqueKey bool
	// RestoreQueues is set if a queue's row has only an id, and is never deleted on purpose. A missing one is then made again.
	RestoreQueues bool
	// KeepFor, if it is set, is how long a row that is done stays, without its payload.
	// The table then has the columns "code" and "expires". Otherwise such a row is deleted.
	KeepFor time.Duration
}

// A Store is one package's queues in one database. It is safe for concurrent use.
type Store struct {
	Tables
	db        *sqldb.DB
	dialect   dialect
	templates templates

	inflowFloors inflowFloors
}

// New returns the store for these tables, which must exist.
func New(db *sqldb.DB, tables Tables) *Store {
	s := &Store{Tables: tables, db: db, dialect: dialects[db.Engine]}
	s.templates.names = s.names()
	return s
}

// KeepsDeadEntries reports whether scans can grow slow because the database keeps the index entries of finished rows.
func (s *Store) KeepsDeadEntries() bool { return s.dialect.keepsDeadEntries() }

// A dialect has the SQL in which the engines differ.
type dialect interface {
	// lockQueue takes a transaction's queue lock in its mode.
	lockQueue(Tx) (queueRow, error)
	// keepsDeadEntries reports whether the index entries of finished rows can stay, for the sake of an old snapshot.
	keepsDeadEntries() bool
	// inflowWriters lists the transactions that may be adding rows to the table of inflow.
	// It gives errors.ErrUnsupported where it cannot, and the floors of that table then stay at 0.
	inflowWriters(context.Context, *Store) (*writers, error)
	// floorOnServer returns an expression whose arguments are a [writers.server] and a floor. On any other server it is 0.
	floorOnServer() string
	// wantedKey returns the column wanted of the list c, in a form that an index can be searched and ordered by.
	wantedKey() string
	// noReadAhead returns a further condition, always true, for a lookup that wants only the first row of an ordered key.
	noReadAhead() string
	// indexedSeq returns the column seq as the secondary indexes have it.
	indexedSeq() string
	// updateTarget and deleteTarget return what follows the word UPDATE or DELETE, for rows that are found by an index hint.
	updateTarget(table, hint string) string
	deleteTarget(table, hint string) string
}

var dialects = map[sqldb.Engine]dialect{
	sqldb.SQLite:   sqlite{},
	sqldb.Postgres: postgres{},
	sqldb.MySQL:    mysql{},
}
