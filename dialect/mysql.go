package dialect

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

type mysql struct{}

func (mysql) Engine() sqldb.Engine { return sqldb.MySQL }

func (mysql) Tables(db *sqldb.DB) storage.Tables { return tables(db, mysqlClaims{claims{db}}) }

func (mysql) Change(ctx context.Context, db storage.Querier, c storage.Change) error {
	return changeRow(ctx, sqldb.MySQL, db, c, questionMark, " LIMIT 1 FOR UPDATE")
}

// Two habits of MySQL shape this file. An assignment may or may not see those
// before it, so each is right either way; that is why counters step by two. And
// with clientFoundRows a match counts as a change, so RowsAffected is trusted
// only where every row that matches does change, or where an upsert counts 2. A
// number comes back from a write through LAST_INSERT_ID(expr). And ” may be NULL, so it is written x”.
type mysqlClaims struct{ claims }

const (
	mysqlRow = ` WHERE space = ? AND name = ? AND slot = ? AND token = ?`
	// takenColumns are those of claimColumns that a new holder overwrites, less the token.
	takenColumns = `state ttl min_hold no_renew weight capacity owner note`
)

// assignments returns format for each of takenColumns, with the column for each @.
func assignments(format string) string {
	var sql string
	for column := range strings.FieldsSeq(takenColumns) {
		sql += strings.ReplaceAll(format, "@", column) + ", "
	}
	return sql
}

// mysqlTake returns the fence if that is the clock's reading, which also gives
// the expiry. In any other case it returns 0, and the caller reads the line.
var mysqlTake = func() string {
	const lapsed, free = `expires <= VALUES(since) AND queued = 0`, `expires <= VALUES(since) AND queued = 0 AND token <> VALUES(token)`
	return `INSERT INTO {locks} (` + claimColumns + `, since, counter, fence, expires)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, LAST_INSERT_ID({now}), {now}, {now}, {now} + ?) ON DUPLICATE KEY UPDATE
		fence = IF(` + free + `, IF(counter + 2 <= VALUES(since), VALUES(since), counter + 2 + LAST_INSERT_ID(0)), fence + LAST_INSERT_ID(0)),
		counter = IF(` + free + `, GREATEST(counter + 2, VALUES(since)), counter),
		since = IF(` + free + `, VALUES(since), since), ` + assignments(`@ = IF(`+free+`, VALUES(@), @)`) + `
		token = IF(` + lapsed + `, VALUES(token), token),
		expires = IF(` + lapsed + ` AND (token <> VALUES(token) OR state = 1), VALUES(expires), expires)`
}()

// stamped returns a write's count of rows and its LAST_INSERT_ID.
func stamped(res sql.Result, failure error) (int64, sqldb.Time, error) {
	n, err := sqldb.Affected(res, failure)
	if err != nil {
		return 0, 0, err
	}
	id, err := res.LastInsertId()
	return n, sqldb.Time(id), err
}

// alone runs a write for one claim. Parsing it would take as long as the rest, so it is kept prepared.
func (b mysqlClaims) alone(ctx context.Context, template string, args ...any) (n int64, now sqldb.Time, err error) {
	query := b.SQL(template)
	err = b.Prepared(ctx, func(s *sqldb.Session) (err error) {
		n, now, err = stamped(s.Result(query, args...))
		return err
	}, query)
	return n, now, err
}

func (b mysqlClaims) Take(ctx context.Context, cs []storage.Claim) ([]storage.Result, error) {
	results := make([]storage.Result, len(cs))
	if len(cs) > 1 {
		return results, b.Steps(ctx, func(s *sqldb.Session) error { return b.takeGroup(s, cs, results) })
	}
	c := cs[0]
	n, now, err := b.alone(ctx, mysqlTake, append(claimValues(c), micros(c.Lease))...)
	if n > 0 && now != 0 {
		results[0] = storage.Result{Outcome: storage.Done, Fence: int64(now), Expires: now.Add(c.Lease)}
	}
	return results, err
}

