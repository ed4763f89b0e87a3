package dialect

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// The reads that every tick of every job makes share statements.
type runs struct {
	*sqldb.DB
	rows       batch.Reader[storage.RunKey, storage.Run]
	unfinished batch.Reader[string, []storage.Run]
	floors     batch.Reader[string, sqldb.Time]
}

func newRuns(db *sqldb.DB) *runs {
	b := &runs{DB: db}
	b.rows.Read, b.unfinished.Read, b.floors.Read = b.readRows, b.readUnfinished, b.readFloors
	return b
}

const (
	runColumns = `t.space, t.name, t.run, t.state, t.fence, t.attempts, t.failures, t.crashes, t.at_most_once, t.scheduled,
		t.started, t.finished, t.expires, {time}, t.owner, t.failure, t.request, t.result`
	// runUnchanged is the condition on every write to an existing run.
	runUnchanged = ` WHERE space = ? AND name = ? AND run = ? AND state = ? AND fence = ?`
	updateRun    = `UPDATE {runs} SET state = ?, fence = ?, attempts = ?, failures = ?, crashes = ?, at_most_once = ?,
		scheduled = ?, owner = ?, failure = ?, request = ?, result = ?, expires = {time} + ?, `
)

func scanRun(rows *sql.Rows) (r storage.Run, err error) {
	var expires sqldb.Time
	err = rows.Scan(&r.Job.Space, &r.Job.Text, &r.Run, &r.State, &r.Fence, &r.Attempts, &r.Failures, &r.Crashes, &r.AtMostOnce,
		&r.Scheduled, &r.Started, &r.Finished, &expires, &r.Now, &r.Owner, &r.Failure, &r.Request, &r.Result)
	r.Expired = expires <= r.Now && !hasFormerDefault(r, expires)
	return r, err
}

func (b *runs) Run(ctx context.Context, key storage.RunKey) (storage.Run, error) {
	r, err := b.rows.Get(ctx, key)
	r.RunKey, r.Result = key, bytes.Clone(r.Result) // each caller may change its own
	return r, err
}

func (b *runs) readRows(ctx context.Context, keys []storage.RunKey) (map[storage.RunKey]storage.Run, error) {
	rows, err := sqldb.Find(ctx, b.DB, scanRun, sqldb.Lookup{
		Select: runColumns, Table: "{runs}",
		Keys: sqldb.ListOf(keys, "space, name, run", func(k storage.RunKey) []any { return append(nameValues(k.Job), []byte(k.Run)) }),
	})
	found := make(map[storage.RunKey]storage.Run, len(rows))
	for _, r := range rows {
		found[r.RunKey] = r
	}
	return found, err
}

func (b *runs) Latest(ctx context.Context, job string, by sqldb.Time, limit int) ([]storage.Run, error) {
	// A server would sort a job's whole history for the sake of the fence. Only SQLite's clock is coarse enough to need it.
	order := "started DESC"
	if b.Engine == sqldb.SQLite {
		order += ", fence DESC"
	}
	rows, err := sqldb.Query(ctx, b.DB, scanRun, b.SQL(`SELECT `+runColumns+` FROM {runs} t`+b.UseIndex("by_start")+`
		WHERE space = ? AND name = ? AND started <= ? ORDER BY `+order+` LIMIT ?`), int64(storage.Locks), []byte(job), int64(by), int64(limit))
	slices.SortFunc(rows, func(a, b storage.Run) int {
		return cmp.Or(cmp.Compare(b.Started, a.Started), cmp.Compare(b.Fence, a.Fence))
	})
	return rows, err
}

func (b *runs) Unfinished(ctx context.Context, job string) ([]storage.Run, error) {
	return b.unfinished.Get(ctx, job)
}

