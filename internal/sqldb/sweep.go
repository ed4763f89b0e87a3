package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/async"
)

// PageSize is the greatest number of rows that a sweep reads or deletes, or that an insertion adds, in one statement.
const PageSize = 500

// A Sweep says which of a table's rows are dead, and so may be deleted.
//
// A sweep reads a page of rows with no locks, and then deletes the dead ones by key. A row may come back to life in
// between. The delete therefore also names the values that were read from the columns in [Sweep.VersionColumns], and misses a row
// in which those have changed.
type Sweep struct {
	// Table is named as in a template.
	Table string
	// Key has the columns of the primary key.
	Key []string
	// VersionColumns are columns of which at least one changes whenever a dead row comes back to life.
	VersionColumns []string
	// ByteColumns names those of all the columns above that are not integers.
	ByteColumns []string

	// Dead is a template for the condition under which the row t is dead.
	Dead string
	// Args are the arguments of Dead.
	Args []any

	// Expiry, if set, is a column that starts an index. A row is dead no sooner than Grace after
	// its expiry, by {time}. A pass then reads only such rows, rather than the whole table.
	Expiry string
	Grace  time.Duration

	// BeforeDelete, if set, runs ahead of each delete. It must be safe to repeat.
	BeforeDelete func(ctx context.Context, dead List) error
}

// comparedColumns returns the columns by which a dead row is deleted.
func (s Sweep) comparedColumns() []string { return slices.Concat(s.Key, s.VersionColumns) }

// Sweep makes one pass over a table, and returns the number of rows that it deleted. It retries by itself.
// Between pages it calls shouldContinue, which may end the pass.
func (db *DB) Sweep(ctx context.Context, sweep Sweep, shouldContinue func() bool) (int, error) {
	nextPage, err := db.pagerFor(ctx, sweep)
	if err != nil {
		return 0, err
	}

	total := 0
	var last sweptPage
	for {
		began := time.Now()
		last, err = db.sweepPage(ctx, sweep, nextPage(last))
		total += int(last.deleted)
		if err != nil {
			return total, err
		}
		if len(last.rows) < PageSize || !shouldContinue() {
			return total, nil
		}

		// By resting for as long as it worked, a large sweep takes half of the database's time at most.
		rest := min(time.Since(began), time.Second)
		if !async.Sleep(ctx, rest) {
			return total, ctx.Err()
		}
	}
}

// A pageQuery says which rows to read, and in what order.
type pageQuery struct {
	where   string
	args    []any
	orderBy string
}

// A sweptPage is what became of one page.
type sweptPage struct {
	rows    []sweepRow
	deleted int64
}

// A sweepRow is a row that a sweep has read.
type sweepRow struct {
	// values are those of the sweep's comparedColumns.
	values []any
	expiry int64
	dead   bool
}

// A pager returns the query for the page after previous. Given the zero sweptPage, it returns the query for the first page.
type pager func(previous sweptPage) pageQuery

func (db *DB) pagerFor(ctx context.Context, sweep Sweep) (pager, error) {
	if sweep.Expiry == "" {
		return db.pagerByKey(sweep.Key), nil
	}

	now, err := RetryWithTimeout(ctx, db.Now)
	if err != nil {
		return nil, err
	}
	return pagerByExpiry(sweep.Expiry, now.Add(-sweep.Grace)), nil
}

// pagerByKey goes through the whole table, in the order of its primary key.
func (db *DB) pagerByKey(keyColumns []string) pager {
	return func(previous sweptPage) pageQuery {
		page := pageQuery{where: "true", orderBy: strings.Join(keyColumns, ", ")}
		if len(previous.rows) > 0 {
			lastRow := previous.rows[len(previous.rows)-1]
			page.where, page.args = db.keyAfter(keyColumns, lastRow.values[:len(keyColumns)])
		}
		return page
	}
}

// pagerByExpiry goes through the rows whose expiry is no later than until, oldest first.
func pagerByExpiry(column string, until Time) pager {
	return func(previous sweptPage) pageQuery {
		from := int64(math.MinInt64 + 1)
		if len(previous.rows) > 0 {
			// Many rows may have one expiry, so a page starts at the last expiry of the previous page.
			// If that page deleted nothing, the same rows could be read for ever, so this page starts just after.
			from = previous.rows[len(previous.rows)-1].expiry
			if previous.deleted == 0 {
				from++
			}
		}
		return pageQuery{
			where:   "t." + column + " BETWEEN ? AND ?",
			args:    []any{from, int64(until)},
			orderBy: "t." + column,
		}
	}
}

// sweepPage reads one page, and deletes the dead among its rows.
func (db *DB) sweepPage(ctx context.Context, sweep Sweep, page pageQuery) (sweptPage, error) {
	rows, err := RetryWithTimeout(ctx, func(ctx context.Context) ([]sweepRow, error) {
		return db.readPage(ctx, sweep, page)
	})
	if err != nil {
		return sweptPage{}, err
	}

	deleted, err := RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return db.deleteDead(ctx, sweep, rows)
	})
	return sweptPage{rows: rows, deleted: deleted}, err
}

func (db *DB) readPage(ctx context.Context, sweep Sweep, page pageQuery) ([]sweepRow, error) {
	selection := strings.Join(sweep.comparedColumns(), ", ") + `, ` + cmp.Or(sweep.Expiry, "0") + ` AS expiry, ` + sweep.Dead
	query := db.SQL(`SELECT ` + selection + ` FROM ` + sweep.Table + ` t
		WHERE ` + page.where + ` ORDER BY ` + page.orderBy + ` LIMIT ?`)
	args := slices.Concat(sweep.Args, page.args, []any{int64(PageSize)})
	return Query(ctx, db, sweep.rowScanner(), query, args...)
}

// rowScanner returns a function that scans the rows of readPage's query. The function reuses its buffers from row to row.
func (s Sweep) rowScanner() func(*sql.Rows) (sweepRow, error) {
	columns := s.comparedColumns()
	var expiry int64
	var dead bool

	var targets []any
	for _, column := range columns {
		if slices.Contains(s.ByteColumns, column) {
			targets = append(targets, new([]byte))
		} else {
			targets = append(targets, new(int64))
		}
	}
	targets = append(targets, &expiry, &dead)

	return func(rows *sql.Rows) (sweepRow, error) {
		if err := rows.Scan(targets...); err != nil {
			return sweepRow{}, err
		}

		values := make([]any, len(columns))
		for i := range values {
			switch target := targets[i].(type) {
			case *[]byte:
				values[i] = NonNilBytes(*target)
			case *int64:
				values[i] = *target
			}
		}
		return sweepRow{values: values, expiry: expiry, dead: dead}, nil
	}
}

func (db *DB) deleteDead(ctx context.Context, sweep Sweep, rows []sweepRow) (int64, error) {
	dead := List{Columns: sweep.comparedColumns()}
	for _, row := range rows {
		if row.dead {
			dead.Rows = append(dead.Rows, row.values)
		}
	}

	if sweep.BeforeDelete != nil && len(dead.Rows) > 0 {
		if err := sweep.BeforeDelete(ctx, dead); err != nil {
			return 0, err
		}
	}
	return db.DeleteRows(ctx, sweep.Table, dead)
}
