package outbox

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// selectGlance reads each of its parts from the start of an index, and stops early.
const selectGlance = `SELECT
	(SELECT COUNT(*) FROM (SELECT 1 AS one FROM {work_by_due} WHERE queue = ? AND state < {dead} ORDER BY queue, state, due LIMIT ?) a),
	(SELECT COUNT(*) FROM (SELECT 1 AS one FROM {outbox} {index by_topic} WHERE queue = ? ORDER BY queue, {seq} LIMIT ?) b),
	(SELECT COUNT(*) FROM (SELECT 1 AS one FROM {work_by_due} WHERE queue = ? AND state = {dead} ORDER BY queue, state, due LIMIT ?) c),
	COALESCE((SELECT due FROM {work_by_due} WHERE queue = ? AND state = {ready} ORDER BY queue, state, due LIMIT 1), 0),
	COALESCE((SELECT due FROM {work_by_due} WHERE queue = ? AND state = {running} ORDER BY queue, state, due LIMIT 1), 0),
	COALESCE((SELECT MIN(due) FROM
		(SELECT created + delay AS due FROM {outbox} {index by_topic} WHERE queue = ? ORDER BY queue, {seq} LIMIT ?) d), 0),
	COALESCE((SELECT turns FROM {outbox_groups} WHERE id = ?), 0), {time}`

// Groups implements [optin.GroupGlance].
func (s storage) Groups(ctx context.Context, afterTopic, afterGroup string, limit int) ([]optin.Backlog, error) {
	after, args := s.db.KeyAfter([]string{"topic", "name"}, []byte(afterTopic), []byte(afterGroup))
	query := s.queues.SQL(`SELECT topic, name FROM {outbox_groups} WHERE length(name) > 0 AND ` + after + ` ORDER BY topic, name LIMIT ?`)
	scanGroup := func(rows *sql.Rows) (group optin.Backlog, err error) {
		err = rows.Scan(&group.Name, &group.Group)
		return group, err
	}

	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]optin.Backlog, error) {
		groups, err := sqldb.Query(ctx, s.db, scanGroup, query, append(args, int64(limit))...)
		for i := 0; i < len(groups) && err == nil; i++ {
			groups[i], err = s.glanceAt(ctx, groups[i])
		}
		return groups, err
	})
}

// Group implements [optin.GroupGlance].
func (s storage) Group(ctx context.Context, topic, group string) (optin.Backlog, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (optin.Backlog, error) {
		return s.glanceAt(ctx, optin.Backlog{Name: topic, Group: group})
	})
}

// glanceAt fills in a group's backlog.
func (s storage) glanceAt(ctx context.Context, group optin.Backlog) (optin.Backlog, error) {
	scan := func(rows *sql.Rows) (optin.Backlog, error) {
		var undispatched int
		var turns int64
		var firstReady, firstRunning, firstUndispatched, now sqldb.Time
		err := rows.Scan(&group.Pending, &undispatched, &group.Dead, &firstReady, &firstRunning, &firstUndispatched, &turns, &now)
		group.Paused = turns < 0
		group.Pending = min(group.Pending+undispatched, optin.CountLimit)
		for _, due := range []sqldb.Time{firstReady, firstRunning, firstUndispatched} {
			isOldest := group.WaitingSince.IsZero() || due.UTC().Before(group.WaitingSince)
			if due != 0 && due <= now && isOldest {
				group.WaitingSince = due.UTC()
			}
		}
		return group, err
	}
	id, topic, limit := groupID(group.Name, group.Group), topicID(group.Name), int64(optin.CountLimit)
	return sqldb.First(ctx, s.db, scan, s.queues.SQL(selectGlance), id, limit, topic, limit, id, limit, id, id, topic, limit, id)
}
