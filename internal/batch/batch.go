// Package batch lets requests that arrive together share a statement. A [Sender] does so for
// requests of any kind, and a [Reader] is the simpler form for reads by key.
//
// No timer gathers the requests. A lone request is sent at once, and the requests that
// arrive while it is in flight are sent as one batch when it returns.
package batch

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/storage"
)

// stallAfter is how long a statement may hold up the requests behind it. After that, they are sent beside it.
const stallAfter = 20 * time.Millisecond

// A Call is one request to a Sender and, once Done has been called, its answer.
type Call[Q, R any] struct {
	Request Q
	// Key orders the calls of a batch. Two statements for the same key are never in flight together.
	Key storage.Key
	// Timeout bounds the statement that carries the request.
	Timeout time.Duration
	// Alone keeps the call out of every batch. It is for a call that may block, and would hold the others up.
	// A sender whose batches have one key ignores it.
	Alone bool
	// Done is called once, when the fields below are set. It must not block.
	Done func()

	// Sent is a moment before the request was first sent.
	Sent time.Time
	// Repeated is set if the request was sent in a batch, and then again alone.
	Repeated bool
	// Doubtful is set if that batch reported that it may have applied the request.
	Doubtful bool
	Result   R
	Err      error
}

// A Group is what one client's senders share. Its Tasks count their goroutines.
type Group struct {
	async.Tasks
	// Context is the parent of every statement's context.
	Context context.Context
}
