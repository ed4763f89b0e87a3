package barrier

import (
	"context"

	"github.com/dblock/dblock/internal/sqldb"
)

// A row that is tried can still be cancelled, so it may be deleted only if the user has chosen its expiry with KeepFor.
// Earlier releases gave every row of Do an expiry, and did not record whether the user had chosen it.
//
// The column "uses" tells the two kinds of row apart. An earlier release's row counts its uses from 0.
// A tried row whose expiry was chosen counts them from chosenExpiryUses, so they stay negative.
const chosenExpiryUses = -1 << 62

// initialUses returns the column "uses" for a new row that has an expiry.
func initialUses(initial state) int64 {
	if initial == stateTried {
		return chosenExpiryUses
	}
	return 0
}

// sweepOfExpiredRows returns the sweep by which the store's reaper deletes the rows that have expired.
func sweepOfExpiredRows(db *sqldb.DB) sqldb.Sweep {
	return sqldb.Sweep{
		Table:          "{barrier}",
		Key:            []string{"scope", "id"},
		VersionColumns: []string{"expires", "state", "uses"},
		ByteColumns:    []string{"scope", "id"},
		Dead:           "true",
		Expiry:         "expires",
		BeforeDelete: func(ctx context.Context, expired sqldb.List) error {
			return spareCancellableRows(ctx, db, expired)
		},
	}
}

// These are the positions of the columns in an expired row, which has the sweep's Key and then its Stamps.
const (
	scopeColumn = 0
	idColumn    = 1
	stateColumn = 3
	usesColumn  = 4
)

// spareCancellableRows removes the expiry from the rows that are tried, and whose expiry nobody is known to have chosen.
// The sweep's delete is conditional on the expiry, and therefore passes over those rows.
func spareCancellableRows(ctx context.Context, db *sqldb.DB, expired sqldb.List) error {
	for _, values := range expired.Rows {
		if values[stateColumn] != int64(stateTried) {
			continue
		}
		expiryWasChosen := values[usesColumn].(int64) < 0
		if expiryWasChosen {
			continue
		}

		// Each row has a commit of its own, because a transaction that locked several rows could deadlock with a user's.
		_, err := db.Exec(ctx, db.SQL(removeExpirySQL), int64(stateTried), values[scopeColumn], values[idColumn])
		if err != nil {
			return err
		}
	}
	return nil
}
