package dialect

import (
	"context"
	"database/sql"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// These conditions say when a row t is dead. Each ? is storage.Grace.
const (
	// A ticket row is dead once it has expired. A key row must stay until both its expiry and its counter are
	// a grace in the past, so that the fences of the next key row are higher. It must also stay while it has
	// tickets behind it, since it is what keeps newcomers from passing them. The sweep's stamp on the
	// counter shows that nobody has drawn a ticket since the row was found dead.
	deadClaim = `CASE WHEN t.slot <> 0 THEN t.expires <= {now}
			WHEN {greatest}(t.expires, t.counter) > {now} - ? THEN false
			WHEN t.queued = 0 THEN true
			ELSE NOT EXISTS (SELECT 1 FROM {locks} k WHERE k.space = t.space AND k.name = t.name AND k.slot > 0) END`

	// A guard row is dead once its name has no key row. By then every lease that could bring a lower fence has expired.
	noKeyRow = `NOT EXISTS (SELECT 1 FROM {locks} k WHERE k.space = t.space AND k.name = t.name AND k.slot = 0)`

	// A record's version, like a counter, must be a grace in the past.
	deadRecord = `{greatest}(t.expires, t.version) <= {time} - ?`

	// A run that is not final may be under way for longer than it is to be kept, so it stays while the job's lock has a key row.
	deadRunRow = `CASE WHEN t.expires > {time} - ? THEN false` +
		` WHEN t.state >= ` + firstFinalState + ` THEN true ELSE ` + noKeyRow + ` END`
)

// sweeps returns the sweeps of the store's own tables. Locks come first, since the other conditions look for key rows.
func (db *runs) sweeps(level int64) []sqldb.Sweep {
	grace := []any{micros(storage.Grace)}
	indexedExpiry := ""
	if level >= storage.ExpiryLevel {
		indexedExpiry = "expires"
	}

	return []sqldb.Sweep{
		{
			// This table has no index on the expiry, which every acquire would pay for. Its rows are short-lived.
			Table:          "{locks}",
			Key:            []string{"space", "name", "slot"},
			VersionColumns: []string{"counter", "expires"},
			ByteColumns:    []string{"name"},
			Dead:           deadClaim,
			Args:           grace,
		},
		{
			Table:          "{guards}",
			Key:            []string{"space", "name"},
			VersionColumns: []string{"fence"},
			ByteColumns:    []string{"name"},
			Dead:           noKeyRow,
		},
		{
			Table:          "{records}",
			Key:            []string{"name"},
			VersionColumns: []string{"version"},
			ByteColumns:    []string{"name"},
			Dead:           deadRecord,
			Args:           grace,
			Expiry:         indexedExpiry,
			Grace:          storage.Grace,
		},
		{
			Table:          "{runs}",
			Key:            []string{"space", "name", "run"},
			VersionColumns: []string{"state", "fence", "scheduled", "crashes", "started", "finished", "expires"},
			ByteColumns:    []string{"name", "run"},
			Dead:           deadRunRow,
			Args:           grace,
			Expiry:         indexedExpiry,
			Grace:          storage.Grace,
			BeforeDelete:   db.beforeReapingRuns,
		},
	}
}

// A deadRun is what the sweep has read of a run that it is about to delete.
type deadRun struct {
	storage.Run
	expires sqldb.Time
}

func (db *runs) beforeReapingRuns(ctx context.Context, page sqldb.List) error {
	dead := make([]deadRun, len(page.Rows))
	for i, values := range page.Rows {
		dead[i] = parseDeadRun(page.Columns, values)
	}
	if err := db.keepFormerDefaults(ctx, dead); err != nil {
		return err
	}
	return db.raiseCatchUpFloors(ctx, dead)
}

// parseDeadRun reads the key and the stamps of the sweep of runs.
func parseDeadRun(columns []string, values []any) deadRun {
	number := func(column string) int64 { return values[slices.Index(columns, column)].(int64) }
	text := func(column string) string { return string(values[slices.Index(columns, column)].([]byte)) }

	job := storage.Name{Space: storage.Space(number("space")), Text: text("name")}
	run := storage.Run{
		RunKey:    storage.RunKey{Job: job, Run: text("run")},
		State:     storage.RunState(number("state")),
		Crashes:   int(number("crashes")),
		Scheduled: sqldb.Time(number("scheduled")),
		Started:   sqldb.Time(number("started")),
		Finished:  sqldb.Time(number("finished")),
	}
	return deadRun{Run: run, expires: sqldb.Time(number("expires"))}
}

// sweepTimes implements storage.SweepTimes.
type sweepTimes struct{ *sqldb.DB }

func (db sweepTimes) Last(ctx context.Context) (map[string]sqldb.Time, error) {
	type sweepTime struct {
		table string
		swept sqldb.Time
	}
	scan := func(rows *sql.Rows) (sweepTime, error) {
		var row sweepTime
		err := rows.Scan(&row.table, &row.swept)
		return row, err
	}
	rows, err := sqldb.Query(ctx, db.DB, scan, db.SQL(`SELECT name, swept FROM {sweeps}`))

	byTable := make(map[string]sqldb.Time, len(rows))
	for _, row := range rows {
		byTable[row.table] = row.swept
	}
	return byTable, err
}

func (db sweepTimes) Swap(ctx context.Context, table string, last, now sqldb.Time) (bool, error) {
	if last == 0 {
		const insert = `{insert_new} INTO {sweeps} (swept, name) VALUES (?, ?) {if_absent}`
		inserted, err := db.Exec(ctx, db.SQL(insert), int64(now), []byte(table))
		return inserted > 0, err
	}
	const update = `UPDATE {sweeps} SET swept = ? WHERE name = ? AND swept = ?`
	changed, err := db.Exec(ctx, db.SQL(update), int64(now), []byte(table), int64(last))
	return changed > 0, err
}
