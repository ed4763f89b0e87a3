package webhook

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/tracing"
)

// queueID names the one queue that has all notices. An endpoint is a key in it.
const queueID int64 = 0

var tables = store.Tables{
	Name:          "webhook",
	Work:          "{webhooks}",
	Queues:        "{webhook_queues}",
	Body:          "id, (SELECT headers FROM {webhook_headers} h WHERE h.seq = t.seq), payload, created",
	UniqueKey:     true,
	RestoreQueues: true,
	KeepFor:       optin.DefaultKeepFor,
}

// uniqueKey is a notice's endpoint and id.
var uniqueKey = []string{"work_key", "id"}

// sweepOfDelivered forgets the notices that were delivered long ago.
var sweepOfDelivered = sqldb.Sweep{
	Table:          "{webhooks}",
	Key:            uniqueKey,
	VersionColumns: []string{"expires"},
	ByteColumns:    uniqueKey,
	Dead:           "true",
	Expiry:         "expires",
}

// sweepOfHeaders deletes the headers of notices that have gone. A seq is never used again, so those can wait until most notices have.
var sweepOfHeaders = sqldb.Sweep{
	Table:          "{webhook_headers}",
	Key:            []string{"seq"},
	VersionColumns: []string{"created"},
	Dead:           `NOT EXISTS (SELECT 1 FROM {webhooks} w WHERE w.seq = t.seq)`,
	Expiry:         "created",
	Grace:          optin.DefaultKeepFor,
}

const (
	insertHeaders  = `INSERT INTO {webhook_headers} (seq, created, headers) SELECT seq, created, ? FROM {webhooks} WHERE work_key = ? AND id = ?`
	selectToResend = `SELECT seq, state, size - length(payload) FROM {webhooks} WHERE work_key = ? AND id = ?`

	selectStatus = `SELECT state, due, attempts, code, failure FROM {webhooks} WHERE work_key = ? AND id = ?`
	selectAnyOf  = `SELECT 1 FROM {work_by_key} WHERE queue = ? AND work_key = ? AND length(work_key) > 0 LIMIT 1`
	// selectStats counts the pending notices and the dead ones. The pending states have the lowest numbers, and done has the highest.
	selectStats = `SELECT work_key, COUNT(NULLIF(state, {dead})), COUNT(*) - COUNT(NULLIF(state, {dead})),
			COALESCE(MIN(CASE WHEN state < {dead} THEN created END), 0)
		FROM {work_by_due} WHERE queue = 0 AND state < {done} GROUP BY work_key ORDER BY work_key`
)

// storage has the webhooks' SQL. Its templates may use the names of [store.Store.Expand].
type storage struct {
	db     *sqldb.DB
	queues *store.Store
}

// insert adds notices in the caller's transaction, and leaves out those that are there already.
// A notice that has headers is inserted by itself, since it must not give them to an earlier notice with its id.
func (s storage) insert(ctx context.Context, tx sqldb.Execer, notices []Notice, trace tracing.Carrier) error {
	callerTx := s.db.InCallerTx(tx)
	for len(notices) > 0 {
		headers := notices[0].storedHeaders(trace)
		count := 1
		for headers == "" && count < len(notices) && notices[count].ContentType == "" {
			count++
		}

		added, err := callerTx.Insert(ctx, s.insertionOf(notices[:count]))
		if err == nil && added > 0 && headers != "" {
			_, err = callerTx.Exec(ctx, s.queues.SQL(insertHeaders), []byte(headers), []byte(notices[0].Endpoint), []byte(notices[0].ID))
		}
		if err != nil {
			return err
		}
		notices = notices[count:]
	}
	return nil
}

func (s storage) insertionOf(notices []Notice) sqldb.Insertion {
	rows := make([]store.NewRow, len(notices))
	for i, notice := range notices {
		rows[i] = store.NewRow{
			Queue: queueID,
			Size:  int64(len(notice.Body)),
			Own: []store.Field{
				{Column: "work_key", Value: []byte(notice.Endpoint)},
				{Column: "id", Value: []byte(notice.ID)},
				{Column: "payload", Value: sqldb.NonNilBytes(notice.Body)},
			},
		}
	}
	insertion := s.queues.Insertion(rows)
	insertion.Key = uniqueKey
	return insertion
}

func (s storage) resend(ctx context.Context, endpoint, id string) error {
	_, err := store.RetryWithQueueLock(ctx, s.queues, queueID, func(tx store.Tx) (struct{}, error) {
		var seq, droppedBytes int64
		var state store.State
		found, err := tx.Session.Row(s.queues.SQL(selectToResend), []any{[]byte(endpoint), []byte(id)}, &seq, &state, &droppedBytes)
		switch {
		case err != nil:
		case !found:
			err = errNoNotice(endpoint, id)
		case droppedBytes > 0:
			err = fmt.Errorf("%w: the notice's body was dropped when it was delivered: give Deliver the option KeepBodies", errs.ErrConflict)
		case state == store.Done || state == store.Dead:
			if found, err = tx.Revive(seq); err == nil && !found {
				err = errNoNotice(endpoint, id)
			}
		}
		return struct{}{}, err
	})
	return err
}

// status returns nil if there is no such notice.
func (s storage) status(ctx context.Context, endpoint, id string) (*Status, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (*Status, error) {
		return sqldb.First(ctx, s.db, scanStatus, s.queues.SQL(selectStatus), []byte(endpoint), []byte(id))
	})
}

func scanStatus(rows *sql.Rows) (*Status, error) {
	var status Status
	var state store.State
	var due sqldb.Time
	err := rows.Scan(&state, &due, &status.Attempts, &status.Code, &status.Error)
	status.Delivered = state == store.Done
	status.Dead = state == store.Dead
	status.Next = due.UTC()
	return &status, err
}

func (s storage) stats(ctx context.Context) ([]Stats, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]Stats, error) {
		return sqldb.Query(ctx, s.db, scanStats, s.queues.SQL(selectStats))
	})
}

func scanStats(rows *sql.Rows) (Stats, error) {
	var stats Stats
	var oldest sqldb.Time
	err := rows.Scan(&stats.Endpoint, &stats.Pending, &stats.Dead, &oldest)
	stats.Oldest = oldest.UTC()
	return stats, err
}

// Remembers implements [optin.EndpointGlance].
func (s storage) Remembers(ctx context.Context, endpoint string) (bool, error) {
	found, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]int64, error) {
		return sqldb.Query(ctx, s.db, sqldb.Scalar[int64], s.queues.SQL(selectAnyOf), queueID, []byte(endpoint))
	})
	return len(found) > 0, err
}
