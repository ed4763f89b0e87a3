package dialect

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

type mysql struct{}

func (mysql) Engine() sqldb.Engine { return sqldb.MySQL }

func (mysql) Tables(db *sqldb.DB) storage.Tables {
	return newTables(db, mysqlClaims{claims{db}}, newRuns(db, byStart))
}

func (mysql) Change(ctx context.Context, db storage.Querier, change storage.Change) error {
	syntax := tableSyntax{
		engine:      sqldb.MySQL,
		placeholder: questionMark,
		readNewest:  " LIMIT 1 FOR UPDATE",
	}
	return syntax.changeRow(ctx, db, change)
}

func (mysql) StaleSnapshotEndsTx() bool { return true }

// mysqlClaims has a file for each of Take, Draw, Extend, Release and Guard. These habits of MySQL and MariaDB shape its SQL:
//
//   - An assignment in an UPDATE may or may not see the assignments before it. Each is written to be
//     right either way, and that is why counters step by two.
//   - Under the driver's clientFoundRows, a row that matches counts as changed. So RowsAffected is trusted
//     only where every row that matches does change, or where an upsert counts 2.
//   - There is no RETURNING. A write gives back one number through LAST_INSERT_ID(expr).
//   - An empty string may be taken for NULL, so it is written as an empty hexadecimal literal.
//   - A statement that waits for one row keeps the rows that it has already locked. So a batch passes over
//     locked rows, and reports their requests as Skipped. Those are then sent alone, and may wait.
type mysqlClaims struct{ claims }

// mysqlRow matches a claim's row only while the row carries the claim's token.
const mysqlRow = ` WHERE space = ? AND name = ? AND slot = ? AND token = ?`

func (db mysqlClaims) WaitQueues(ctx context.Context, names []storage.Name, lastTicket int64) ([]storage.Row, error) {
	const selectFrom = `SELECT ` + queueColumns + `, {now} FROM `
	if len(names) == 1 {
		query := db.SQL(selectFrom + `{locks} l WHERE space = ? AND name = ?` + upToTicket)
		return sqldb.Query(ctx, db.DB, scanQueueRow, query, append(nameValues(names[0]), lastTicket)...)
	}
	query := db.SQL(selectFrom) + sqldb.ListOf(names, "space, name", nameValues).Derived() +
		db.SQL(` k STRAIGHT_JOIN {locks} l FORCE INDEX (PRIMARY) ON l.space = k.space AND l.name = k.name`+upToTicket)
	return sqldb.Query(ctx, db.DB, scanQueueRow, query, lastTicket)
}

// countAndTime returns how many rows a write changed, and the time that it gave back through LAST_INSERT_ID.
func countAndTime(result sql.Result, failure error) (changed int64, now sqldb.Time, err error) {
	changed, err = sqldb.Affected(result, failure)
	if err != nil {
		return 0, 0, err
	}
	id, err := result.LastInsertId()
	return changed, sqldb.Time(id), err
}

// writeOne runs a write for one claim, and returns its countAndTime.
// Parsing the statement would take as long as running it, so it is kept prepared.
func (db mysqlClaims) writeOne(ctx context.Context, template string, args ...any) (changed int64, now sqldb.Time, err error) {
	query := db.SQL(template)
	write := func(session *sqldb.Session) (err error) {
		changed, now, err = countAndTime(session.Result(query, args...))
		return err
	}
	err = db.Prepared(ctx, write, query)
	return changed, now, err
}

// readByKey reads the clock, and the rows that have these keys.
func (db mysqlClaims) readByKey(session *sqldb.Session, keys []storage.Key) (sqldb.Time, map[storage.Key]storage.Row, error) {
	// The first row is no claim's. It is there so that the result always has the time.
	const clockRow = `SELECT -1, x'', 0, x'', 0, 0, 0, 0, 0, 0, 0, {now}`
	list := keyList(keys)
	query := db.SQL(clockRow+` UNION ALL SELECT `+queueColumns+`, {now} FROM `) + list.Derived() +
		db.SQL(` k STRAIGHT_JOIN {locks} l FORCE INDEX (PRIMARY) ON `+sqldb.Matching("l", "k", list.Columns))

	var now sqldb.Time
	found := map[storage.Key]storage.Row{}
	err := session.Each(query, nil, func(rows *sql.Rows) error {
		row, err := scanQueueRow(rows)
		now = row.Now
		found[row.Key] = row
		return err
	})
	return now, found, err
}

// skipUnapplied follows a batch that changed too few rows, since the count does not say which. It reads the
// rows again, and marks as Skipped each request whose row does not show that the request was applied.
func (db mysqlClaims) skipUnapplied(
	session *sqldb.Session, keys []storage.Key, results []storage.Result, applied func(i int, row storage.Row) bool,
) error {
	_, rows, err := db.readByKey(session, keys)
	for i, key := range keys {
		if !applied(i, rows[key]) {
			results[i].Outcome = storage.Skipped
		}
	}
	if err != nil {
		return sqldb.WithKind(sqldb.Unknown, err) // the batch may have applied any of the requests
	}
	return nil
}
