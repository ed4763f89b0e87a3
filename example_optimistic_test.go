package dblock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
)

// Daily order numbers need no lock, because Update tries again when another writer gets in first.
func ExampleStore_Update() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	nextNumber := func(ctx context.Context, store *dblock.Store, day string) (string, error) {
		record, err := store.Update(ctx, "orders:"+day, func(old dblock.Record) ([]byte, error) {
			if old.Version == 0 { // The record does not exist yet.
				return []byte("1"), nil
			}
			last, err := strconv.Atoi(string(old.Value))
			return []byte(strconv.Itoa(last + 1)), err
		}, dblock.KeepFor(7*24*time.Hour))
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("%s-%04s", day, record.Value), nil
	}

	numbers := make([]string, 4)
	fleet.concurrently(len(numbers), func(call int, store *dblock.Store) error {
		number, err := nextNumber(ctx, store, "20270101")
		numbers[call] = number
		return err
	})
	slices.Sort(numbers)
	fmt.Println(numbers)

	number, err := nextNumber(ctx, fleet.stores[0], "20270102")
	exampleCheck(err)
	fmt.Println(number)
	// Output:
	// [20270101-0001 20270101-0002 20270101-0003 20270101-0004]
	// 20270102-0001
}

// Two writers start from the same version of a record, and only the first one succeeds.
func ExampleStore_CompareAndSwap() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	draft, err := fleet.stores[0].CompareAndSwap(ctx, "banner", 0, []byte("draft")) // Version 0 creates the record.
	exampleCheck(err)

	_, err = fleet.stores[0].CompareAndSwap(ctx, "banner", draft.Version, []byte("first"))
	exampleCheck(err)
	_, err = fleet.stores[1].CompareAndSwap(ctx, "banner", draft.Version, []byte("second"))
	fmt.Println("the second writer is refused:", errors.Is(err, dblock.ErrConflict))

	record, err := fleet.stores[1].Get(ctx, "banner")
	exampleCheck(err)
	fmt.Println("the value:", string(record.Value))
	// Output:
	// the second writer is refused: true
	// the value: first
}

// Four sales at once each take one item from the stock, and none overwrites another.
func ExampleTable() {
	fleet := exampleNewFleet(`CREATE TABLE stock AS SELECT 'kettle' AS sku, 10 AS units, 1 AS version`)
	defer fleet.Close()

	sell := func(ctx context.Context, db *sql.DB, sku string) error {
		stock := dblock.Table{Dialect: dialect.SQLite, Name: "stock", Key: "sku"}
		return dblock.RetryOnConflict(ctx, func(ctx context.Context) error {
			var units, version int64
			row := db.QueryRowContext(ctx, `SELECT units, version FROM stock WHERE sku = ?`, sku)
			if err := row.Scan(&units, &version); err != nil {
				return err
			}
			_, err := stock.Update(ctx, db, sku, version, map[string]any{"units": units - 1})
			return err
		})
	}

	fleet.concurrently(4, func(int, *dblock.Store) error {
		return sell(context.Background(), fleet.db, "kettle")
	})
	fmt.Println("units left:", fleet.queryInt(`SELECT units FROM stock`))
	// Output: units left: 6
}
