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

// runs implements storage.Runs.
type runs struct {
	*sqldb.DB
	latestOrder runOrder

	// Every tick of every job makes these reads, so they share statements.
	rows       batch.Reader[storage.RunKey, storage.Run]
	unfinished batch.Reader[string, []storage.Run]
	floors     batch.Reader[string, sqldb.Time]
}

// A runOrder is an ORDER BY clause that puts the run that started last first.
type runOrder string

const (
	// byStart is for a server, which would sort a job's whole history if the order had the fence too.
	byStart runOrder = "started DESC"
	// byStartAndFence is for SQLite, whose clock is so coarse that two runs can start at the same time.
	byStartAndFence runOrder = byStart + ", fence DESC"
)

func newRuns(db *sqldb.DB, latestOrder runOrder) *runs {
	r := &runs{DB: db, latestOrder: latestOrder}
	r.rows.Read = r.readRows
	r.unfinished.Read = r.readUnfinished
	r.floors.Read = r.readFloors
	return r
}

const (
	// firstFinalState is storage.Succeeded, for use in SQL. That state and those above it are final.
	firstFinalState = `4`

	// runColumns are what scanRun reads from the table t.
	runColumns = `t.space, t.name, t.run, t.state, t.fence, t.attempts, t.failures, t.crashes, t.at_most_once, t.scheduled,
		t.started, t.finished, t.expires, {time}, t.owner, t.failure, t.request, t.result`

	// insertRun takes runValues, and then runKeyValues.
	insertRun = `{insert_new} INTO {runs} (state, fence, attempts, failures, crashes, at_most_once,
			scheduled, owner, failure, request, result, expires, started, finished, space, name, run)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {time} + ?, {time}, 0, ?, ?, ?) {if_absent}`
	// updateRun takes runValues. The assignments of the run's times must follow it.
	updateRun = `UPDATE {runs} SET state = ?, fence = ?, attempts = ?, failures = ?, crashes = ?, at_most_once = ?,
		scheduled = ?, owner = ?, failure = ?, request = ?, result = ?, expires = {time} + ?, `
	// runUnchanged is the condition on every write to an existing run. It refuses a write by an earlier holder of the job's lock.
	runUnchanged = ` WHERE space = ? AND name = ? AND run = ? AND state = ? AND fence = ?`
)

func runKeyValues(key storage.RunKey) []any { return append(nameValues(key.Job), []byte(key.Run)) }

func runValues(run storage.Run, keepFor time.Duration) []any {
	return []any{
		int64(run.State), run.Fence, int64(run.Attempts), int64(run.Failures), int64(run.Crashes), sqldb.BoolToInt(run.AtMostOnce),
		int64(run.Scheduled), []byte(run.Owner), []byte(run.Failure), sqldb.NonNilBytes(run.Request), sqldb.NonNilBytes(run.Result),
		micros(distinctSpan(run, keepFor)),
	}
}

func scanRun(rows *sql.Rows) (storage.Run, error) {
	var run storage.Run
	var expires sqldb.Time
	err := rows.Scan(
		&run.Job.Space, &run.Job.Text, &run.Run, &run.State, &run.Fence, &run.Attempts, &run.Failures, &run.Crashes,
		&run.AtMostOnce, &run.Scheduled, &run.Started, &run.Finished, &expires, &run.Now,
		&run.Owner, &run.Failure, &run.Request, &run.Result)
	run.Expired = expires <= run.Now && !hasFormerDefault(run, expires)
	return run, err
}

func (db *runs) Run(ctx context.Context, key storage.RunKey) (storage.Run, error) {
	run, err := db.rows.Get(ctx, key)
	run.RunKey = key                     // a run that is absent has its key too
	run.Result = bytes.Clone(run.Result) // callers share the read, and each may change its own result
	return run, err
}

