package dialect

import (
	"context"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// assignTerms returns an assignment for each column that a new holder of a key row simply
// overwrites, with a comma after each. Every @ in the pattern stands for the column.
func assignTerms(pattern string) string {
	var assignments strings.Builder
	for _, column := range []string{"state", "ttl", "min_hold", "no_renew", "weight", "capacity", "owner", "note"} {
		assignments.WriteString(strings.ReplaceAll(pattern, "@", column) + ", ")
	}
	return assignments.String()
}

// These are conditions on an existing key row, in an upsert whose VALUES(since) is the time.
const (
	mysqlVacant = `expires <= VALUES(since) AND queued = 0`
	// mysqlFree also refuses a late copy of the request that last took the row.
	mysqlFree = mysqlVacant + ` AND token <> VALUES(token)`
)

// mysqlTake takes one key row. The upsert has no WHERE, so each assignment repeats the condition. The
// token and the expiry, which the condition reads, are assigned last. The expiry's own condition
// holds whether or not it sees the new token and state.
//
// LAST_INSERT_ID gives back the fence if that is the clock's reading, from which the caller also knows
// the expiry. In any other case it gives back 0, and the caller finds the outcome in the wait queue.
var mysqlTake = `INSERT INTO {locks} (` + claimColumns + `, since, counter, fence, expires)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, LAST_INSERT_ID({now}), {now}, {now}, {now} + ?) ON DUPLICATE KEY UPDATE
		fence = IF(` + mysqlFree + `, ` + mysqlNewFence + `, fence + LAST_INSERT_ID(0)),
		counter = IF(` + mysqlFree + `, GREATEST(counter + 2, VALUES(since)), counter),
		since = IF(` + mysqlFree + `, VALUES(since), since), ` + assignTerms(`@ = IF(`+mysqlFree+`, VALUES(@), @)`) + `
		token = IF(` + mysqlVacant + `, VALUES(token), token),
		expires = IF(` + mysqlVacant + ` AND (token <> VALUES(token) OR state = ` + holding + `), VALUES(expires), expires)`

// mysqlNewFence is the clock's reading, unless the counter is ahead of the clock.
const mysqlNewFence = `IF(counter + 2 <= VALUES(since), VALUES(since), counter + 2 + LAST_INSERT_ID(0))`

func (db mysqlClaims) Take(ctx context.Context, claims []storage.Claim) ([]storage.Result, error) {
	results := make([]storage.Result, len(claims))
	if len(claims) > 1 {
		err := db.RunStatements(ctx, func(session *sqldb.Session) error { return db.takeBatch(session, claims, results) })
		return results, err
	}

	claim := claims[0]
	changed, now, err := db.writeOne(ctx, mysqlTake, claimAndLeaseValues(claim)...)
	if changed > 0 && now != 0 {
		results[0] = storage.Result{Outcome: storage.Done, Fence: int64(now), Expires: now.Add(claim.Lease)}
	}
	return results, err
}

// takeBatch reads the rows first, because an upsert cannot pass over a locked row. It then inserts
// the rows that were absent, takes over those that were free, and skips the rest. It fills in results.
func (db mysqlClaims) takeBatch(session *sqldb.Session, claims []storage.Claim, results []storage.Result) error {
	keys := make([]storage.Key, len(claims))
	for i, claim := range claims {
		keys[i] = claim.Key
	}
	now, rows, err := db.readByKey(session, keys)
	if err != nil {
		return err
	}

	// The last column is the new counter for a row that is absent, and the counter as it was read for a row that is free.
	columns := strings.Split(claimColumns+", since, expires, fence, counter", ", ")
	absent := sqldb.List{Columns: columns}
	free := sqldb.List{Columns: columns}
	for i, claim := range claims {
		row, exists := rows[claim.Key]
		fence := max(row.Counter+2, int64(now))
		expires := now.Add(claim.Lease)
		results[i] = storage.Result{Outcome: storage.Done, Fence: fence, Expires: expires}

		values := append(claimValues(claim), int64(now), int64(expires), fence)
		switch {
		case !exists:
			absent.Rows = append(absent.Rows, append(values, fence))
		case row.Expires <= now && !row.Queued && row.Token != claim.Token:
			free.Rows = append(free.Rows, append(values, row.Counter))
		default:
			results[i].Outcome = storage.Skipped
		}
	}

	inserted, err := db.insertAbsent(session, absent)
	if err != nil {
		return err
	}
	takenOver, err := db.takeOverFree(session, free)
	if err != nil {
		return err
	}
	if int(inserted+takenOver) == len(absent.Rows)+len(free.Rows) {
		return nil
	}
	return db.skipUnapplied(session, keys, results, func(i int, row storage.Row) bool {
		return row.Token == claims[i].Token && row.Fence == results[i].Fence
	})
}

// insertAbsent inserts the key rows that are still absent, and returns how many those were.
func (db mysqlClaims) insertAbsent(session *sqldb.Session, rows sqldb.List) (int64, error) {
	if len(rows.Rows) == 0 {
		return 0, nil
	}
	return session.Exec(db.SQL(`INSERT IGNORE INTO {locks} (`+strings.Join(rows.Columns, ", ")+`) VALUES `) + rows.Tuples())
}

// takeOverFree takes the key rows that are still free and have the counter that was read, and returns how many those were.
func (db mysqlClaims) takeOverFree(session *sqldb.Session, rows sqldb.List) (int64, error) {
	if len(rows.Rows) == 0 {
		return 0, nil
	}
	// In this statement k is the request, and t is its row.
	return session.Exec("UPDATE " + db.JoinUnlocked("{locks}", rows, "space", "name", "slot", "counter") +
		" SET " + assignTerms("t.@ = k.@") +
		`t.token = k.token, t.since = k.since, t.expires = k.expires, t.fence = k.fence, t.counter = k.fence
			WHERE t.expires <= k.since AND t.queued = 0`)
}
