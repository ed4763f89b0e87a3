package dialect

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/waitqueue"
)

// claims has the operations of storage.Claims whose SQL is the same on every engine, or on all but one.
// Each engine's type embeds it, and adds Take, Draw, Extend, Release and WaitQueues.
//
// A word in braces, such as {locks} or {now}, is filled in by sqldb.DB.SQL.
type claims struct{ *sqldb.DB }

const (
	// upToTicket ends a query for wait queues. It never leaves out a key row, whose fence is below every ticket.
	upToTicket = ` AND l.fence <= ?`

	// takeOver is how SQLite and Postgres finish an insert that meets an existing key row. The insert gives the time
	// as the new row's since and counter. It replaces the old claim only if that has expired and nobody is queued.
	// The new fence is above the old counter, and no lower than the clock.
	//
	// A released row keeps its token, so a late copy of the request that took the row is refused.
	takeOver = ` ON CONFLICT (space, name, slot) DO UPDATE SET
		counter = {greatest}(l.counter + 1, excluded.counter), fence = {greatest}(l.counter + 1, excluded.counter),
		since = excluded.since, expires = excluded.expires, token = excluded.token, state = excluded.state,
		ttl = excluded.ttl, min_hold = excluded.min_hold, no_renew = excluded.no_renew,
		weight = excluded.weight, capacity = excluded.capacity, owner = excluded.owner, note = excluded.note
		WHERE l.expires <= excluded.since AND l.queued = 0 AND l.token <> excluded.token`

	// raiseCounter finishes the insert that starts a draw on SQLite and Postgres. Its argument is the number of tickets, and it
	// returns the last of them. The key row stays locked until the ticket rows are committed, so tickets are in commit order.
	raiseCounter = ` ON CONFLICT (space, name, slot) DO UPDATE
		SET counter = {greatest}(l.counter + ?, excluded.counter), queued = 1 RETURNING counter`
)

func (db claims) List(ctx context.Context, space storage.Space, first, end string) ([]storage.Row, error) {
	const query = `SELECT ` + queueColumns + `, {now}, l.since, l.ttl, l.min_hold, l.no_renew, l.owner, l.note
		FROM {locks} l WHERE l.space = ? AND l.name >= ? AND l.name < ? AND l.expires > {now} ORDER BY l.name`
	return sqldb.Query(ctx, db.DB, scanWholeRow, db.SQL(query), int64(space), []byte(first), []byte(end))
}

func (db claims) Names(ctx context.Context, space storage.Space, first, end string, limit int) ([]string, error) {
	const query = `SELECT DISTINCT name FROM {locks} WHERE space = ? AND name >= ? AND name < ? AND expires > {now} ORDER BY name LIMIT ?`
	return sqldb.Query(ctx, db.DB, sqldb.Scalar[string], db.SQL(query), int64(space), []byte(first), []byte(end), int64(limit))
}

func (db claims) Rows(ctx context.Context, keys []storage.Key) ([]storage.Row, error) {
	return sqldb.Find(ctx, db.DB, scanQueueRow, sqldb.Lookup{
		Select: strings.ReplaceAll(queueColumns, "l.", "t.") + `, {now}`, // a Lookup calls its table t
		Table:  "{locks}",
		Keys:   keyList(keys),
	})
}

func (db claims) Sample(ctx context.Context, name storage.Name, limit int) ([]storage.Row, error) {
	const query = `SELECT ` + queueColumns + `, {now} FROM {locks} l WHERE space = ? AND name = ? ORDER BY slot LIMIT ?`
	return sqldb.Query(ctx, db.DB, scanQueueRow, db.SQL(query), append(nameValues(name), int64(limit))...)
}

// Admits is the rule of package waitqueue in SQL. It counts the same claims
// as waitqueue.Places does: all but those that are released and have expired.
func (db claims) Admits(ctx context.Context, ref storage.Ref) (int64, error) {
	const (
		ticket = `(SELECT fence FROM {locks} WHERE space = ? AND name = ? AND slot = ? AND token = ? AND state <> ` + released + `)`
		counts = `(state <> ` + released + ` OR expires > {now})`
		query  = `SELECT CASE WHEN SUM(weight) <= MIN(capacity) THEN ` + ticket + ` ELSE 0 END
		FROM {locks} WHERE space = ? AND name = ? AND fence > 0 AND fence <= ` + ticket + ` AND ` + counts
	)
	args := slices.Concat(refValues(ref), nameValues(ref.Name), refValues(ref))
	return sqldb.First(ctx, db.DB, sqldb.Scalar[int64], db.SQL(query), args...)
}

