package webhook

import (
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

// WithDead implements [optin.EndpointGlance].
func (s storage) WithDead(ctx context.Context) ([]optin.Backlog, error) {
	scan := func(rows *sql.Rows) (endpoint optin.Backlog, err error) {
		err = rows.Scan(&endpoint.Name, &endpoint.Dead)
		return endpoint, err
	}
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]optin.Backlog, error) {
		return sqldb.Query(ctx, s.db, scan, s.queues.SQL(selectWithDead), int64(optin.CountLimit))
	})
}
