// Package optin has what the opt-in packages have in common: opening their tables in a store, working
// in their caller's transaction, the leases by which their workers show that they are alive, and the database's clock.
package optin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/migrations"
)

// DefaultKeepFor is how long finished work is remembered, unless the user says otherwise.
const DefaultKeepFor = 30 * 24 * time.Hour

// A Host is a store as an opt-in package sees it.
type Host = host.Host[*dblock.Lock, dblock.LockOption, dblock.Claim, dblock.Event]

// Open brings the tables of a migration set up to date, and returns the store's Host.
func Open(ctx context.Context, store *dblock.Store, set migrations.Line) (Host, error) {
	if store == nil {
		return nil, errs.Invalid("the store is nil")
	}
	h := host.Of(store)
	if ctx.Value(lookingKey{}) != nil {
		return lookingHost{h}, h.CheckTables(ctx, migrate.Handle(set).Set())
	}
	return h, h.Migrate(ctx, migrate.Handle(set).Set())
}

// RollbackOnError calls fn, which works in the caller's transaction, and rolls that transaction back on any error.
// MySQL may already have ended it, and would then commit the caller's next statements one by one.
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

// WriteOnce is for a write that must not be repeated. It retries as long as the write is known
// not to have happened, and gives ErrUnknownOutcome as soon as it may have.
func WriteOnce(ctx context.Context, write func(context.Context) error) error {
	var doubt error
	err := sqldb.Retry(ctx, func() error {
		_, err := sqldb.CallWithTimeout(ctx, sqldb.Timeout, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, write(ctx)
		})
		if sqldb.KindOf(err).InDoubt() {
			doubt = fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, err.Error())
			return nil // which ends the retries
		}
		return err
	})
	return errs.Join(doubt, err)
}

// ErrorText returns a handler's error in a form that any row and any terminal can take.
func ErrorText(err error) string {
	const limit = 1024
	text := err.Error()
	text = text[:min(len(text), limit)]
	return check.Clip(strings.ReplaceAll(text, "\x00", `\0`), limit)
}
