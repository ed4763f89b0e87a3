package sqldb

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/errs"
)

// seatsIn returns how many long transactions a pool of this size may have open. A size of 0 is no limit.
func seatsIn(size int) int {
	switch {
	case size == 0:
		return math.MaxInt
	case size >= minPoolToReserve:
		return size - 2 // one connection is reserved, and one is for short statements
	}
	return max(size-1, 1)
}

// seatKey finds, in a context, the seat that its caller has. The value is a channel that is closed when the seat is left.
type seatKey struct{ seats *async.Turnstile }

func (db *DB) seatTurnstile() *async.Turnstile {
	if db.file != nil {
		return &db.file.gate.seats
	}
	return db.seats
}

// seatOf returns a channel that is closed when the caller leaves its seat, or nil if ctx has no seat now.
func (db *DB) seatOf(ctx context.Context) <-chan struct{} {
	left, _ := ctx.Value(seatKey{db.seatTurnstile()}).(chan struct{})
	select {
	case <-left:
		return nil
	default:
		return left
	}
}

// Seat waits until a long transaction may begin, which is one that runs the user's code. Those never fill the pool, so
// the short statements that they wait for always get a connection. On SQLite there is one seat for each file.
//
// The transaction's work must use the context that is returned. The caller calls leave when the transaction has ended.
func (db *DB) Seat(ctx context.Context) (seated context.Context, leave func(), err error) {
	if err := db.MayWrite(ctx); err != nil {
		return nil, nil, err
	}
	if db.seatOf(ctx) != nil {
		return ctx, func() {}, nil // a caller that waited for a second seat could be waiting for itself
	}
	seats := db.seatTurnstile()
	if err := seats.Enter(ctx); err != nil {
		return nil, nil, Mark(Starved, fmt.Errorf("waiting for other transactions to leave room in the connection pool: %w", err))
	}
	if db.file != nil {
		db.file.gate.yieldToOtherProcesses(ctx)
	}
	left := make(chan struct{})
	leave = sync.OnceFunc(func() {
		close(left)
		if db.file != nil {
			db.file.gate.seatLeft = time.Now()
		}
		seats.Leave()
	})
	return context.WithValue(ctx, seatKey{seats}, left), leave, nil
}

// ownWriterPatience is how long MayWrite waits, in case its caller is only a goroutine that the transaction has started.
const ownWriterPatience = time.Second

// MayWrite refuses a write to a SQLite file from inside a long transaction on that file, since each would wait for the other.
func (db *DB) MayWrite(ctx context.Context) error {
	if db.file == nil {
		return nil
	}
	left := db.seatOf(ctx)
	if left == nil {
		return nil
	}
	select {
	case <-left:
		return nil
	case <-ctx.Done():
		return Mark(Starved, ctx.Err())
	case <-time.After(ownWriterPatience):
		return errs.Invalid("SQLite has one writer at a time, and that is the transaction that this call is made from: " +
			"write through that transaction, or make the call outside it, as in a step that is not Local")
	}
}