// takeGroup reads first, since an upsert cannot pass over a locked row. It
// inserts the absent rows, swaps the free ones, and leaves the rest to go alone.
func (b mysqlClaims) takeGroup(s *sqldb.Session, cs []storage.Claim, results []storage.Result) error {
	now, rows, err := b.readKeys(s, sqldb.ListOf(cs, "space, name, slot", func(c storage.Claim) []any { return keyValues(c.Key) }))
	if err != nil {
		return err
	}
	columns := strings.Split(claimColumns+", since, expires, fence, counter", ", ")
	absent, free := sqldb.List{Columns: columns}, sqldb.List{Columns: columns}
	for i, c := range cs {
		row, exists := rows[c.Key]
		r := storage.Result{Outcome: storage.Done, Fence: max(row.Counter+2, int64(now)), Expires: now.Add(c.Lease)}
		values := append(claimValues(c), int64(now), int64(r.Expires), r.Fence)
		switch {
		case !exists:
			absent.Rows = append(absent.Rows, append(values, r.Fence))
		case row.Expires <= now && !row.Queued && row.Token != c.Token:
			free.Rows = append(free.Rows, append(values, row.Counter))
		default:
			r.Outcome = storage.Skipped
		}
		results[i] = r
	}
	var inserted, swapped int64
	if len(absent.Rows) > 0 {
		if inserted, err = s.Exec(b.SQL(`INSERT IGNORE INTO {locks} (`+strings.Join(columns, ", ")+`) VALUES `) + absent.Tuples()); err != nil {
			return err
		}
	}
	if len(free.Rows) > 0 {
		swapped, err = s.Exec("UPDATE " + b.JoinUnlocked("{locks}", free, "space", "name", "slot", "counter") + " SET " + assignments("t.@ = k.@") +
			`t.token = k.token, t.since = k.since, t.expires = k.expires, t.fence = k.fence, t.counter = k.fence
			WHERE t.expires <= k.since AND t.queued = 0`)
	}
	if err != nil || int(inserted+swapped) == len(absent.Rows)+len(free.Rows) {
		return err
	}
	return recheck(b, s, cs, results, func(c storage.Claim) storage.Ref { return c.Ref }, func(i int, row storage.Row) bool {
		return row.Token == cs[i].Token && row.Fence == results[i].Fence
	})
}

// readKeys reads the listed rows and the clock.
func (b mysqlClaims) readKeys(s *sqldb.Session, keys sqldb.List) (now sqldb.Time, found map[storage.Key]storage.Row, err error) {
	found = map[storage.Key]storage.Row{}
	// The first row is no claim's: it is there so that there is always a time.
	err = s.Each(b.SQL(`SELECT -1, x'', 0, x'', 0, 0, 0, 0, 0, 0, 0, {now} UNION ALL SELECT `+lineColumns+`, {now} FROM `)+keys.Derived()+
		b.SQL(` k STRAIGHT_JOIN {locks} l FORCE INDEX (PRIMARY) ON `+sqldb.Matching("l", "k", keys.Columns)), nil, func(rows *sql.Rows) error {
		row, err := scanLine(rows)
		now, found[row.Key] = row.Now, row
		return err
	})
	return now, found, err
}

// recheck follows a group that changed too few rows. It marks as skipped each request whose row does not show it applied.
func recheck[Q any](b mysqlClaims, s *sqldb.Session, requests []Q, results []storage.Result, ref func(Q) storage.Ref, applied func(i int, row storage.Row) bool) error {
	_, rows, err := b.readKeys(s, sqldb.ListOf(requests, "space, name, slot", func(q Q) []any { return keyValues(ref(q).Key) }))
	for i, q := range requests {
		if !applied(i, rows[ref(q).Key]) {
			results[i].Outcome = storage.Skipped
		}
	}
	if err != nil {
		return sqldb.Mark(sqldb.Unknown, err)
	}
	return nil
}

