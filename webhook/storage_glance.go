package webhook

import (
	"cmp"
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

const (
	// ofEndpoints repeats the condition of the index by_key.
	ofEndpoints = ` FROM {work_by_key} WHERE queue = 0 AND length(work_key) > 0 AND work_key `

	selectNextEndpoint = `SELECT work_key` + ofEndpoints + `> ? ORDER BY queue, work_key LIMIT 1`
	selectGlance       = `SELECT
		(SELECT COUNT(*) FROM (SELECT 1 AS one` + ofEndpoints + `= ? AND state < {dead} ORDER BY queue, work_key, state LIMIT ?) a),
		(SELECT COUNT(*) FROM (SELECT 1 AS one` + ofEndpoints + `= ? AND state = {dead} ORDER BY queue, work_key, state LIMIT ?) b)`
	selectWithDead = `SELECT work_key, COUNT(*) FROM (SELECT work_key FROM {work_by_due} WHERE queue = 0 AND state = {dead}
		ORDER BY queue, state, due LIMIT ?) oldest GROUP BY work_key ORDER BY work_key`
	selectFirstDue = `SELECT due FROM {work_by_due} WHERE queue = 0 AND state = {ready} ORDER BY queue, state, due LIMIT 1`
)

// Endpoints implements [optin.EndpointGlance]. It jumps from one endpoint to the next, so it never reads through an endpoint's notices.
func (s storage) Endpoints(ctx context.Context, after string, limit int) ([]optin.Backlog, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]optin.Backlog, error) {
		var endpoints []optin.Backlog
		for name := after; len(endpoints) < limit; {
			var err error
			name, err = sqldb.First(ctx, s.db, sqldb.Scalar[string], s.queues.SQL(selectNextEndpoint), []byte(name))
			if name == "" || err != nil {
				return endpoints, err
			}
			endpoint, err := s.glanceAt(ctx, name)
			if err != nil {
				return nil, err
			}
			endpoints = append(endpoints, endpoint)
		}
		return endpoints, nil
	})
}

func (s storage) glanceAt(ctx context.Context, name string) (optin.Backlog, error) {
	scan := func(rows *sql.Rows) (optin.Backlog, error) {
		endpoint := optin.Backlog{Name: name}
		err := rows.Scan(&endpoint.Pending, &endpoint.Dead)
		return endpoint, err
	}
	limit := int64(optin.CountLimit)
	return sqldb.First(ctx, s.db, scan, s.queues.SQL(selectGlance), []byte(name), limit, []byte(name), limit)
}

// Trouble implements [optin.EndpointGlance].
func (s storage) Trouble(ctx context.Context, limit int) (optin.WebhookTrouble, error) {
	scan := func(rows *sql.Rows) (share optin.Backlog, err error) {
		err = rows.Scan(&share.Name, &share.Dead)
		return share, err
	}
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (optin.WebhookTrouble, error) {
		firstDue, dueErr := sqldb.First(ctx, s.db, sqldb.Scalar[sqldb.Time], s.queues.SQL(selectFirstDue))
		shares, err := sqldb.Query(ctx, s.db, scan, s.queues.SQL(selectWithDead), int64(optin.CountLimit))
		if err := cmp.Or(dueErr, err); err != nil {
			return optin.WebhookTrouble{}, err
		}

		trouble := optin.WebhookTrouble{WaitingSince: firstDue.UTC()}
		read := 0
		for _, share := range shares[:min(len(shares), limit)] {
			read += share.Dead
			endpoint, err := s.glanceAt(ctx, share.Name)
			if err != nil {
				return optin.WebhookTrouble{}, err
			}
			trouble.WithDead = append(trouble.WithDead, endpoint)
		}
		trouble.MoreDead = len(shares) > limit || read == optin.CountLimit
		return trouble, nil
	})
}
