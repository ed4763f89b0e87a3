// Package barrier keeps a request that is repeated, early or late from doing harm.
// It is for the service that receives the requests, and records them in that service's own database.
//
// Call a method first in the transaction that would do the request's work. The method reports whether to do that work.
// Commit the transaction whenever there is no error, even if the answer is false. On any error the method has rolled
// the transaction back. If another open transaction has used the same key, the call waits for that transaction to end.
//
// [Barrier.First] is an inbox: it lets each message through once. The other methods guard a step of a saga, or of
// Try-Confirm-Cancel. Their answers depend on what has been committed for the key:
//
//	committed so far | Try or Do    | Confirm      | Cancel
//	nothing          | true         | ErrNotTried  | false, and the key is cancelled
//	tried            | false        | true         | true
//	confirmed        | false        | false        | ErrConfirmed
//	cancelled        | ErrCancelled | ErrCancelled | false
//
// A key that is tried is remembered until it is confirmed or cancelled. The keys of [Barrier.Do], which has no Confirm,
// therefore stay for good unless [KeepFor] is given. Everything else is by default forgotten 30 days after its last repeat.
//
// Under any concurrency, a call either answers by this table or fails with the database's own retryable error.
// At the default isolation levels, that error occurs only if a concurrent transaction on the key rolls back.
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

// The errors for requests that come out of order.
var (
	// ErrCancelled means that a Try, a Do or a Confirm came after the key's Cancel.
	ErrCancelled = errors.New("dblock: the key has been cancelled")
	// ErrConfirmed means that a Cancel came after the key's Confirm.
	ErrConfirmed = errors.New("dblock: the key has been confirmed")
	// ErrNotTried means that a Confirm came with no Try before it.
	ErrNotTried = errors.New("dblock: the key has not been tried")
)

// A Barrier records requests in a table of the store's database.
// It is safe for concurrent use, and can be used until its store is closed.
type Barrier struct {
	host    optin.Host
	keepFor time.Duration
	// doLifetime is the lifetime of the keys of Do. Those can still be
	// cancelled, so they expire only if the user has chosen keepFor.
	doLifetime lifetime
}

// An Option configures [Open].
type Option interface{ apply(*Barrier) error }

type option func(*Barrier) error

func (o option) apply(b *Barrier) error { return o(b) }

// KeepFor sets how long a request is remembered after its last repeat. The default is 30 days.
//
// KeepFor also lets the keys of [Barrier.Do] expire, which by default they never do. A Cancel that comes after its key has
// expired answers false and undoes nothing, so d must outlast the longest saga. A key of [Barrier.Try] is remembered
// until it is confirmed or cancelled, whatever d is.
func KeepFor(d time.Duration) Option {
	return option(func(b *Barrier) error {
		b.keepFor = d
		b.doLifetime = expiring
		return check.Positive("KeepFor", d)
	})
}

// Open returns a barrier on the store's database. It creates or upgrades the barrier's table if necessary.
// Under [dblock.WithoutMigrations] it returns [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...Option) (*Barrier, error) {
	b := &Barrier{
		keepFor:    optin.DefaultKeepFor,
		doLifetime: permanent,
	}
	if err := check.Options(opts, b, Option.apply); err != nil {
		return nil, err
	}

	host, err := optin.Open(ctx, store, migrations.Barrier)
	if err != nil {
		return nil, err
	}
	b.host = host
	host.AddSweep(sweepOfExpiredRows(host.DB()))
	return b, nil
}

// First reports whether this is the first time that id is seen in scope. The scope is usually the consumer's name.
// A scope and an id, like the key of the other methods, are each 1 to 512 bytes of UTF-8 without NUL.
func (b *Barrier) First(ctx context.Context, tx dblock.Tx, scope, id string) (bool, error) {
	invalid := cmp.Or(check.Name("scope", scope), check.Name("id", id))
	return b.pass(ctx, tx, rowKey{scope: scope, id: id}, invalid, firstRule)
}

// Do is [Barrier.Try] for work that needs no Confirm. The work can be cancelled at any later time, so the key's row stays
// for good unless [KeepFor] is given. Try and Confirm keep the table bounded without limiting the time for a Cancel.
func (b *Barrier) Do(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.passStep(ctx, tx, key, tryRule(b.doLifetime))
}

// Try reports whether to make the key's reservation. It returns [ErrCancelled] if the key's Cancel has come first.
func (b *Barrier) Try(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.passStep(ctx, tx, key, tryRule(permanent))
}

// Confirm reports whether to make the key's reservation final.
// It returns [ErrNotTried] if no reservation was made, and [ErrCancelled] if the key has been cancelled.
func (b *Barrier) Confirm(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.passStep(ctx, tx, key, confirmRule)
}

// Cancel reports whether to release the key's reservation. If no reservation was made, Cancel keeps a late Try
// from making one, once tx has committed. It returns [ErrConfirmed] if the key has been confirmed.
func (b *Barrier) Cancel(ctx context.Context, tx dblock.Tx, key string) (bool, error) {
	return b.passStep(ctx, tx, key, cancelRule)
}

// passStep is pass for the key of a step. Such a key has the empty scope, which First refuses, so the two never collide.
func (b *Barrier) passStep(ctx context.Context, tx dblock.Tx, key string, decide rule) (bool, error) {
	return b.pass(ctx, tx, rowKey{id: key}, check.Name("key", key), decide)
}

// pass applies a rule to a key's row in tx, and rolls tx back on any error.
// invalid is the result of checking the key. It is reported here so that it, too, rolls tx back.
func (b *Barrier) pass(ctx context.Context, tx dblock.Tx, key rowKey, invalid error, decide rule) (bool, error) {
	r := row{
		db:      b.host.DB(),
		tx:      tx,
		key:     key,
		keepFor: b.keepFor,
	}

	var doWork bool
	err := optin.RollbackOnError(tx, func() error {
		err := cmp.Or(invalid, b.host.Err())
		if err == nil {
			doWork, err = decide(ctx, r)
		}
		return errs.Wrap(err, "passing the barrier")
	})

	// A refused request is a repeat too, but the rollback has undone its extension of the row's expiry.
	if errors.Is(err, ErrCancelled) || errors.Is(err, ErrConfirmed) {
		r.extendExpiryAfterRollback(ctx)
	}
	if err != nil {
		return false, err
	}
	return doWork, nil
}