func (db *runs) readRows(ctx context.Context, keys []storage.RunKey) (map[storage.RunKey]storage.Run, error) {
	rows, err := sqldb.Find(ctx, db.DB, scanRun, sqldb.Lookup{
		Select: runColumns,
		Table:  "{runs}",
		Keys:   sqldb.ListOf(keys, "space, name, run", runKeyValues),
	})
	byKey := make(map[storage.RunKey]storage.Run, len(rows))
	for _, run := range rows {
		byKey[run.RunKey] = run
	}
	return byKey, err
}

func (db *runs) Latest(ctx context.Context, job string, by sqldb.Time, limit int) ([]storage.Run, error) {
	query := db.SQL(`SELECT ` + runColumns + ` FROM {runs} t` + db.UseIndex("by_start") + `
		WHERE space = ? AND name = ? AND started <= ? ORDER BY ` + string(db.latestOrder) + ` LIMIT ?`)
	rows, err := sqldb.Query(ctx, db.DB, scanRun, query, int64(storage.Locks), []byte(job), int64(by), int64(limit))
	slices.SortFunc(rows, func(a, b storage.Run) int {
		return cmp.Or(cmp.Compare(b.Started, a.Started), cmp.Compare(b.Fence, a.Fence))
	})
	return rows, err
}

func (db *runs) Unfinished(ctx context.Context, job string) ([]storage.Run, error) {
	return db.unfinished.Get(ctx, job)
}

func (db *runs) readUnfinished(ctx context.Context, jobs []string) (map[string][]storage.Run, error) {
	keys := sqldb.List{Columns: []string{"space", "name", "state"}}
	for _, job := range jobs {
		for _, state := range []storage.RunState{storage.Running, storage.Interrupted, storage.Retrying} {
			keys.Rows = append(keys.Rows, []any{int64(storage.Locks), []byte(job), int64(state)})
		}
	}
	rows, err := sqldb.Find(ctx, db.DB, scanRun, sqldb.Lookup{
		Select: runColumns,
		Table:  "{runs}",
		Index:  "by_state",
		Keys:   keys,
		// The keys already imply the condition on the state. It is there to tell Postgres how few such rows there are.
		Where: "t.scheduled > 0 AND t.state < " + firstFinalState,
	})

	slices.SortFunc(rows, func(a, b storage.Run) int { return cmp.Compare(a.Scheduled, b.Scheduled) })
	byJob := map[string][]storage.Run{}
	for _, run := range rows {
		byJob[run.Job.Text] = append(byJob[run.Job.Text], run)
	}
	return byJob, err
}

func (db *runs) Advance(ctx context.Context, transition storage.Transition, keepFor time.Duration) (bool, error) {
	template, args := transitionStatement(transition, keepFor)
	changed, err := db.Exec(ctx, db.SQL(template), args...)
	return changed > 0, err
}

func (db *runs) AdvanceIn(ctx context.Context, tx sqldb.Execer, transition storage.Transition, keepFor time.Duration) (bool, error) {
	template, args := transitionStatement(transition, keepFor)
	changed, err := db.InCallerTx(tx).Exec(ctx, db.SQL(template), args...)
	return changed > 0, err
}

func transitionStatement(transition storage.Transition, keepFor time.Duration) (template string, args []any) {
	from := transition.From
	to := transition.To
	unchanged := append(runKeyValues(from.RunKey), int64(from.State), from.Fence)
	if transition.Delete {
		return `DELETE FROM {runs}` + runUnchanged, unchanged
	}
	if !from.Exists() {
		return insertRun, append(runValues(to, keepFor), runKeyValues(from.RunKey)...)
	}

	var times string
	switch {
	case to.State == storage.Running: // an attempt starts
		times = `started = {time}, finished = 0`
	case from.State == storage.Running && to.Fence == from.Fence: // the attempt ends
		times = `finished = {time}`
	default:
		// The last attempt's end has already been recorded, or came at a time that nobody knows.
		// The extra microsecond tells the row from one that has the former default: see hasFormerDefault.
		times = `finished = {greatest}(started + 1, finished)`
	}
	return updateRun + times + runUnchanged, append(runValues(to, keepFor), unchanged...)
}
