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

func (postgres) Tables(db *sqldb.DB) storage.Tables {
	return newTables(db, postgresClaims{claims{db}}, newRuns(db, byStart))
}

func (postgres) Change(ctx context.Context, db storage.Querier, change storage.Change) error {
	return tableSyntax{engine: sqldb.Postgres, placeholder: dollarNumber}.changeRow(ctx, db, change)
}

func (postgres) StaleSnapshotEndsTx() bool { return false }

func dollarNumber(n int) string { return "$" + strconv.Itoa(n) }

// postgresClaims writes a whole batch with one statement, whose arguments are arrays.
//
// Postgres may keep a plan that it made while the table was tiny, and then scan the table as that grows. So every
// write here is either an upsert, which always finds its row by the index, or a call of a function that forbids
// such scans. The functions {extend}, {release} and {lines} are in migrations/postgres.
type postgresClaims struct{ claims }

const (
	// pgClock is a one-row table whose column "now" has the time. For this statement
	// only, it also bounds the wait for a row that another transaction has locked.
	pgClock = `(SELECT {now} AS now, set_config('lock_timeout', '100ms', true), {pin}) clock`

	// pgTake starts the upsert that takes key rows, and takeOver ends it.
	pgTake    = `INSERT INTO {locks} AS l (` + claimColumns + `, counter, fence, since, expires) SELECT `
	pgTakeOne = pgTake + `?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, now, now, now, now + ? FROM ` + pgClock + takeOver +
		` RETURNING fence, expires`

	// pgDraw raises the key row's counter, and inserts the ticket rows with the last numbers up to it as their fences.
	// The list of claims and pgDrawEnd follow it. A claim's column ahead_of says how many of them come after it.
	pgDraw = `WITH key AS (
			INSERT INTO {locks} AS l (space, name, slot, counter, queued) SELECT ?, ?, 0, now + ?, 1 FROM ` + pgClock + raiseCounter + `)
		INSERT INTO {locks} (` + claimColumns + `, fence, since, expires)
		SELECT ` + claimColumns + `, counter - ahead_of, {now}, {now} + lease FROM key, `
	pgDrawEnd = ` ON CONFLICT DO NOTHING`

	// pgRelease starts the upsert that releases rows, and pgMarkReleased ends it. If a row is
	// absent, the upsert leaves a dead one, with no fence, for the reaper.
	pgRelease = `INSERT INTO {locks} AS l (space, name, slot, token, min_hold, expires) SELECT `
	// pgMarkReleased has a row expire now, or at the end of its minimum hold. It leaves alone a row that has
	// another token, or that is already released. If anybody may be waiting, it notifies the channel that is its argument.
	pgMarkReleased = ` ON CONFLICT (space, name, slot) DO UPDATE
		SET state = ` + released + `, expires = least(l.expires, greatest(excluded.expires, l.since + excluded.min_hold))
		WHERE CASE WHEN l.token <> excluded.token THEN false
			WHEN l.state = ` + released + ` AND l.expires <= greatest(excluded.expires, l.since + excluded.min_hold) THEN false
			WHEN l.queued = 1 OR l.slot <> 0
				THEN pg_notify(?, concat(l.space, ' #', CASE l.slot WHEN 0 THEN l.fence ELSE l.slot END)) IS NOT NULL
			ELSE true END`
	pgReleaseOne = pgRelease + `?, ?, ?, ?, ?, now FROM ` + pgClock + pgMarkReleased + ` RETURNING fence, expires`

	// pgReleaseTickets releases rows with the function, which deletes ticket rows. NOTIFY serializes
	// commits, so the payload $8 is sent to the channel $7 only when somebody is waiting.
	pgReleaseTickets = `SELECT * FROM {release}($1, $2, $3, $4, $5, $6) WHERE (SELECT CASE
		WHEN EXISTS (SELECT FROM {locks} WHERE space = 0 AND name = ANY ($2) AND state > ` + holding + ` AND slot <> ALL ($3))
		THEN pg_notify($7, $8) IS NOT NULL ELSE true END)`
)

func (db postgresClaims) Take(ctx context.Context, claims []storage.Claim) ([]storage.Result, error) {
	if len(claims) == 1 {
		return db.upsertOne(ctx, pgTakeOne, claimAndLeaseValues(claims[0]))
	}
	requests := sqldb.ListOf(claims, claimColumns+", lease", claimAndLeaseValues)
	return db.upsertBatch(ctx, pgTake+claimColumns+`, now, now, now, now + lease`, requests, takeOver)
}

func (db postgresClaims) Draw(ctx context.Context, claims ...storage.Claim) error {
	count := int64(len(claims))
	list := sqldb.ListOf(claims, claimColumns+", lease, ahead_of", claimAndLeaseValues)
	for i := range list.Rows {
		list.Rows[i] = append(list.Rows[i], count-1-int64(i))
	}

	source, arrays := list.Unnest()
	// The counter becomes the last ticket. The first is no lower than the clock, and is above the old counter.
	aboveClock := count - 1
	aboveCounter := count
	args := slices.Concat(nameValues(claims[0].Name), []any{aboveClock, aboveCounter}, arrays)
	_, err := db.Exec(ctx, db.SQL(pgDraw+source+pgDrawEnd), args...)
	return err
}