// Draw inserts the row with no ticket, which nobody heeds, and then gives it
// one, and its lease, in the statement that raises the counter.
func (b mysqlClaims) Draw(ctx context.Context, c storage.Claim) error {
	return b.Steps(ctx, func(s *sqldb.Session) error {
		_, err := s.Exec(b.SQL(`INSERT INTO {locks} (`+claimColumns+`, since, expires) VALUES
			(?, ?, 0, x'', 0, 0, 0, 0, 0, 0, x'', x'', 0, {now}), (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now}, {now} + ?)
			ON DUPLICATE KEY UPDATE slot = slot`), slices.Concat(nameValues(c.Name), claimValues(c), []any{micros(c.Lease)})...)
		if err != nil {
			return err
		}
		_, err = s.Exec(b.SQL(`UPDATE {locks} k FORCE INDEX (PRIMARY) STRAIGHT_JOIN {locks} t FORCE INDEX (PRIMARY)
			SET k.counter = GREATEST(k.counter, {now}) + 2, k.queued = 1, t.fence = GREATEST(k.counter, {now}) + 1,
				t.expires = {now} + ?
			WHERE k.space = ? AND k.name = ? AND k.slot = 0 AND t.space = ? AND t.name = ? AND t.slot = ? AND t.token = ? AND t.fence = 0`),
			slices.Concat([]any{micros(c.Lease)}, nameValues(c.Name), refValues(c.Ref))...)
		return err
	})
}

// In these, k is the request and t its row.
const (
	// The expiry always moves, so that two renewals in one tick both count.
	extendSet = ` SET t.since = IF(k.ticket AND t.state <> 1, {now}, t.since), t.state = IF(k.ticket, 1, t.state),
		t.expires = GREATEST(t.expires + 1, LAST_INSERT_ID({now}) + k.lease)`
	extendIf = `t.state <> 0 AND t.expires > {now} AND k.ticket IN (0, t.fence)`
)

// mysqlExtend is the statement for a lone request, with a ? for each value from k.
var mysqlExtend = strings.NewReplacer("k.ticket", "?", "k.lease", "?").Replace(`UPDATE {locks} t` + extendSet + mysqlRow + ` AND ` + extendIf)

// A release is an upsert, which needs no plan. It counts 2 only if it changed a row. If the row is absent it leaves
// a dead one, with no fence, for the reaper. It spares itself the clock: an expiry that is past frees the row too.
const (
	mysqlRelease = `INSERT INTO {locks} (space, name, slot, token, min_hold) VALUES `
	mysqlLetGo   = ` ON DUPLICATE KEY UPDATE state = IF(token = VALUES(token), 0, state),
		expires = IF(token = VALUES(token), LEAST(expires, since + VALUES(min_hold)), expires)`
)

func (b mysqlClaims) Extend(ctx context.Context, es []storage.Extension) ([]storage.Result, error) {
	if e := es[0]; len(es) == 1 {
		n, now, err := b.alone(ctx, mysqlExtend, slices.Concat([]any{e.Ticket, e.Ticket, micros(e.Lease)}, refValues(e.Ref), []any{e.Ticket})...)
		return []storage.Result{{Outcome: done(n > 0), Expires: now.Add(e.Lease)}}, err
	}
	results := make([]storage.Result, len(es))
	return results, b.Steps(ctx, func(s *sqldb.Session) error {
		n, now, err := stamped(s.Result("UPDATE " + b.JoinUnlocked("{locks}", extensionList(es), "space", "name", "slot", "token") + b.SQL(extendSet+` WHERE `+extendIf)))
		for i, e := range es {
			results[i] = storage.Result{Outcome: done(n > 0), Expires: now.Add(e.Lease)}
		}
		if err != nil || int(n) == len(es) {
			return err
		}
		return recheck(b, s, es, results, func(e storage.Extension) storage.Ref { return e.Ref }, func(i int, row storage.Row) bool {
			return n > 0 && row.Token == es[i].Token && row.Expires >= results[i].Expires &&
				row.State != storage.Released && (es[i].Ticket == 0 || row.State == storage.Holding && row.Fence == es[i].Ticket)
		})
	})
}

