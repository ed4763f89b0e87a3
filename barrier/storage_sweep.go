package barrier

import (
	"context"

	"github.com/dblock/dblock/internal/sqldb"
)

// Earlier releases gave every row of Do an expiry, and did not record whether the user had asked for one. Such a row is tried,
// has an expiry, and counts its uses from 0. A row of Do whose expiry was asked for counts them from expiryChosen, so they stay negative.
const expiryChosen = -1 << 62

// firstUses returns the column "uses" for a new row that has an expiry.
func firstUses(initial state) int64 {
	if initial == tried {
		return expiryChosen
	}
	return 0
}

// newSweep deletes the rows that have expired, but not those that can still be cancelled and whose expiry nobody is known to have chosen.
// It takes the expiry from those instead, so the delete, which is conditional on the expiry, passes them over.
func newSweep(db *sqldb.DB) sqldb.Sweep {
	const scopeAt, idAt, stateAt, usesAt = 0, 1, 3, 4
	return sqldb.Sweep{
		Table:  "{barrier}",
		Key:    []string{"scope", "id"},
		Stamps: []string{"expires", "state", "uses"},
		Bytes:  []string{"scope", "id"},
		Dead:   "true",
		Expiry: "expires",
		Before: func(ctx context.Context, dead sqldb.List) error {
			var keys [][]any
			for _, values := range dead.Rows {
				if values[stateAt] == int64(tried) && values[usesAt].(int64) >= 0 {
					keys = append(keys, []any{values[scopeAt], values[idAt]})
				}
			}
			return keepForGood(ctx, db, keys)
		},
	}
}

// keepForGood takes the expiry from the rows that have these keys, if they are still tried.
// Each row has a commit of its own, because a transaction that locked several could deadlock with a user's.
func keepForGood(ctx context.Context, db *sqldb.DB, keys [][]any) error {
	for _, key := range keys {
		if _, err := db.Exec(ctx, db.SQL(noExpiry), int64(tried), key[0], key[1]); err != nil {
			return err
		}
	}
	return nil
}
