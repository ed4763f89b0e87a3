package dialect

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/line"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// In SQL a claim's states are written as numbers: 0 is released, 1 holding, and
// above that waiting. See storage.State.

// claims has the operations on claims whose SQL is the same on every database.
type claims struct{ *sqldb.DB }

const (
	// claimColumns are what a claim brings to its row, in claimValues's order.
	claimColumns = `space, name, slot, token, state, ttl, min_hold, no_renew, weight, capacity, owner, note`
	// lineColumns are what scanLine reads, before the time.
	lineColumns = `l.space, l.name, l.slot, l.token, l.state, l.fence, l.expires, l.weight, l.capacity, l.counter, l.queued`

	// upTo ends a query for lines. A key row's fence is below every ticket.
	upTo = ` AND l.fence <= ?`

	// takeOver is how SQLite and Postgres finish an insert that meets a key row.
	// The token stays in a released row, so a late copy of its request is refused.
	takeOver = ` ON CONFLICT (space, name, slot) DO UPDATE SET
		counter = {greatest}(l.counter + 1, excluded.counter), fence = {greatest}(l.counter + 1, excluded.counter),
		since = excluded.since, expires = excluded.expires, token = excluded.token, state = excluded.state,
		ttl = excluded.ttl, min_hold = excluded.min_hold, no_renew = excluded.no_renew,
		weight = excluded.weight, capacity = excluded.capacity, owner = excluded.owner, note = excluded.note
		WHERE l.expires <= excluded.since AND l.queued = 0 AND l.token <> excluded.token`

	// raiseCounter starts a draw on SQLite and Postgres. It keeps the key row
	// locked until the ticket is committed, so tickets are in commit order.
	raiseCounter = ` ON CONFLICT (space, name, slot) DO UPDATE
		SET counter = {greatest}(l.counter + 1, excluded.counter), queued = 1 RETURNING counter`
)

func claimValues(c storage.Claim) []any {
	return append(refValues(c.Ref), int64(c.State), micros(c.TTL), micros(c.Hold), sqldb.Flag(c.Manual),
		int64(c.Weight), int64(c.Limit), []byte(c.Owner), []byte(c.Note))
}

func nameValues(n storage.Name) []any { return []any{int64(n.Space), []byte(n.Text)} }

func keyValues(k storage.Key) []any { return []any{int64(k.Space), []byte(k.Text), k.Slot} }

func refValues(r storage.Ref) []any { return append(keyValues(r.Key), []byte(r.Token)) }

func extensionValues(e storage.Extension) []any {
	return append(refValues(e.Ref), micros(e.Lease), e.Ticket)
}

func extensionList(es []storage.Extension) sqldb.List {
	return sqldb.ListOf(es, "space, name, slot, token, lease, ticket", extensionValues)
}

func releaseValues(r storage.Release) []any { return append(refValues(r.Ref), micros(r.Hold)) }

func releaseList(rs []storage.Release) sqldb.List {
	return sqldb.ListOf(rs, "space, name, slot, token, keep", releaseValues)
}

// keepsRow reports whether a release leaves its row behind. A key row stays for its counter.
func keepsRow(r storage.Release) bool { return r.Slot == 0 || r.Hold > 0 }

func done(ok bool) storage.Outcome {
	if ok {
		return storage.Done
	}
	return storage.Refused
}

func scanLine(rows *sql.Rows) (r storage.Row, err error) {
	err = scanRow(rows, &r)
	return r, err
}

// scanRow scans into plain int64s, for which database/sql needs no reflection.
func scanRow(rows *sql.Rows, r *storage.Row, more ...any) error {
	var weight, limit, queued int64
	err := rows.Scan(append([]any{
		(*int64)(&r.Space), &r.Text, &r.Slot, &r.Token, (*int64)(&r.State), &r.Fence, (*int64)(&r.Expires),
		&weight, &limit, &r.Counter, &queued, (*int64)(&r.Now),
	}, more...)...)
	r.Weight, r.Limit, r.Queued = int(weight), int(limit), queued != 0
	return err
}

func (b claims) List(ctx context.Context, space storage.Space, first, end string) ([]storage.Row, error) {
	return sqldb.Query(ctx, b.DB, func(rows *sql.Rows) (r storage.Row, err error) {
		err = scanRow(rows, &r, &r.Since, &r.TTL, &r.Hold, &r.Manual, &r.Owner, &r.Note)
		r.TTL, r.Hold = r.TTL*time.Microsecond, r.Hold*time.Microsecond
		return r, err
	}, b.SQL(`SELECT `+lineColumns+`, {now}, l.since, l.ttl, l.min_hold, l.no_renew, l.owner, l.note
		FROM {locks} l WHERE l.space = ? AND l.name >= ? AND l.name < ? AND l.expires > {now} ORDER BY l.name`),
		int64(space), []byte(first), []byte(end))
}