func (b mysqlClaims) releaseAlone(ctx context.Context, r storage.Release) (found bool, err error) {
	if keepsRow(r) {
		n, _, err := b.alone(ctx, mysqlRelease+`(?, ?, ?, ?, ?)`+mysqlLetGo, releaseValues(r)...)
		return n == 2, err
	}
	n, _, err := b.alone(ctx, `DELETE FROM {locks}`+mysqlRow, refValues(r.Ref)...)
	return n > 0, err
}

func (b mysqlClaims) Release(ctx context.Context, rs []storage.Release) ([]storage.Result, error) {
	if len(rs) == 1 {
		found, err := b.releaseAlone(ctx, rs[0])
		return []storage.Result{{Outcome: done(found)}}, err
	}
	results := make([]storage.Result, len(rs))
	return results, b.Steps(ctx, func(s *sqldb.Session) error { return b.releaseGroup(s, rs, results) })
}

// releaseGroup reads first, since afterwards a claim that was lost cannot be told from one
// that it has released. It leaves those to go alone, with the ones whose rows are locked.
func (b mysqlClaims) releaseGroup(s *sqldb.Session, rs []storage.Release, results []storage.Result) error {
	found, list := map[string]bool{}, releaseList(rs)
	err := s.Each(`SELECT t.token FROM `+list.Derived()+b.SQL(` k STRAIGHT_JOIN {locks} t FORCE INDEX (PRIMARY) ON `+
		sqldb.Matching("t", "k", list.Columns[:4])+` WHERE t.state <> 0 LIMIT ? FOR UPDATE SKIP LOCKED`), []any{int64(len(rs))}, func(rows *sql.Rows) error {
		token, err := sqldb.Scalar[string](rows)
		found[token] = true
		return err
	})
	if err != nil {
		return sqldb.NothingWritten(err)
	}
	var kept, gone []storage.Release
	for i, r := range rs {
		switch results[i].Outcome = storage.Done; {
		case !found[r.Token]:
			results[i] = storage.Result{Outcome: storage.Skipped, Untouched: true}
		case keepsRow(r):
			kept = append(kept, r)
		default:
			gone = append(gone, r)
		}
	}
	if len(kept) > 0 {
		if _, err := s.Exec(b.SQL(mysqlRelease) + releaseList(kept).Tuples() + mysqlLetGo); err != nil {
			return err
		}
	}
	if len(gone) == 0 {
		return nil
	}
	// Any failure here is met again by those that go alone.
	if n, _ := s.Exec("DELETE t FROM " + b.JoinUnlocked("{locks}", releaseList(gone), list.Columns[:4]...)); int(n) < len(gone) {
		for i, r := range rs {
			if !keepsRow(r) {
				results[i].Outcome = storage.Skipped
			}
		}
	}
	return nil
}

func (b mysqlClaims) Lines(ctx context.Context, names []storage.Name, last int64) ([]storage.Row, error) {
	const columns = `SELECT ` + lineColumns + `, {now} FROM `
	if len(names) == 1 {
		return sqldb.Query(ctx, b.DB, scanLine, b.SQL(columns+`{locks} l WHERE space = ? AND name = ?`+upTo), append(nameValues(names[0]), last)...)
	}
	return sqldb.Query(ctx, b.DB, scanLine, b.SQL(columns)+sqldb.ListOf(names, "space, name", nameValues).Derived()+
		b.SQL(` k STRAIGHT_JOIN {locks} l FORCE INDEX (PRIMARY) ON l.space = k.space AND l.name = k.name`+upTo), last)
}
