package dialect

import (
	"context"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// In these parts of an UPDATE, k is the request and t is its row.
const (
	// mysqlExtendSet always moves the expiry, so that two renewals in one step of the clock both count as changes.
	// A ticket other than 0 makes the claim a holder.
	mysqlExtendSet = ` SET t.since = IF(k.ticket AND t.state <> ` + holding + `, {now}, t.since),` +
		` t.state = IF(k.ticket, ` + holding + `, t.state),
		t.expires = GREATEST(t.expires + 1, LAST_INSERT_ID({now}) + k.lease)`
	mysqlExtendIf = `t.state <> ` + released + ` AND t.expires > {now} AND k.ticket IN (0, t.fence)`
)

// mysqlExtendOne is the statement for a lone request. It has a ? wherever the statement for a batch has a value from k.
var mysqlExtendOne = strings.NewReplacer("k.ticket", "?", "k.lease", "?").
	Replace(`UPDATE {locks} t` + mysqlExtendSet + mysqlRow + ` AND ` + mysqlExtendIf)

func (db mysqlClaims) Extend(ctx context.Context, extensions []storage.Extension) ([]storage.Result, error) {
	if len(extensions) == 1 {
		result, err := db.extendOne(ctx, extensions[0])
		return []storage.Result{result}, err
	}
	results := make([]storage.Result, len(extensions))
	err := db.RunStatements(ctx, func(session *sqldb.Session) error { return db.extendBatch(session, extensions, results) })
	return results, err
}

func (db mysqlClaims) extendOne(ctx context.Context, extension storage.Extension) (storage.Result, error) {
	ticket := extension.Ticket
	args := slices.Concat([]any{ticket, ticket, micros(extension.Lease)}, refValues(extension.Ref), []any{ticket})
	changed, now, err := db.writeOne(ctx, mysqlExtendOne, args...)
	return storage.Result{Outcome: doneIf(changed > 0), Expires: now.Add(extension.Lease)}, err
}

// extendBatch extends the claims whose rows are not locked, and fills in results. It cannot tell
// a row that was locked from a claim that was refused, so it reports both as Skipped.
func (db mysqlClaims) extendBatch(session *sqldb.Session, extensions []storage.Extension, results []storage.Result) error {
	query := "UPDATE " + db.JoinUnlocked("{locks}", extensionList(extensions), "space", "name", "slot", "token") +
		db.SQL(mysqlExtendSet+` WHERE `+mysqlExtendIf)
	changed, now, err := countAndTime(session.Result(query))
	for i, extension := range extensions {
		results[i] = storage.Result{Outcome: doneIf(changed > 0), Expires: now.Add(extension.Lease)}
	}
	if err != nil || int(changed) == len(extensions) {
		return err
	}

	keys := make([]storage.Key, len(extensions))
	for i, extension := range extensions {
		keys[i] = extension.Key
	}
	return db.skipUnapplied(session, keys, results, func(i int, row storage.Row) bool {
		// If no row changed, the statement gave back no time, and the expiry in the result means nothing.
		return changed > 0 && showsExtension(row, extensions[i], results[i].Expires)
	})
}

// showsExtension reports whether a row is as an extension to this expiry would have left it.
func showsExtension(row storage.Row, extension storage.Extension, expires sqldb.Time) bool {
	if row.Token != extension.Token || row.Expires < expires || row.State == storage.Released {
		return false
	}
	if extension.Ticket == 0 {
		return true // a heartbeat changes nothing else
	}
	return row.State == storage.Holding && row.Fence == extension.Ticket
}
