package dialect

import (
	"context"
	"database/sql"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// schedules implements storage.Schedules.
type schedules struct{ *sqldb.DB }

func (db schedules) Specs(ctx context.Context, job string) ([]storage.Spec, error) {
	const query = `SELECT name, spec, since, seen, quiet, back, slack FROM {schedules} WHERE name = ?`
	return sqldb.Query(ctx, db.DB, scanSpec, db.SQL(query), []byte(job))
}

func scanSpec(rows *sql.Rows) (storage.Spec, error) {
	var spec storage.Spec
	err := rows.Scan(&spec.Job, &spec.Text, &spec.Since, &spec.Seen, &spec.Quiet, &spec.Back, &spec.Slack)
	spec.Slack *= time.Microsecond
	return spec, err
}

func (db schedules) SaveSpec(ctx context.Context, spec storage.Spec) error {
	const (
		update = `UPDATE {schedules} SET since = {greatest}(since, ?), seen = {greatest}(seen, ?),
		quiet = {greatest}(quiet, ?), back = {greatest}(back, ?), slack = ? WHERE name = ? AND spec = ?`
		insert = `{insert_new} INTO {schedules} (since, seen, quiet, back, slack, name, spec) VALUES (?, ?, ?, ?, ?, ?, ?) {if_absent}`
	)
	return db.updateOrInsert(ctx, update, insert,
		int64(spec.Since), int64(spec.Seen), int64(spec.Quiet), int64(spec.Back), micros(spec.Slack),
		[]byte(spec.Job), []byte(spec.Text))
}

func (db schedules) Pauses(ctx context.Context, job string, after sqldb.Time) ([]storage.Pause, error) {
	const query = `SELECT name, owner, began, ended FROM {pauses} WHERE name = ? AND ended > ? ORDER BY began`
	return sqldb.Query(ctx, db.DB, scanPause, db.SQL(query), []byte(job), int64(after))
}

func scanPause(rows *sql.Rows) (storage.Pause, error) {
	var pause storage.Pause
	err := rows.Scan(&pause.Job, &pause.Owner, &pause.Began, &pause.Ended)
	return pause, err
}

func (db schedules) SavePause(ctx context.Context, pause storage.Pause) error {
	const (
		update = `UPDATE {pauses} SET ended = {least}(ended, ?), owner = ? WHERE name = ? AND began = ?`
		insert = `{insert_new} INTO {pauses} (ended, owner, name, began) VALUES (?, ?, ?, ?) {if_absent}`
	)
	return db.updateOrInsert(ctx, update, insert, int64(pause.Ended), []byte(pause.Owner), []byte(pause.Job), int64(pause.Began))
}

func (db schedules) Nudge(ctx context.Context, job string) error {
	_, err := db.Exec(ctx, db.SQL(`UPDATE {schedules} SET nudges = nudges + 1 WHERE name = ?`), []byte(job))
	return err
}

func (db schedules) Nudges(ctx context.Context) (int64, error) {
	return sqldb.First(ctx, db.DB, sqldb.Scalar[int64], db.SQL(`SELECT COALESCE(SUM(nudges), 0) FROM {schedules}`))
}

// updateOrInsert runs the update, and then the insert if the update changed no row. Both take the
// same arguments. If another writer inserts the row between the two, that writer's values stand.
func (db schedules) updateOrInsert(ctx context.Context, update, insert string, args ...any) error {
	changed, err := db.Exec(ctx, db.SQL(update), args...)
	if err != nil || changed != 0 {
		return err
	}
	_, err = db.Exec(ctx, db.SQL(insert), args...)
	return err
}
