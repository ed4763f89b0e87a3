// Package optin has what every opt-in package does with a store, and with its caller's transaction.
package optin

import (
	"context"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/migrations"
)

// A Host is what a store lends.
type Host = host.Host[*dblock.Lock, dblock.LockOption, dblock.Claim, dblock.Event]

// Lend brings a line's tables up to date, and returns what store lends.
func Lend(ctx context.Context, store *dblock.Store, line migrations.Line) (Host, error) {
	if store == nil {
		return nil, errs.Invalid("the store is nil")
	}
	h := host.Of(store)
	return h, h.Migrate(ctx, migrate.Handle(line).Line())
}

// RollbackOnError calls fn, which works in the caller's transaction, and rolls that back on any error.
// MySQL may already have ended it, and would commit the caller's next statements one by one.
func RollbackOnError(tx dblock.Tx, fn func() error) error {
	if tx == nil {
		return errs.ErrNilTx
	}
	err := fn()
	if err != nil {
		_ = tx.Rollback()
	}
	return err
}

// Once retries a write that must not be repeated, until it may have happened. That gives ErrUnknownOutcome.
func Once(ctx context.Context, write func(context.Context) error) error {
	var doubt error
	err := sqldb.Retry(ctx, func() error {
		_, err := sqldb.Within(ctx, sqldb.Timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, write(ctx) })
		if sqldb.KindOf(err).InDoubt() {
			doubt, err = fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, err.Error()), nil
		}
		return err
	})
	return errs.Join(doubt, err)
}

// DefaultKeepFor is how long finished work is remembered, unless the user says otherwise.
const DefaultKeepFor = 30 * 24 * time.Hour
