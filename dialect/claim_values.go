package dialect

import (
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// This file turns requests for claims into the arguments of statements, and rows into storage.Row.
// Most columns have the name of their field. These do not:
//
//	min_hold  is Terms.Hold
//	no_renew  is Terms.Manual
//	capacity  is Terms.Limit

// These are the values of storage.State, for use in SQL. Any state above holding is a waiter's.
const (
	released = `0`
	holding  = `1`
)

const (
	// claimColumns are the columns that a claim brings to its row, in the order of claimValues.
	claimColumns = `space, name, slot, token, state, ttl, min_hold, no_renew, weight, capacity, owner, note`
	// queueColumns are the columns of the table l that scanQueueRow reads. The time must follow them.
	queueColumns = `l.space, l.name, l.slot, l.token, l.state, l.fence, l.expires, l.weight, l.capacity, l.counter, l.queued`
)

func nameValues(name storage.Name) []any { return []any{int64(name.Space), []byte(name.Text)} }

func keyValues(key storage.Key) []any { return []any{int64(key.Space), []byte(key.Text), key.Slot} }

func keyList(keys []storage.Key) sqldb.List {
	return sqldb.ListOf(keys, "space, name, slot", keyValues)
}

func refValues(ref storage.Ref) []any { return append(keyValues(ref.Key), []byte(ref.Token)) }

// claimAndLeaseValues returns the values of claimColumns, followed by the length of the claim's lease.
func claimAndLeaseValues(claim storage.Claim) []any {
	return append(claimValues(claim), micros(claim.Lease))
}

// claimValues returns the values of claimColumns.
func claimValues(claim storage.Claim) []any {
	return append(refValues(claim.Ref),
		int64(claim.State), micros(claim.TTL), micros(claim.Hold), sqldb.BoolToInt(claim.Manual),
		int64(claim.Weight), int64(claim.Limit), []byte(claim.Owner), []byte(claim.Note))
}

func extensionValues(extension storage.Extension) []any {
	return append(refValues(extension.Ref), micros(extension.Lease), extension.Ticket)
}

func extensionList(extensions []storage.Extension) sqldb.List {
	return sqldb.ListOf(extensions, "space, name, slot, token, lease, ticket", extensionValues)
}

func releaseValues(release storage.Release) []any {
	return append(refValues(release.Ref), micros(release.Hold))
}

func releaseList(releases []storage.Release) sqldb.List {
	return sqldb.ListOf(releases, "space, name, slot, token, keep", releaseValues)
}

// keepsRow reports whether a release leaves its row behind. A key row stays for its counter, and any row for its minimum hold.
func keepsRow(release storage.Release) bool { return release.IsKeyRow() || release.Hold > 0 }

// doneIf returns Done if a write was applied, and otherwise Refused.
func doneIf(applied bool) storage.Outcome {
	if applied {
		return storage.Done
	}
	return storage.Refused
}

// scanQueueRow scans queueColumns and the time.
func scanQueueRow(rows *sql.Rows) (storage.Row, error) {
	var row storage.Row
	err := scanRow(rows, &row)
	return row, err
}

// scanWholeRow scans queueColumns, the time, and then the remaining columns.
func scanWholeRow(rows *sql.Rows) (storage.Row, error) {
	var row storage.Row
	err := scanRow(rows, &row, &row.Since, &row.TTL, &row.Hold, &row.Manual, &row.Owner, &row.Note)
	row.TTL *= time.Microsecond
	row.Hold *= time.Microsecond
	return row, err
}

// scanRow scans queueColumns and the time into row, and any further columns into more.
// Waiters read often, so it scans into plain int64s, for which database/sql needs no reflection.
func scanRow(rows *sql.Rows, row *storage.Row, more ...any) error {
	var weight, limit, queued int64
	into := []any{
		(*int64)(&row.Space), &row.Text, &row.Slot, &row.Token, (*int64)(&row.State), &row.Fence, (*int64)(&row.Expires),
		&weight, &limit, &row.Counter, &queued, (*int64)(&row.Now),
	}
	err := rows.Scan(append(into, more...)...)
	row.Weight = int(weight)
	row.Limit = int(limit)
	row.Queued = queued != 0
	return err
}
