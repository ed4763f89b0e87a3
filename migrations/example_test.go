package migrations_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/outbox"
)

// A deploy step creates the tables, for an application that may not run DDL.
func ExampleApply() {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()

	_, err = dblock.New(ctx, db, dblock.WithoutMigrations())
	fmt.Println("the tables are missing:", errors.Is(err, dblock.ErrSchema))

	// The empty prefix stands for the default, "dblock_".
	migrate := func(ctx context.Context, adminDB *sql.DB) error {
		if err := migrations.Apply(ctx, adminDB, dialect.SQLite, ""); err != nil {
			return err
		}
		return migrations.Outbox.Apply(ctx, adminDB, dialect.SQLite, "")
	}
	if err := migrate(ctx, db); err != nil {
		panic(err)
	}

	store, err := dblock.New(ctx, db, dblock.WithoutMigrations())
	if err != nil {
		panic(err)
	}
	defer store.Close()

	_, err = outbox.Open(ctx, store)
	fmt.Println("the store and the outbox open:", err == nil)
	// Output:
	// the tables are missing: true
	// the store and the outbox open: true
}

// SQL returns a script for your own migration tool to run.
func ExampleSQL() {
	script, err := migrations.SQL(dialect.SQLite, "app_")
	if err != nil {
		panic(err)
	}

	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, script); err != nil {
		panic(err)
	}

	store, err := dblock.New(ctx, db, dblock.WithTablePrefix("app_"), dblock.WithoutMigrations())
	if err != nil {
		panic(err)
	}
	defer store.Close()
	fmt.Println("the store opens")
	// Output: the store opens
}