// Extend calls a function that returns each claim's new expiry, or 0 if the claim was refused.
func (db postgresClaims) Extend(ctx context.Context, extensions []storage.Extension) ([]storage.Result, error) {
	scan := func(rows *sql.Rows) (storage.Result, error) {
		expires, err := sqldb.Scalar[int64](rows)
		return storage.Result{Outcome: doneIf(expires != 0), Expires: sqldb.Time(expires)}, err
	}
	return sqldb.Query(ctx, db.DB, scan, db.SQL(`SELECT * FROM {extend}(?, ?, ?, ?, ?, ?)`), extensionList(extensions).Arrays()...)
}

// Release uses the function if the batch is all of users' locks and has a ticket row, and otherwise
// an upsert. The upsert takes half the time, but cannot delete a ticket row, which it leaves to be evicted.
func (db postgresClaims) Release(ctx context.Context, releases []storage.Release) ([]storage.Result, error) {
	hasOtherSpace := slices.ContainsFunc(releases, func(r storage.Release) bool { return r.Space != storage.Locks })
	hasTicketRow := slices.ContainsFunc(releases, func(r storage.Release) bool { return !r.IsKeyRow() })
	switch {
	case hasTicketRow && !hasOtherSpace:
		return db.releaseTickets(ctx, releases)
	case len(releases) == 1:
		return db.upsertOne(ctx, pgReleaseOne, append(releaseValues(releases[0]), db.channel()))
	default:
		const insert = pgRelease + `space, name, slot, token, keep, now`
		return db.upsertBatch(ctx, insert, releaseList(releases), pgMarkReleased, db.channel())
	}
}

func (db postgresClaims) releaseTickets(ctx context.Context, releases []storage.Release) ([]storage.Result, error) {
	// The function would announce the locks' names to anybody who listens. So it is given
	// a channel that nobody can know, and the statement around it announces the marks instead.
	unknownChannel := rand.Text()
	args := append(releaseList(releases).Arrays(), unknownChannel, db.channel(), announcement(releases))

	scan := func(rows *sql.Rows) (storage.Result, error) {
		changed, err := sqldb.Scalar[int64](rows)
		return storage.Result{Outcome: doneIf(changed != 0)}, err
	}
	return sqldb.Query(ctx, db.DB, scan, db.SQL(pgReleaseTickets), args...)
}

func (db postgresClaims) WaitQueues(ctx context.Context, names []storage.Name, lastTicket int64) ([]storage.Row, error) {
	const query = `SELECT ` + queueColumns + `, (SELECT {now}) FROM {lines}(?, ?, ?) l`
	args := append(sqldb.ListOf(names, "", nameValues).Arrays(), lastTicket)
	return sqldb.Query(ctx, db.DB, scanQueueRow, db.SQL(query), args...)
}

// upsertOne runs an upsert for one claim, which needs no arrays. If the statement writes, it returns the fence and the expiry.
func (db postgresClaims) upsertOne(ctx context.Context, template string, args []any) ([]storage.Result, error) {
	scan := func(rows *sql.Rows) (storage.Result, error) {
		var result storage.Result
		err := rows.Scan(&result.Fence, (*int64)(&result.Expires))
		result.Outcome = doneIf(result.Fence != 0) // a release that found no row has inserted one with no fence
		return result, err
	}
	result, err := sqldb.First(ctx, db.DB, scan, db.SQL(template), args...)
	return []storage.Result{result}, err
}

// upsertBatch runs an upsert for a list of requests, whose columns start with those of refValues.
// The statement is insert, then a FROM clause for the list, and then onConflict, which takes conflictArgs.
func (db postgresClaims) upsertBatch(
	ctx context.Context, insert string, requests sqldb.List, onConflict string, conflictArgs ...any,
) ([]storage.Result, error) {
	// The statement returns only the rows that it wrote, so their tokens say which request each one answers.
	const tokenColumn = 3
	indexOfToken := make(map[string]int, len(requests.Rows))
	for i, values := range requests.Rows {
		indexOfToken[string(values[tokenColumn].([]byte))] = i
	}

	results := make([]storage.Result, len(requests.Rows)) // each is Refused until its row is returned
	scan := func(rows *sql.Rows) error {
		var token []byte
		var result storage.Result
		if err := rows.Scan(&token, &result.Fence, (*int64)(&result.Expires)); err != nil {
			return err
		}
		result.Outcome = doneIf(result.Fence != 0)
		results[indexOfToken[string(token)]] = result
		return nil
	}

	source, args := requests.Unnest()
	query := db.SQL(insert + ` FROM ` + pgClock + `, ` + source + onConflict + ` RETURNING token, fence, expires`)
	err := db.RunStatements(ctx, func(session *sqldb.Session) error { return session.Each(query, append(args, conflictArgs...), scan) })
	return results, err
}