// EvictExpired makes each write depend on the row being as it was read. A renewal
// that has committed since then has moved the expiry, and a draw has moved the counter.
func (db claims) EvictExpired(ctx context.Context, rows []storage.Row) error {
	var keyRow *storage.Row
	var expiredTickets []storage.Row
	for i := range rows {
		row := &rows[i]
		if row.IsKeyRow() {
			keyRow = row
		} else if waitqueue.Evictable(row) {
			expiredTickets = append(expiredTickets, *row)
		}
	}

	if keyRow != nil && waitqueue.Evictable(keyRow) {
		if err := db.evictKeyRow(ctx, keyRow); err != nil {
			return err
		}
	}
	if keyRow != nil && keyRow.Queued && len(rows) == 1 {
		if err := db.clearQueued(ctx, keyRow); err != nil {
			return err
		}
	}
	return db.evictTickets(ctx, expiredTickets)
}

// evictKeyRow only marks the row as released. Deleting it would lose its queued flag, and let a newcomer pass the waiters.
func (db claims) evictKeyRow(ctx context.Context, row *storage.Row) error {
	const query = `UPDATE {locks} SET state = ` + released + ` WHERE space = ? AND name = ? AND slot = ? AND token = ? AND expires = ?`
	_, err := db.Exec(ctx, db.SQL(query), append(refValues(row.Ref), int64(row.Expires))...)
	return err
}

// clearQueued opens a key row to newcomers again, if nobody has drawn a ticket since a read found none.
func (db claims) clearQueued(ctx context.Context, row *storage.Row) error {
	const query = `UPDATE {locks} SET queued = 0 WHERE space = ? AND name = ? AND slot = ? AND counter = ?`
	_, err := db.Exec(ctx, db.SQL(query), append(keyValues(row.Key), row.Counter)...)
	return err
}

// evictTickets deletes up to a page of ticket rows.
func (db claims) evictTickets(ctx context.Context, rows []storage.Row) error {
	page := rows[:min(len(rows), sqldb.PageSize)]
	unchanged := sqldb.ListOf(page, "space, name, slot, expires", func(row storage.Row) []any {
		return append(keyValues(row.Key), int64(row.Expires))
	})
	_, err := db.DeleteRows(ctx, "{locks}", unchanged)
	return err
}

func (db claims) Share(ctx context.Context, ref storage.Ref) error {
	const query = `UPDATE {locks} SET weight = 1, capacity = ? WHERE space = ? AND name = ? AND slot = ? AND token = ?`
	_, err := db.Exec(ctx, db.SQL(query), append([]any{int64(storage.Unlimited)}, refValues(ref)...)...)
	return err
}

// Pin pushes the key row's counter ahead of the clock, since the reaper waits for the clock to pass the counter.
func (db claims) Pin(ctx context.Context, name storage.Name, d time.Duration) error {
	const query = `UPDATE {locks} SET counter = {greatest}(counter, {now} + ?) WHERE space = ? AND name = ? AND slot = 0`
	_, err := db.Exec(ctx, db.SQL(query), append([]any{micros(d)}, nameValues(name)...)...)
	return err
}

// Age reads first, so that it does not wait for SQLite's file when there is nothing to do.
func (db claims) Age(ctx context.Context, d time.Duration) error {
	const unrenewed = ` WHERE expires > {now} AND (state = ` + released + ` OR state = ` + holding + ` AND no_renew = 1)`
	count, err := sqldb.First(ctx, db.DB, sqldb.Scalar[int64], db.SQL(`SELECT COUNT(*) FROM {locks}`+unrenewed))
	if count > 0 {
		_, err = db.Exec(ctx, db.SQL(`UPDATE {locks} SET since = since - ?, expires = expires - ?`+unrenewed), micros(d), micros(d))
	}
	return err
}

// Guard is the form for SQLite and Postgres. The name's guard row stays locked until the caller's
// transaction ends. A higher fence therefore waits for this transaction, and a lower fence is refused after it.
func (db claims) Guard(ctx context.Context, tx sqldb.Execer, name storage.Name, fence int64, expires sqldb.Time) (bool, error) {
	const query = `INSERT INTO {guards} AS g (space, name, fence) SELECT ?, ?, ? WHERE {now} < ?
		ON CONFLICT (space, name) DO UPDATE SET fence = excluded.fence WHERE g.fence <= excluded.fence`
	changed, err := db.InCallerTx(tx).Exec(ctx, db.SQL(query), append(nameValues(name), fence, int64(expires))...)
	return changed > 0, err
}

// Listen is the form for SQLite and MySQL, which have no notifications.
func (claims) Listen(context.Context, func(storage.Mark)) error { return errors.ErrUnsupported }
