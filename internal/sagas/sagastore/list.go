package sagastore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
)

// isOpen is the condition that a saga has not ended.
var isOpen = fmt.Sprintf(`standing IN (%d, %d, %d, %d)`,
	progress.StandingStuck, progress.StandingRunning, progress.StandingWaiting, progress.StandingUndoing)

// selectCounts shows a saga that is overdue as stuck, whatever standing is stored.
var selectCounts = fmt.Sprintf(`SELECT name, CASE WHEN %s THEN %d ELSE standing END AS shown, COUNT(*), MIN(created)
	FROM {sagas} t {index by_standing} WHERE %s GROUP BY name, shown ORDER BY name, shown`, isOverdue, progress.StandingStuck, isOpen)

// A Filter selects sagas for a listing.
type Filter struct {
	// Name is empty for all names.
	Name     string
	Standing progress.Standing
	Limit    int
	// Now is the time by which sagas are overdue. Those are listed as stuck.
	Now sqldb.Time
	// After is nil for the start of the standing's list.
	After *Place
}

// A Place is where a saga is in a listing.
type Place struct {
	Standing   progress.Standing
	Queue, Seq int64
}

// A Listed saga is a record without its state.
type Listed struct {
	Record
	Place Place
}

// List reads sagas without their states. Those of one name come oldest first, or newest first if they have ended.
func (s *Store) List(ctx context.Context, filter Filter) ([]Listed, error) {
	const byStanding = `{sagas} t {index by_standing} WHERE standing = ?`
	standing := int64(filter.Standing)
	switch filter.Standing {
	case progress.StandingDone, progress.StandingAborted:
		return s.listFrom(ctx, filter, byStanding, standing)
	case progress.StandingStuck:
		stuck, err := s.listFrom(ctx, filter, byStanding, standing)
		if err != nil {
			return nil, err
		}
		return s.withOverdue(ctx, filter, stuck)
	default:
		return s.listFrom(ctx, filter, byStanding+` AND NOT `+isOverdue, append([]any{standing}, overdueArgs(filter.Now)...)...)
	}
}

// withOverdue adds the sagas that are overdue to those that are stored as stuck.
// It finds them by their due times, name by name, so the sagas that are only waiting cost it nothing.
func (s *Store) withOverdue(ctx context.Context, filter Filter, stuck []Listed) ([]Listed, error) {
	names := []string{filter.Name}
	if filter.Name == "" {
		var err error
		if names, err = s.Names(ctx); err != nil {
			return nil, err
		}
	}

	const from = `{work_by_due} WHERE queue {among} AND standing <> ? AND ` + isOverdue
	for some := range slices.Chunk(names, sqldb.MaxIDs) {
		var queues sqldb.IDs
		for _, name := range some {
			queues = append(queues, QueueID(name))
		}
		overdue, err := s.listFrom(ctx, filter, from, append([]any{queues, int64(progress.StandingStuck)}, overdueArgs(filter.Now)...)...)
		if err != nil {
			return nil, err
		}
		stuck = append(stuck, overdue...)
	}

	slices.SortFunc(stuck, func(a, b Listed) int {
		return cmp.Or(cmp.Compare(a.Place.Queue, b.Place.Queue), cmp.Compare(a.Place.Seq, b.Place.Seq))
	})
	stuck = slices.CompactFunc(stuck, func(a, b Listed) bool { return a.Place == b.Place }) // a saga may have changed between the reads
	return stuck[:min(len(stuck), filter.Limit)], nil
}

// Names returns every name that a saga has, in no order. It jumps from one queue to the next, and so reads one row of each.
func (s *Store) Names(ctx context.Context) ([]string, error) {
	query := s.queues.SQL(`SELECT name FROM {work_by_due} WHERE queue > ? ORDER BY queue LIMIT 1`)
	var names []string
	for after := int64(-1); ; {
		name, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (string, error) {
			return sqldb.First(ctx, s.db, sqldb.Scalar[string], query, after)
		})
		if name == "" || err != nil || QueueID(name) <= after {
			return names, err
		}
		names = append(names, name)
		after = QueueID(name)
	}
}

// listFrom reads a page of the filter's list. from is a table with the start of its WHERE clause, and args are that clause's.
func (s *Store) listFrom(ctx context.Context, filter Filter, from string, args ...any) ([]Listed, error) {
	order, later := `queue, {seq}`, `>`
	if filter.Standing == progress.StandingDone || filter.Standing == progress.StandingAborted {
		order, later = `queue DESC, {seq} DESC`, `<`
	}
	if filter.Name != "" {
		from += ` AND queue = ?`
		args = append(args, QueueID(filter.Name))
	}
	if after := filter.After; after != nil && filter.Name != "" {
		from += ` AND {seq} ` + later + ` ?`
		args = append(args, after.Seq)
	} else if after != nil {
		from += ` AND queue ` + later + `= ? AND (queue ` + later + ` ? OR {seq} ` + later + ` ?)`
		args = append(args, after.Queue, after.Queue, after.Seq)
	}
	args = append(args, int64(filter.Limit))

	query := s.queues.SQL(`SELECT ` + infoColumns + `, NULL, t.queue, t.seq FROM ` + from + ` ORDER BY ` + order + ` LIMIT ?`)
	scan := func(rows *sql.Rows) (saga Listed, err error) {
		saga.Place.Standing = filter.Standing
		saga.Record, err = scanRecordAnd(rows, &saga.Place.Queue, &saga.Place.Seq)
		return saga, err
	}
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]Listed, error) {
		return sqldb.Query(ctx, s.db, scan, query, args...)
	})
}

// A Count is the sagas of one name that have one standing.
type Count struct {
	Name     string
	Standing progress.Standing
	Count    int
	// Oldest is when the first of them started.
	Oldest sqldb.Time
}

// Counts counts the sagas that have not ended, in order of name.
func (s *Store) Counts(ctx context.Context, now sqldb.Time) ([]Count, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]Count, error) {
		return sqldb.Query(ctx, s.db, scanCount, s.queues.SQL(selectCounts), overdueArgs(now)...)
	})
}

func scanCount(rows *sql.Rows) (Count, error) {
	var count Count
	err := rows.Scan(&count.Name, &count.Standing, &count.Count, &count.Oldest)
	return count, err
}
