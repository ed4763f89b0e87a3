package dialect

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"strconv"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

type postgres struct{}

func (postgres) Engine() sqldb.Engine { return sqldb.Postgres }

func (postgres) Tables(db *sqldb.DB) storage.Tables { return tables(db, postgresClaims{claims{db}}) }

func (postgres) Change(ctx context.Context, db storage.Querier, c storage.Change) error {
	return changeRow(ctx, sqldb.Postgres, db, c, func(n int) string { return "$" + strconv.Itoa(n) }, "")
}

type postgresClaims struct{ claims }

// pgClock is a one-row table that has the time. It also bounds the wait for a
// row that another transaction sits on, for this statement only.
const pgClock = `(SELECT {now} AS now, set_config('lock_timeout', '100ms', true), {pin}) clock`

// A key row is taken and released by an upsert, which always finds its row by the index.
const (
	pgTake    = `INSERT INTO {locks} AS l (` + claimColumns + `, counter, fence, since, expires) SELECT `
	pgRelease = `INSERT INTO {locks} AS l (space, name, slot, token, min_hold, expires) SELECT `
	// If the row is absent, a release leaves a dead one, with no fence, for the reaper. The argument is the channel.
	pgLetGo = ` ON CONFLICT (space, name, slot) DO UPDATE
		SET state = 0, expires = least(l.expires, greatest(excluded.expires, l.since + excluded.min_hold))
		WHERE CASE WHEN l.token <> excluded.token THEN false
			WHEN l.state = 0 AND l.expires <= greatest(excluded.expires, l.since + excluded.min_hold) THEN false
			WHEN l.queued = 1 OR l.slot <> 0
				THEN pg_notify(?, concat(l.space, ' #', CASE l.slot WHEN 0 THEN l.fence ELSE l.slot END)) IS NOT NULL
			ELSE true END`
	// NOTIFY serializes commits, so it is sent only when somebody waits.
	pgReleaseTickets = `SELECT * FROM {release}($1, $2, $3, $4, $5, $6) WHERE (SELECT CASE
		WHEN EXISTS (SELECT FROM {locks} WHERE space = 0 AND name = ANY ($2) AND state > 1 AND slot <> ALL ($3))
		THEN pg_notify($7, $8) IS NOT NULL ELSE true END)`
)

// upsert runs a statement on the table c, which returns the token, fence and expiry of each claim that it settled.
func (b postgresClaims) upsert(ctx context.Context, insert string, c sqldb.List, conflict string, more ...any) ([]storage.Result, error) {
	const tokenColumn = 3
	index := make(map[string]int, len(c.Rows))
	for i, row := range c.Rows {
		index[string(row[tokenColumn].([]byte))] = i
	}
	source, args := c.Unnest()
	results := make([]storage.Result, len(c.Rows))
	return results, b.Steps(ctx, func(s *sqldb.Session) error {
		return s.Each(b.SQL(insert+` FROM `+pgClock+`, `+source+conflict+` RETURNING token, fence, expires`), append(args, more...), func(rows *sql.Rows) error {
			var token []byte
			var r storage.Result
			if err := rows.Scan(&token, &r.Fence, (*int64)(&r.Expires)); err != nil {
				return err
			}
			r.Outcome = done(r.Fence != 0)
			results[index[string(token)]] = r
			return nil
		})
	})
}

// alone is upsert for one claim, which needs no arrays. Its statement returns the fence and the expiry.
func (b postgresClaims) alone(ctx context.Context, template string, args []any) ([]storage.Result, error) {
	r, err := sqldb.First(ctx, b.DB, func(rows *sql.Rows) (r storage.Result, err error) {
		err = rows.Scan(&r.Fence, (*int64)(&r.Expires))
		r.Outcome = done(r.Fence != 0)
		return r, err
	}, b.SQL(template), args...)
	return []storage.Result{r}, err
}

func (b postgresClaims) Take(ctx context.Context, cs []storage.Claim) ([]storage.Result, error) {
	values := func(c storage.Claim) []any { return append(claimValues(c), micros(c.Lease)) }
	if len(cs) == 1 {
		return b.alone(ctx, pgTake+`?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, now, now, now, now + ? FROM `+pgClock+takeOver+` RETURNING fence, expires`, values(cs[0]))
	}
	return b.upsert(ctx, pgTake+claimColumns+`, now, now, now, now + lease`, sqldb.ListOf(cs, claimColumns+", lease", values), takeOver)
}

func (b postgresClaims) Draw(ctx context.Context, c storage.Claim) error {
	_, err := b.Exec(ctx, b.SQL(`WITH key AS (
			INSERT INTO {locks} AS l (space, name, slot, counter, queued) SELECT ?, ?, 0, now, 1 FROM `+pgClock+raiseCounter+`)
		INSERT INTO {locks} (`+claimColumns+`, fence, since, expires)
		SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, counter, {now}, {now} + ? FROM key ON CONFLICT DO NOTHING`),
		append(append(nameValues(c.Name), claimValues(c)...), micros(c.Lease))...)
	return err
}

func (b postgresClaims) Extend(ctx context.Context, es []storage.Extension) ([]storage.Result, error) {
	return sqldb.Query(ctx, b.DB, func(rows *sql.Rows) (storage.Result, error) {
		expires, err := sqldb.Scalar[int64](rows)
		return storage.Result{Outcome: done(expires != 0), Expires: sqldb.Time(expires)}, err
	}, b.SQL(`SELECT * FROM {extend}(?, ?, ?, ?, ?, ?)`), extensionList(es).Arrays()...)
}

// Release uses the function to delete a user's ticket row. An upsert takes half the time, but leaves the row to be evicted.
func (b postgresClaims) Release(ctx context.Context, rs []storage.Release) ([]storage.Result, error) {
	notUsers := func(r storage.Release) bool { return r.Space != storage.Locks }
	if slices.ContainsFunc(rs, notUsers) || !slices.ContainsFunc(rs, func(r storage.Release) bool { return r.Slot != 0 }) {
		if len(rs) == 1 {
			return b.alone(ctx, pgRelease+`?, ?, ?, ?, ?, now FROM `+pgClock+pgLetGo+` RETURNING fence, expires`, append(releaseValues(rs[0]), b.channel()))
		}
		return b.upsert(ctx, pgRelease+`space, name, slot, token, keep, now`, releaseList(rs), pgLetGo, b.channel())
	}
	// The function would announce the names, so it is given a channel that nobody can know, and this statement announces the marks.
	return sqldb.Query(ctx, b.DB, func(rows *sql.Rows) (storage.Result, error) {
		released, err := sqldb.Scalar[int64](rows)
		return storage.Result{Outcome: done(released != 0)}, err
	}, b.SQL(pgReleaseTickets), append(releaseList(rs).Arrays(), rand.Text(), b.channel(), announcement(rs))...)
}

func (b postgresClaims) Lines(ctx context.Context, names []storage.Name, last int64) ([]storage.Row, error) {
	return sqldb.Query(ctx, b.DB, scanLine, b.SQL(`SELECT `+lineColumns+`, (SELECT {now}) FROM {lines}(?, ?, ?) l`),
		append(sqldb.ListOf(names, "", nameValues).Arrays(), last)...)
}
