package store

import (
	"crypto/sha256"
	"database/sql"
	"encoding/binary"

	"github.com/dblock/dblock/internal/sqldb"
)

// A State says where a row is in its life. The numbers are stored.
//
//	           ┌──── failed, released, or its holder died ─────┐
//	           ▼                                               │
//	new ──▶ Ready ─────────────── claimed ───────────────▶ Running ──▶ deleted, or Done
//	         │ ▲ ▲                                           ▲ │
//	         │ │ └────────── redriven ─────────── Dead ◀─────┼─┘
//	         ▼ │ its key is free                             │
//	        Parked ──────────────────────────────────────────┘
//
// The holder of a saga also parks its own running row, while the saga awaits a signal.
type State int64

// The states.
const (
	// A Ready row may be claimed once it is due.
	Ready State = iota
	// A Running row has a holder, which may not have started it yet.
	Running
	// A Parked row is left out of the scan for due rows, because it waits for an earlier row of its key, or for a signal.
	Parked
	// A Dead row is a dead letter, which waits for an operator.
	Dead
	// A Done row is remembered until it expires.
	Done
	// A Filling row has yet to be given its body, and is then ready: see filling.go.
	Filling
)

// Solo says whether a row is to run apart from other rows. The numbers are stored.
type Solo int64

// The kinds of Solo.
const (
	// Together is the usual case.
	Together Solo = iota
	// OwnBatch marks a row whose batch has failed for good. The row is tried in a batch of its own, to find out whose fault that was.
	OwnBatch
	// Alone marks a row that is running with no other row of its worker beside it, so that a crash can make it a dead letter.
	Alone
	// OnTrial marks a row that was in a crash, and is running again beside rows that were not. Another crash delays it.
	OnTrial
)

// A Row is what a queue knows of one piece of work.
type Row struct {
	Header
	// Seq is unique in the table, and gives the order of a key's rows.
	Seq int64
	// Key is empty if the row has none.
	Key string
	// Size is that of the body, in bytes.
	Size int64
	// Attempts includes the attempt that is running.
	Attempts int64
	Solo     Solo
	// Completed is set once a handler's own transaction has recorded its success.
	Completed bool
	// ReadAt is the database's time when the row was read.
	ReadAt sqldb.Time
}

// A Body is the part of a row that only its handler needs.
type Body struct {
	ID      string
	Headers []byte
	Payload []byte
	Created sqldb.Time
}

// Claimed is a row that has just been claimed.
type Claimed struct {
	Row
	Body
}

const rowColumns = `seq, work_key, state, due, size, holder, claims, attempts, crashes, solo, completed, (SELECT {time})`

func scanRow(rows *sql.Rows) (Row, error) {
	var row Row
	var completed int64
	// The conversions spare database/sql the use of reflection, on the queue's hottest path.
	err := rows.Scan(
		&row.Seq, &row.Key, (*int64)(&row.State), (*int64)(&row.Due), &row.Size, &row.Holder, &row.Claims,
		&row.Attempts, &row.Crashes, (*int64)(&row.Solo), &completed, (*int64)(&row.ReadAt),
	)
	row.Completed = completed != 0
	return row, err
}

// Seqs returns the seq of each row.
func Seqs(rows []Row) sqldb.IDs {
	seqs := make(sqldb.IDs, len(rows))
	for i, row := range rows {
		seqs[i] = row.Seq
	}
	return seqs
}

// QueueID returns the id of the queue that has these names. The hash is part of the stored format.
func QueueID(name, part string) int64 {
	sum := sha256.Sum256([]byte(name + "\x00" + part))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}
