// Package protocol has what the soak's tests and their worker processes must agree on.
package protocol

import "time"

// TTL is the lease of the workers' locks. The lengths of most faults are measured against it.
const TTL = time.Second

// The workloads, which a worker's -work flag names.
const (
	// Locks is locks of every kind, guarded writes, jobs and swaps.
	Locks = "locks"
	// Messages is publishing to an outbox, and consuming from it.
	Messages = "messages"
	// Sagas is transfers of money by saga.
	Sagas = "sagas"
	// Limits is requests to a rate limiter.
	Limits = "limits"
	// XA is transfers of money among three databases, by two-phase commit.
	XA = "xa"
	// Undo is transfers of money between two databases, by sagas whose participants have automatic undo behind sagahttp.
	Undo = "undo"
)

// LimitInterval is the time between two events that the workload Limits is allowed. Its burst is one, so any event too many shows.
const LimitInterval = 100 * time.Millisecond

// Wallets is how many wallets each bank of the workload Undo has. They are few, so that many open sagas share each.
const Wallets = 3

// The faults that must come from inside a worker's process. A test orders one by writing its name, as a line, to the
// worker's standard input. The worker reports it under the same name once it has happened.
const (
	// RequestLost fails the next commit without running it. It is for SQLite, which has no network to break.
	RequestLost = "request lost"
	// ReplyLost runs the next commit, and reports a failure all the same. It is for SQLite.
	ReplyLost = "reply lost"
	// Latency delays the replies to commits for a while. It is for SQLite.
	Latency = "latency"
	// FileFull keeps SQLite's file from growing for a while.
	FileFull = "file full"
	// PoolUsedUp takes every connection of the pool for longer than a TTL.
	PoolUsedUp = "pool used up"
	// LateCommit keeps a transaction that has published open for most of a TTL, while later messages are delivered.
	LateCommit = "late commit"
	// GracefulStop shuts the store down, or closes it. The worker does nothing more after that.
	GracefulStop = "graceful stop"
)