func (b *runs) readUnfinished(ctx context.Context, jobs []string) (map[string][]storage.Run, error) {
	keys := sqldb.List{Columns: []string{"space", "name", "state"}}
	for _, job := range jobs {
		for state := storage.Running; !state.Final(); state++ {
			keys.Rows = append(keys.Rows, []any{int64(storage.Locks), []byte(job), int64(state)})
		}
	}
	// The second condition tells Postgres how few they are.
	rows, err := sqldb.Find(ctx, b.DB, scanRun, sqldb.Lookup{Select: runColumns, Table: "{runs}", Index: "by_state", Keys: keys, Where: "t.scheduled > 0 AND t.state < 4"})
	slices.SortFunc(rows, func(a, b storage.Run) int { return cmp.Compare(a.Scheduled, b.Scheduled) })
	found := map[string][]storage.Run{}
	for _, r := range rows {
		found[r.Job.Text] = append(found[r.Job.Text], r)
	}
	return found, err
}

// transition returns the statement for t.
func transition(t storage.Transition, keepFor time.Duration) (template string, args []any) {
	from, to := t.From, t.To
	key := append(nameValues(from.Job), []byte(from.Run))
	unchanged := slices.Concat(key, []any{int64(from.State), from.Fence})
	values := []any{
		int64(to.State), to.Fence, int64(to.Attempts), int64(to.Failures), int64(to.Crashes), sqldb.Flag(to.AtMostOnce),
		int64(to.Scheduled), []byte(to.Owner), []byte(to.Failure), sqldb.Blob(to.Request), sqldb.Blob(to.Result), micros(distinctSpan(to, keepFor)),
	}
	switch {
	case t.Delete:
		return `DELETE FROM {runs}` + runUnchanged, unchanged
	case !from.Exists():
		return `{insert_new} INTO {runs} (state, fence, attempts, failures, crashes, at_most_once,
			scheduled, owner, failure, request, result, expires, started, finished, space, name, run)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {time} + ?, {time}, 0, ?, ?, ?) {if_absent}`, append(values, key...)
	case to.State == storage.Running:
		return updateRun + `started = {time}, finished = 0` + runUnchanged, append(values, unchanged...)
	case to.Fence != from.Fence || from.State != storage.Running:
		// This is not the attempt's end. That has been recorded, or came at a time unknown.
		// The microsecond tells the row from one that has the former default: see hasFormerDefault.
		return updateRun + `finished = {greatest}(started + 1, finished)` + runUnchanged, append(values, unchanged...)
	default:
		return updateRun + `finished = {time}` + runUnchanged, append(values, unchanged...)
	}
}

func (b *runs) Advance(ctx context.Context, t storage.Transition, keepFor time.Duration) (bool, error) {
	template, args := transition(t, keepFor)
	n, err := b.Exec(ctx, b.SQL(template), args...)
	return n > 0, err
}

func (b *runs) AdvanceIn(ctx context.Context, tx sqldb.Execer, t storage.Transition, keepFor time.Duration) (bool, error) {
	template, args := transition(t, keepFor)
	n, err := b.In(tx).Exec(ctx, b.SQL(template), args...)
	return n > 0, err
}

func (b *runs) CatchUpFloor(ctx context.Context, job string) (sqldb.Time, error) {
	if floor, err := b.floors.Get(ctx, job); err != nil || floor != 0 {
		return floor, err
	}
	if _, err := b.Exec(ctx, b.SQL(`{insert_new} INTO {jobs} (name, horizon) VALUES (?, {time}) {if_absent}`), []byte(job)); err != nil {
		return 0, err
	}
	return b.floors.Get(ctx, job)
}

func (b *runs) readFloors(ctx context.Context, names []string) (map[string]sqldb.Time, error) {
	jobs, err := sqldb.Find(ctx, b.DB, scanJob, sqldb.Lookup{
		Select: "t.name, t.horizon", Table: "{jobs}", Keys: sqldb.ListOf(names, "name", func(name string) []any { return []any{[]byte(name)} }),
	})
	floors := make(map[string]sqldb.Time, len(jobs))
	for _, j := range jobs {
		floors[j.Name] = j.Floor
	}
	return floors, err
}

// The floor is stored in the column "horizon".
func scanJob(rows *sql.Rows) (j storage.Job, err error) {
	err = rows.Scan(&j.Name, &j.Floor)
	return j, err
}

func (b *runs) Jobs(ctx context.Context, first, end string) ([]storage.Job, error) {
	return sqldb.Query(ctx, b.DB, scanJob, b.SQL(`SELECT name, horizon FROM {jobs} WHERE name >= ? AND name < ? ORDER BY name`), []byte(first), []byte(end))
}
