package webhook

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// All notices are in one queue, and an endpoint is a key in it.
const queue int64 = 0

// The tables are shared, since on MySQL a repeated Send locks the first one's row.
var tables = work.Tables{
	Name: "webhook", Work: "{webhooks}", Queues: "{webhook_queues}", Body: "id, NULL, payload, created", Shared: true,
	RestoreQueues: true, KeepFor: optin.DefaultKeepFor,
}

var sweep = sqldb.Sweep{
	Table: "{webhooks}", Key: []string{"work_key", "id"}, Stamps: []string{"expires"}, Bytes: []string{"work_key", "id"}, Dead: "true", Expiry: "expires",
}

func insertion(notices []Notice) sqldb.Insertion {
	return sqldb.Insertion{
		Table: "{webhooks}", Stamped: []string{"created", "due"}, Key: []string{"work_key", "id"},
		Rows: sqldb.ListOf(notices, "queue, size, work_key, id, payload", func(n Notice) []any {
			return []any{queue, int64(len(n.Body)), []byte(n.Endpoint), []byte(n.ID), sqldb.Blob(n.Body)}
		}),
	}
}

func (s *Sender) status(ctx context.Context, endpoint, id string) ([]Status, error) {
	return sqldb.Query(ctx, s.db, func(rows *sql.Rows) (status Status, err error) {
		var state work.State
		var due sqldb.Time
		err = rows.Scan(&state, &due, &status.Attempts, &status.Code, &status.Error)
		status.Delivered, status.Dead, status.Next = state == work.Done, state == work.Dead, due.UTC()
		return status, err
	}, s.db.SQL(`SELECT state, due, attempts, code, failure FROM {webhooks} WHERE work_key = ? AND id = ?`), []byte(endpoint), []byte(id))
}

func (s *Sender) stats(ctx context.Context) ([]Stats, error) {
	return sqldb.Query(ctx, s.db, func(rows *sql.Rows) (stats Stats, err error) {
		var oldest sqldb.Time
		err = rows.Scan(&stats.Endpoint, &stats.Pending, &stats.Dead, &oldest)
		stats.Oldest = oldest.UTC()
		return stats, err
	}, s.db.SQL(`SELECT work_key, COUNT(NULLIF(state, 3)), COUNT(*) - COUNT(NULLIF(state, 3)), COALESCE(MIN(CASE WHEN state < 3 THEN created END), 0)
		FROM `+s.engine.By("due")+` WHERE queue = 0 AND state < 4 GROUP BY work_key ORDER BY work_key`))
}

func (s *Sender) remembers(ctx context.Context, endpoint string) (bool, error) {
	query := s.db.SQL(`SELECT 1 FROM ` + s.engine.By("key") + ` WHERE queue = ? AND work_key = ? AND length(work_key) > 0 LIMIT 1`)
	found, err := sqldb.Query(ctx, s.db, sqldb.Scalar[int64], query, queue, []byte(endpoint))
	return len(found) > 0, err
}
