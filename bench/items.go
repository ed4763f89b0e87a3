package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"os"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

// measureItems runs a saga whose one step has an empty branch for each item. The items are listed in the state, as they usually are.
func measureItems(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "µs for each of 100 items", "of 1,000", "×", "bytes written for each of 100", "of 1,000", "×"}
	return l.rowPerDatabase(ctx, header, itemsRow)
}

type basket struct{ Items []string }

// An itemCost is the time and the bytes for each item of one saga.
type itemCost struct{ micros, bytes float64 }

func itemsRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	store, db, err := l.openStore(ctx, database)
	if err != nil {
		return nil, err
	}
	definition, err := saga.Open(ctx, store, "items", []saga.Step[basket]{{
		Name:    "each",
		ForEach: func(b *basket) []string { return b.Items },
		Do:      func(context.Context, *saga.Call[basket]) error { return nil },
	}})
	if err != nil {
		return nil, err
	}

	micros := make([][]float64, 2)
	written := make([][]float64, 2)
	for range 3 * *rounds {
		for i, count := range []int{100, 1000} {
			cost, err := runBasket(ctx, definition, count, func() (int64, error) { return bytesWritten(ctx, database.Engine, db) })
			if err != nil {
				return nil, err
			}
			micros[i] = append(micros[i], cost.micros)
			written[i] = append(written[i], cost.bytes)
		}
	}

	return smallAgainstLarge(micros, written), nil
}

// smallAgainstLarge is given samples of some measures, each at a small size and at a large one. It returns both medians of each, and their ratio.
func smallAgainstLarge(measures ...[][]float64) (cells []string) {
	for _, samples := range measures {
		medians := medianOfEach(samples)
		cells = append(cells, rounded(medians[0]), rounded(medians[1]), ratio(medians[1], medians[0]))
	}
	return cells
}

func runBasket(ctx context.Context, definition *saga.Saga[basket], count int, writtenSoFar func() (int64, error)) (itemCost, error) {
	var state basket
	for i := range count {
		state.Items = append(state.Items, fmt.Sprintf("sku-%06d", i))
	}
	before, err := writtenSoFar()
	if err != nil {
		return itemCost{}, err
	}

	began := time.Now()
	if _, err := definition.Run(ctx, rand.Text(), state); err != nil {
		return itemCost{}, err
	}
	took := time.Since(began)
	after, err := writtenSoFar()
	return itemCost{micros: float64(took.Microseconds()) / float64(count), bytes: float64(after-before) / float64(count)}, err
}

// bytesWritten returns a count that grows with what the database writes to its logs. For SQLite that is all that this process writes.
func bytesWritten(ctx context.Context, engine testdb.Engine, db *sql.DB) (int64, error) {
	var written int64
	switch engine {
	case testdb.SQLite:
		counts, err := os.ReadFile("/proc/self/io")
		if err != nil {
			return 0, err
		}
		_, err = fmt.Fscanf(bytes.NewReader(counts), "rchar: %d\nwchar: %d", new(int64), &written)
		return written, err
	case testdb.Postgres:
		err := db.QueryRowContext(ctx, `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`).Scan(&written)
		return written, err
	default:
		if err := db.QueryRowContext(ctx, `SHOW GLOBAL STATUS LIKE 'Innodb_os_log_written'`).Scan(new(string), &written); err != nil {
			return 0, err
		}
		binaryLog, err := binaryLogSize(ctx, db)
		return written + binaryLog, err
	}
}

func binaryLogSize(ctx context.Context, db *sql.DB) (int64, error) {
	var enabled bool
	if err := db.QueryRowContext(ctx, `SELECT @@log_bin`).Scan(&enabled); err != nil || !enabled {
		return 0, err
	}
	var files []struct {
		Size int64 `db:"File_size"`
	}
	err := sqlx.NewDb(db, "mysql").Unsafe().SelectContext(ctx, &files, `SHOW BINARY LOGS`)
	var total int64
	for _, file := range files {
		total += file.Size
	}
	return total, err
}
