package dialect

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// This file has the operations of storage.Runs on the table of jobs. That table has a row
// for each scheduled job, with the job's catch-up floor in the column "horizon".

func scanJob(rows *sql.Rows) (storage.Job, error) {
	var job storage.Job
	err := rows.Scan(&job.Name, &job.Floor)
	return job, err
}

func (db *runs) Jobs(ctx context.Context, first, end string) ([]storage.Job, error) {
	const query = `SELECT name, horizon FROM {jobs} WHERE name >= ? AND name < ? ORDER BY name`
	return sqldb.Query(ctx, db.DB, scanJob, db.SQL(query), []byte(first), []byte(end))
}

func (db *runs) CatchUpFloor(ctx context.Context, job string) (sqldb.Time, error) {
	floor, err := db.floors.Get(ctx, job)
	if err != nil || floor != 0 {
		return floor, err
	}

	// The job is new. Another process may insert its row first, so the floor is read back.
	const insert = `{insert_new} INTO {jobs} (name, horizon) VALUES (?, {time}) {if_absent}`
	if _, err := db.Exec(ctx, db.SQL(insert), []byte(job)); err != nil {
		return 0, err
	}
	return db.floors.Get(ctx, job)
}

func (db *runs) readFloors(ctx context.Context, names []string) (map[string]sqldb.Time, error) {
	jobs, err := sqldb.Find(ctx, db.DB, scanJob, sqldb.Lookup{
		Select: "t.name, t.horizon",
		Table:  "{jobs}",
		Keys:   sqldb.ListOf(names, "name", func(name string) []any { return []any{[]byte(name)} }),
	})
	floors := make(map[string]sqldb.Time, len(jobs))
	for _, job := range jobs {
		floors[job.Name] = job.Floor
	}
	return floors, err
}

// raiseCatchUpFloors moves each job's floor past the ticks whose runs are about
// to be reaped. Otherwise those ticks would look missed, and be caught up.
func (db *runs) raiseCatchUpFloors(ctx context.Context, dead []deadRun) error {
	newestTick := map[string]sqldb.Time{}
	for _, run := range dead {
		if run.Scheduled > newestTick[run.Job.Text] {
			newestTick[run.Job.Text] = run.Scheduled
		}
	}

	const update = `UPDATE {jobs} SET horizon = {greatest}(horizon, ?) WHERE name = ?`
	for job, tick := range newestTick {
		if _, err := db.Exec(ctx, db.SQL(update), int64(tick+1), []byte(job)); err != nil {
			return err
		}
	}
	return nil
}
