package sagastore

import (
	"context"
	"database/sql"
	"fmt"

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
	where := `standing = ?`
	order := `queue, {seq}`
	later := `>`
	args := []any{int64(filter.Standing)}
	switch filter.Standing {
	case progress.StandingDone, progress.StandingAborted:
		order = `queue DESC, {seq} DESC`
		later = `<`
	case progress.StandingStuck:
		where = isOpen + ` AND (standing = ? OR ` + isOverdue + `)`
		args = append(args, overdueArgs(filter.Now)...)
	default:
		where += ` AND NOT ` + isOverdue
		args = append(args, overdueArgs(filter.Now)...)
	}
	if filter.Name != "" {
		where += ` AND queue = ?`
		args = append(args, QueueID(filter.Name))
	}
	if after := filter.After; after != nil && filter.Name != "" {
		where += ` AND {seq} ` + later + ` ?`
		args = append(args, after.Seq)
	} else if after != nil {
		where += ` AND queue ` + later + `= ? AND (queue ` + later + ` ? OR {seq} ` + later + ` ?)`
		args = append(args, after.Queue, after.Queue, after.Seq)
	}
	args = append(args, int64(filter.Limit))

	query := s.queues.SQL(`SELECT ` + infoColumns + `, NULL, t.queue, t.seq FROM {sagas} t {index by_standing}
		WHERE ` + where + ` ORDER BY ` + order + ` LIMIT ?`)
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
