package dialect

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

type sqlite struct{}

func (sqlite) Engine() sqldb.Engine { return sqldb.SQLite }

func (sqlite) Tables(db *sqldb.DB) storage.Tables {
	return newTables(db, sqliteClaims{claims{db}}, newRuns(db, byStartAndFence))
}

func (sqlite) Change(ctx context.Context, db storage.Querier, change storage.Change) error {
	return tableSyntax{engine: sqldb.SQLite, placeholder: questionMark}.changeRow(ctx, db, change)
}

func (sqlite) StaleSnapshotEndsTx() bool { return false }

// sqliteClaims writes each claim with a statement of its own. SQLite runs in
// this process, so statements are cheap, and a batch only has to share the commit.
type sqliteClaims struct{ claims }

// These statements are kept prepared.
const (
	// sqliteTake takes a key row. Its arguments are claimAndLeaseValues.
	sqliteTake = `INSERT INTO {locks} AS l (` + claimColumns + `, expires, since, counter, fence)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now} + ?, {now}, {now}, {now})` + takeOver + ` RETURNING fence, expires`
	// sqliteTakeWithFence is a quicker sqliteTake, which avoids RETURNING because that builds a temporary table. The caller
	// proposes the fence, as ?14. The statement does nothing unless that fence is above the counter, and is the time: not
	// ahead of the clock, nor more than a second behind it.
	sqliteTakeWithFence = `INSERT INTO {locks} AS l (` + claimColumns + `, expires, since, counter, fence)
		SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now} + ?, {now}, ?14, ?14
		WHERE ?14 - {now} BETWEEN -1000000 AND 999` + takeOver + ` AND l.counter < ?14`

	// sqliteNextTicket and sqliteInsertTicket are the two halves of a draw.
	sqliteNextTicket   = `INSERT INTO {locks} AS l (space, name, slot, counter, queued) VALUES (?, ?, 0, {now}, 1)` + raiseCounter
	sqliteInsertTicket = `INSERT INTO {locks} (` + claimColumns + `, expires, since, fence)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now} + ?, {now}, ?) ON CONFLICT DO NOTHING`

	// sqliteRow matches a claim's row only while the row carries the claim's token.
	sqliteRow = ` WHERE space = ?1 AND name = ?2 AND slot = ?3 AND token = ?4`
	// In sqliteExtend, ?5 is the lease and ?6 is the ticket. A ticket other than 0 makes the claim a holder.
	sqliteExtend = `UPDATE {locks} SET since = iif(?6 AND state <> ` + holding + `, {now}, since),` +
		` state = iif(?6, ` + holding + `, state),
		expires = max(expires, {now} + ?5)` + sqliteRow + ` AND state <> ` + released + ` AND expires > {now} AND ?6 IN (0, fence)
		RETURNING expires`
	// sqliteRelease is for a row that stays. The row expires now, or at the end of the minimum hold, which is ?5.
	sqliteRelease = `UPDATE {locks} SET state = ` + released + `, expires = min(expires, max({now}, since + ?5))` + sqliteRow +
		` AND (state <> ` + released + ` OR expires > max({now}, since + ?5))`
	sqliteDelete = `DELETE FROM {locks}` + sqliteRow
)

// inOneCommit calls write for each request, and commits them all together. It is told the queries that write uses.
func inOneCommit[Q any](
	ctx context.Context, db *sqldb.DB, requests []Q, write func(*sqldb.Session, Q) (storage.Result, error), queries ...string,
) ([]storage.Result, error) {
	run := db.Transact
	if len(requests) == 1 {
		run = db.Prepared // a lone write needs no transaction
	}

	results := make([]storage.Result, len(requests))
	writeAll := func(session *sqldb.Session) (err error) {
		for i, request := range requests {
			results[i], err = write(session, request)
			if err != nil {
				return err
			}
		}
		return nil
	}
	err := run(ctx, writeAll, queries...)
	return results, err
}

func (db sqliteClaims) Take(ctx context.Context, claims []storage.Claim) ([]storage.Result, error) {
	takeWithFence := db.SQL(sqliteTakeWithFence)
	take := db.SQL(sqliteTake)

	write := func(session *sqldb.Session, claim storage.Claim) (storage.Result, error) {
		// SQLite runs in this process, so its clock is this one, rounded down to milliseconds.
		now := time.Now()
		fence := now.UnixMicro()
		args := claimAndLeaseValues(claim)
		changed, err := session.Exec(takeWithFence, append(args, fence)...)
		if changed > 0 || err != nil {
			expires := sqldb.Time(now.UnixMilli() * 1000).Add(claim.Lease)
			return storage.Result{Outcome: doneIf(changed > 0), Fence: fence, Expires: expires}, err
		}

		// Either the row is not free, or that fence would not do.
		var result storage.Result
		taken, err := session.Row(take, args, &result.Fence, (*int64)(&result.Expires))
		result.Outcome = doneIf(taken)
		return result, err
	}
	return inOneCommit(ctx, db.DB, claims, write, takeWithFence, take)
}

func (db sqliteClaims) Draw(ctx context.Context, claims ...storage.Claim) error {
	nextTicket := db.SQL(sqliteNextTicket)
	insertTicket := db.SQL(sqliteInsertTicket)

	drawEach := func(session *sqldb.Session) error {
		for _, claim := range claims {
			var ticket int64
			if _, err := session.Row(nextTicket, append(nameValues(claim.Name), int64(1)), &ticket); err != nil {
				return err
			}
			if _, err := session.Exec(insertTicket, append(claimAndLeaseValues(claim), ticket)...); err != nil {
				return err
			}
		}
		return nil
	}
	return db.Transact(ctx, drawEach, nextTicket, insertTicket)
}

func (db sqliteClaims) Extend(ctx context.Context, extensions []storage.Extension) ([]storage.Result, error) {
	extend := db.SQL(sqliteExtend)

	write := func(session *sqldb.Session, extension storage.Extension) (storage.Result, error) {
		var result storage.Result
		extended, err := session.Row(extend, extensionValues(extension), (*int64)(&result.Expires))
		result.Outcome = doneIf(extended)
		return result, err
	}
	return inOneCommit(ctx, db.DB, extensions, write, extend)
}

func (db sqliteClaims) Release(ctx context.Context, releases []storage.Release) ([]storage.Result, error) {
	markReleased := db.SQL(sqliteRelease)
	deleteRow := db.SQL(sqliteDelete)

	write := func(session *sqldb.Session, release storage.Release) (storage.Result, error) {
		var changed int64
		var err error
		if keepsRow(release) {
			changed, err = session.Exec(markReleased, releaseValues(release)...)
		} else {
			changed, err = session.Exec(deleteRow, refValues(release.Ref)...)
		}
		return storage.Result{Outcome: doneIf(changed > 0)}, err
	}
	return inOneCommit(ctx, db.DB, releases, write, markReleased, deleteRow)
}

func (db sqliteClaims) WaitQueues(ctx context.Context, names []storage.Name, lastTicket int64) ([]storage.Row, error) {
	// The list of names varies in length, so it stays out of the templates, which are cached.
	query := db.SQL(`SELECT `+queueColumns+`, {now} FROM `) +
		`(VALUES ` + strings.Repeat(`(?, ?), `, len(names)-1) + `(?, ?))` +
		db.SQL(` k CROSS JOIN {locks} l ON l.space = k.column1 AND l.name = k.column2`+upToTicket)
	args := slices.Concat(sqldb.ListOf(names, "", nameValues).Rows...)
	return sqldb.Query(ctx, db.DB, scanQueueRow, query, append(args, lastTicket)...)
}
