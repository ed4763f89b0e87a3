// Package queue is the engine for work that falls due: an outbox's deliveries, a webhook's notices, and sagas.
//
// A piece of work is a row in a queue. A worker holds one lock, and marks the rows that it takes with that
// lock's number, so no row needs renewing. It takes and settles rows in turns: transactions that go one at a time for each queue.
//
//	           ┌─── failed, handed back, or its holder died ───┐
//	           ▼                                               │
//	new ──▶ Ready ──────────────── taken ────────────────▶ Running ──▶ deleted, or Done
//	         │ ▲ ▲                                           ▲ │
//	         │ │ └────────── redriven ─────────── Dead ◀─────┼─┘
//	         ▼ │ its key is free                             │
//	        Parked ──────────────────────────────────────────┘
package queue

import (
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// A State is how a row stands. The numbers are stored.
type State int64

// The states.
const (
	// Ready is to be taken once it is due.
	Ready State = iota
	// Running has a holder, which may not have started it yet.
	Running
	// Parked is out of the scan for what is due, until something else has happened.
	Parked
	// Dead waits for an operator.
	Dead
	// Done is remembered until it expires.
	Done
)

// Solo says whether a row is to run by itself. The numbers are stored.
type Solo int64

// The kinds of Solo.
const (
	Together Solo = iota
	// Single was in a batch that failed for good, and goes in a batch of its own.
	Single
	// Alone is running with nothing beside it, so a crash would be its own doing.
	Alone
)

// A Row is what the engine knows of a piece of work.
type Row struct {
	Seq   int64
	Key   string
	State State
	Due   sqldb.Time
	Size  int64
	// Holder is 0 unless it is running. Claims counts the times that it has been taken, and so fences a late write.
	Holder, Claims int64
	// Attempts includes the one that is running. Crashes counts those in a row that ended in its holder's death.
	Attempts, Crashes int64
	Solo              Solo
	// Completed is set by the handler's own transaction.
	Completed bool
	// Now is when it was read.
	Now sqldb.Time
}

// A Body is what a handler is given.
type Body struct {
	ID               string
	Headers, Payload []byte
	Created          sqldb.Time
}

// Tables describes one package's tables. Names and SQL are as in a template.
type Tables struct {
	// Name is the package's, and that of its locks' namespace.
	Name         string
	Work, Queues string
	// Inflow, if set, has rows that have yet to be moved into the queues.
	Inflow string
	// Body selects the fields of a Body.
	Body string
	// Ordered has a key's rows run one at a time, in order. Otherwise a key only limits how many run at once.
	Ordered bool
	// Shared is set if others than a turn may lock any row. Its primary key on MySQL is then not seq.
	Shared bool
	// RestoreQueues is set if a queue's row has only an id, and is never deleted on purpose. It is then made again if it is missing.
	RestoreQueues bool
	// Delays, if set, is a table that notes when a delayed row first fell due, before a failure overwrites that.
	Delays string
	// KeepFor, if set, is how long a row that is done stays, with no payload. Such rows also have the columns "code" and "expires".
	KeepFor time.Duration
}

// An Engine works on one package's tables, for one store.
type Engine struct {
	Tables
	*optin.WorkerLeases
	DB *sqldb.DB

	poller poller
	// isolating is the worker that has a suspect running, if any.
	isolating atomic.Pointer[Worker]
}

// New returns the store's engine for these tables.
func New(h optin.Host, t Tables) *Engine {
	return h.Attach(t.Name, func() any {
		e := &Engine{Tables: t, WorkerLeases: &optin.WorkerLeases{Host: h, Name: t.Name}, DB: h.DB()}
		e.poller.engine = e
		return e
	}).(*Engine)
}

// QueueID returns the id of the queue that has these names. The way in which it does so is part of the stored format.
func QueueID(name, part string) int64 {
	sum := sha256.Sum256([]byte(name + "\x00" + part))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}
