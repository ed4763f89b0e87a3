package dialect

import (
	"context"
	"database/sql"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const noKeyRow = `NOT EXISTS (SELECT 1 FROM {locks} k WHERE k.space = t.space AND k.name = t.name AND k.slot = 0)`

// The lock table has no index on expiry, which every acquire would pay for. Its rows are short-lived.
func (b *runs) sweeps(level int64) []sqldb.Sweep {
	grace, expiry := []any{micros(storage.Grace)}, ""
	if level >= storage.ExpiryLevel {
		expiry = "expires"
	}
	return []sqldb.Sweep{{
		// A key row with tickets behind it is what keeps newcomers in line. One
		// without is safe to delete while its counter shows that nobody has drawn.
		Table: "{locks}", Key: []string{"space", "name", "slot"}, Stamps: []string{"counter", "expires"}, Bytes: []string{"name"},
		Args: grace, Dead: `CASE WHEN t.slot <> 0 THEN t.expires <= {now}
			WHEN {greatest}(t.expires, t.counter) > {now} - ? THEN false
			WHEN t.queued = 0 THEN true
			ELSE NOT EXISTS (SELECT 1 FROM {locks} k WHERE k.space = t.space AND k.name = t.name AND k.slot > 0) END`,
	}, {
		// With no key row, every lease that could bring a lower fence has expired.
		Table: "{guards}", Key: []string{"space", "name"}, Stamps: []string{"fence"}, Bytes: []string{"name"},
		Dead: noKeyRow,
	}, {
		Table: "{records}", Key: []string{"name"}, Stamps: []string{"version"}, Bytes: []string{"name"},
		Args: grace, Dead: `{greatest}(t.expires, t.version) <= {time} - ?`, Expiry: expiry, Grace: storage.Grace,
	}, {
		// A run that is not final may be under way for longer than it is to be kept.
		Table: "{runs}", Key: []string{"space", "name", "run"}, Bytes: []string{"name", "run"},
		Stamps: []string{"state", "fence", "scheduled", "crashes", "started", "finished", "expires"},
		Args:   grace, Dead: `CASE WHEN t.expires > {time} - ? THEN false WHEN t.state >= 4 THEN true ELSE ` + noKeyRow + ` END`,
		Expiry: expiry, Grace: storage.Grace, Before: b.beforeReapingRuns,
	}}
}

func (b *runs) beforeReapingRuns(ctx context.Context, dead sqldb.List) error {
	if err := b.keepFormerDefaults(ctx, dead); err != nil {
		return err
	}
	return b.raiseCatchUpFloors(ctx, dead)
}

// raiseCatchUpFloors keeps a tick whose record is about to go from being caught up.
func (b *runs) raiseCatchUpFloors(ctx context.Context, dead sqldb.List) error {
	name, scheduled := slices.Index(dead.Columns, "name"), slices.Index(dead.Columns, "scheduled")
	newest := map[string]int64{}
	for _, row := range dead.Rows {
		if job, tick := string(row[name].([]byte)), row[scheduled].(int64); tick > newest[job] {
			newest[job] = tick
		}
	}
	for job, tick := range newest {
		if _, err := b.Exec(ctx, b.SQL(`UPDATE {jobs} SET horizon = {greatest}(horizon, ?) WHERE name = ?`), tick+1, []byte(job)); err != nil {
			return err
		}
	}
	return nil
}

type turns struct{ *sqldb.DB }

func (b turns) Last(ctx context.Context) (map[string]sqldb.Time, error) {
	last := map[string]sqldb.Time{}
	_, err := sqldb.Query(ctx, b.DB, func(rows *sql.Rows) (table string, err error) {
		var at sqldb.Time
		err = rows.Scan(&table, &at)
		last[table] = at
		return table, err
	}, b.SQL(`SELECT name, swept FROM {sweeps}`))
	return last, err
}

func (b turns) Take(ctx context.Context, table string, last, now sqldb.Time) (bool, error) {
	template, args := `UPDATE {sweeps} SET swept = ? WHERE name = ? AND swept = ?`, []any{int64(now), []byte(table), int64(last)}
	if last == 0 {
		template, args = `{insert_new} INTO {sweeps} (swept, name) VALUES (?, ?) {if_absent}`, args[:2]
	}
	n, err := b.Exec(ctx, b.SQL(template), args...)
	return n > 0, err
}
