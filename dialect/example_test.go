package dialect_test

import (
	"context"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dialect"
)

// A dblock.Table works without a store, so it has to be told which kind of database it is on.
func Example() {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `CREATE TABLE stock AS SELECT 7 AS id, 10 AS units, 1 AS version`); err != nil {
		panic(err)
	}

	stock := dblock.Table{Dialect: dialect.SQLite, Name: "stock"}
	version, err := stock.Update(ctx, db, 7, 1, map[string]any{"units": 9})
	if err != nil {
		panic(err)
	}
	fmt.Println("the new version:", version)
	// Output: the new version: 2
}

// MariaDB has no dialect of its own, and uses MySQL's.
func ExampleDialect_String() {
	fmt.Println(dialect.SQLite, dialect.Postgres, dialect.MySQL)
	// Output: sqlite postgres mysql
}