func (b claims) Rows(ctx context.Context, keys []storage.Key) ([]storage.Row, error) {
	return sqldb.Find(ctx, b.DB, scanLine, keyLookup(keys))
}

func keyLookup(keys []storage.Key) sqldb.Lookup {
	return sqldb.Lookup{Select: strings.ReplaceAll(lineColumns, "l.", "t.") + `, {now}`, Table: "{locks}", Keys: sqldb.ListOf(keys, "space, name, slot", keyValues)}
}

func (b claims) Sample(ctx context.Context, name storage.Name, limit int) ([]storage.Row, error) {
	return sqldb.Query(ctx, b.DB, scanLine, b.SQL(`SELECT `+lineColumns+`, {now} FROM {locks} l WHERE space = ? AND name = ? ORDER BY slot LIMIT ?`),
		append(nameValues(name), int64(limit))...)
}

// Admits counts every claim that line.Places does: all but those that are released and have expired.
func (b claims) Admits(ctx context.Context, ref storage.Ref) (int64, error) {
	const ticket = `(SELECT fence FROM {locks} WHERE space = ? AND name = ? AND slot = ? AND token = ? AND state <> 0)`
	return sqldb.First(ctx, b.DB, sqldb.Scalar[int64], b.SQL(`SELECT CASE WHEN SUM(weight) <= MIN(capacity) THEN `+ticket+` ELSE 0 END
		FROM {locks} WHERE space = ? AND name = ? AND fence > 0 AND fence <= `+ticket+` AND (state <> 0 OR expires > {now})`),
		slices.Concat(refValues(ref), nameValues(ref.Name), refValues(ref))...)
}

func (b claims) EvictExpired(ctx context.Context, rows []storage.Row) (err error) {
	var key *storage.Row
	var lapsed []storage.Row
	for i := range rows {
		if r := &rows[i]; r.Slot == 0 {
			key = r
		} else if line.Evictable(r) {
			lapsed = append(lapsed, *r)
		}
	}
	// Each write depends on the row being as it was read: a renewal that
	// committed since has moved its expiry, and a draw the counter.
	if key != nil && line.Evictable(key) {
		// Deleting the row instead would drop its queued mark, and let a newcomer pass the line.
		_, err = b.Exec(ctx, b.SQL(`UPDATE {locks} SET state = 0 WHERE space = ? AND name = ? AND slot = ? AND token = ? AND expires = ?`),
			append(refValues(key.Ref), int64(key.Expires))...)
	}
	if err == nil && key != nil && key.Queued && len(rows) == 1 {
		_, err = b.Exec(ctx, b.SQL(`UPDATE {locks} SET queued = 0 WHERE space = ? AND name = ? AND slot = ? AND counter = ?`),
			append(keyValues(key.Key), key.Counter)...)
	}
	if err == nil {
		_, err = b.DeleteRows(ctx, "{locks}", sqldb.ListOf(lapsed[:min(len(lapsed), sqldb.Page)], "space, name, slot, expires", func(r storage.Row) []any {
			return append(keyValues(r.Key), int64(r.Expires))
		}))
	}
	return err
}

// Pin works through the counter, since the reaper waits for the clock to pass it.
func (b claims) Pin(ctx context.Context, name storage.Name, d time.Duration) error {
	_, err := b.Exec(ctx, b.SQL(`UPDATE {locks} SET counter = {greatest}(counter, {now} + ?) WHERE space = ? AND name = ? AND slot = 0`),
		append([]any{micros(d)}, nameValues(name)...)...)
	return err
}

// Age reads first, so as not to wait for SQLite's file when there is nothing to do.
func (b claims) Age(ctx context.Context, d time.Duration) error {
	const unrenewed = ` WHERE expires > {now} AND (state = 0 OR state = 1 AND no_renew = 1)`
	n, err := sqldb.First(ctx, b.DB, sqldb.Scalar[int64], b.SQL(`SELECT COUNT(*) FROM {locks}`+unrenewed))
	if n > 0 {
		_, err = b.Exec(ctx, b.SQL(`UPDATE {locks} SET since = since - ?, expires = expires - ?`+unrenewed), micros(d), micros(d))
	}
	return err
}

// Guard is the form for SQLite and Postgres. The row stays locked until the
// caller commits, so a higher fence waits its turn and a lower one is refused.
func (b claims) Guard(ctx context.Context, tx sqldb.Execer, name storage.Name, fence int64, expires sqldb.Time) (bool, error) {
	n, err := b.In(tx).Exec(ctx, b.SQL(`INSERT INTO {guards} AS g (space, name, fence) SELECT ?, ?, ? WHERE {now} < ?
		ON CONFLICT (space, name) DO UPDATE SET fence = excluded.fence WHERE g.fence <= excluded.fence`),
		append(nameValues(name), fence, int64(expires))...)
	return n > 0, err
}

func (claims) Listen(context.Context, func(storage.Mark)) error { return errors.ErrUnsupported }
