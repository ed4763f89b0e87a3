// Package barrier keeps a request that is repeated, early or late from doing harm. It is for the receiving side, in its own database.
//
// Each method is called first in the transaction that would do the work, and says whether to do
// it. Commit that transaction whenever there is no error, even if the answer is false. On any error
// it has been rolled back. A call that meets an open transaction on its key waits for that to end.
//
// [Barrier.First] is an inbox. The others guard a step of a saga, or of Try-Confirm-Cancel:
//
//	committed so far | Try or Do    | Confirm      | Cancel
//	nothing          | true         | ErrNotTried  | false, and the key is cancelled
//	tried            | false        | true         | true
//	confirmed        | false        | false        | ErrConfirmed
//	cancelled        | ErrCancelled | ErrCancelled | false
//
// A key that is tried is remembered until it is confirmed or cancelled. So the rows of [Barrier.Do], which has no
// Confirm, stay for good unless [KeepFor] is given. Every other mark is forgotten 30 days after its last repeat.
//
// Under any concurrency a call answers by this table, or fails with the database's own
// retryable error. At the default isolation levels that takes a rival which rolls back.
package barrier

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/migrations"
)

// The requests that are out of turn.
var (
	// ErrCancelled means that a Try, a Do or a Confirm came after the key's Cancel.
	ErrCancelled = errors.New("dblock: the key has been cancelled")
	// ErrConfirmed means that a Cancel came after the key's Confirm.
	ErrConfirmed = errors.New("dblock: the key has been confirmed")
	// ErrNotTried means that a Confirm came with no Try before it.
	ErrNotTried = errors.New("dblock: the key has not been tried")
)

// A Barrier is the barrier's table in one store. It is safe for concurrent use, and ends with the store.
type Barrier struct {
	host    optin.Host
	keepFor time.Duration
	// doExpires is set if the user has chosen keepFor. Only then may a key be forgotten while it can still be cancelled.
	doExpires bool
}

// An Option shapes [Open].
type Option interface{ apply(*Barrier) error }

type option func(*Barrier) error

func (o option) apply(b *Barrier) error { return o(b) }

// KeepFor sets how long a request is remembered after its last repeat. The default is 30 days.
//
// It also lets the keys of [Barrier.Do] expire, which by default they never do. A Cancel that comes later answers false
// and undoes nothing, so d must outlast the longest saga. A Try is remembered until it is confirmed or cancelled, whatever d is.
func KeepFor(d time.Duration) Option {
	return option(func(b *Barrier) error {
		b.keepFor = d
		b.doExpires = true
		return check.Positive("KeepFor", d)
	})
}

// Open returns a barrier on the store's database. It creates or upgrades the table if that needs
// it, and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...Option) (_ *Barrier, err error) {
	b := &Barrier{keepFor: optin.DefaultKeepFor}
	if err := check.Options(opts, b, Option.apply); err != nil {
		return nil, err
	}
	if b.host, err = optin.Lend(ctx, store, migrations.Barrier); err != nil {
		return nil, err
	}
	b.host.AddSweep(newSweep(b.host.DB()))
	return b, nil
}

// First reports whether this is the first time that id is seen in scope, which is usually the
// consumer's name. Each of them, like a key, is 1 to 512 bytes of UTF-8 without NUL.
func (b *Barrier) First(ctx context.Context, tx dblock.Tx, scope, id string) (bool, error) {
	return b.pass(ctx, tx, scope, id, cmp.Or(check.Name("scope", scope), check.Name("id", id)), row.see)
}

// Do is [Barrier.Try] for work that needs no Confirm. It can be cancelled at any later time, so its row
// stays for good, unless [KeepFor] is given. Try with Confirm keeps the table bounded with no such limit.
func (b *Barrier) Do(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.pass(ctx, tx, "", key, check.Name("key", key), func(r row) (bool, error) { return r.try(b.doExpires) })
}

// Try reports whether to reserve. It gives [ErrCancelled] if the key's Cancel has come first.
func (b *Barrier) Try(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.pass(ctx, tx, "", key, check.Name("key", key), func(r row) (bool, error) { return r.try(false) })
}

// Confirm reports whether to make a reservation final. It gives [ErrNotTried] or [ErrCancelled] if there is none.
func (b *Barrier) Confirm(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.pass(ctx, tx, "", key, check.Name("key", key), func(r row) (bool, error) {
		if fresh, err := r.lock(confirmed, true); fresh || err != nil {
			return false, cmp.Or(err, ErrNotTried) // the rollback takes the row away
		}
		return r.end(confirmed, cancelled, ErrCancelled)
	})
}

// Cancel reports whether there is a reservation to release. If there is none, it keeps a late Try
// from making one, once tx has committed. It gives [ErrConfirmed] if it is too late.
func (b *Barrier) Cancel(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.pass(ctx, tx, "", key, check.Name("key", key), func(r row) (bool, error) {
		if fresh, err := r.lock(cancelled, true); fresh || err != nil {
			return false, err
		}
		return r.end(cancelled, confirmed, ErrConfirmed)
	})
}

func (r row) try(expires bool) (bool, error) {
	if fresh, err := r.lock(tried, expires); fresh || err != nil {
		return fresh, err
	}
	if !expires {
		if err := r.keepWhileTried(); err != nil {
			return false, err
		}
	}
	if err := r.extend(); err != nil {
		return false, err
	}
	return false, r.refuseIf(cancelled, ErrCancelled)
}

// end moves a row that is tried to a final state, and refuses one that is in the other.
func (r row) end(to, other state, tooLate error) (bool, error) {
	if moved, err := r.move(tried, to); moved || err != nil {
		return moved, err
	}
	if err := r.extend(); err != nil {
		return false, err
	}
	return false, r.refuseIf(other, tooLate)
}

func (b *Barrier) pass(ctx context.Context, tx dblock.Tx, scope, id string, invalid error, decide func(row) (bool, error)) (work bool, err error) {
	r := row{ctx: ctx, db: b.host.DB(), tx: tx, scope: []byte(scope), id: []byte(id), keepFor: b.keepFor}
	err = optin.RollbackOnError(tx, func() (err error) {
		if err = cmp.Or(invalid, b.host.Err()); err == nil {
			work, err = decide(r)
		}
		return errs.Wrap(err, "passing the barrier")
	})
	if errors.Is(err, ErrCancelled) || errors.Is(err, ErrConfirmed) {
		r.extendAfterRollback()
	}
	return work && err == nil, err
}
