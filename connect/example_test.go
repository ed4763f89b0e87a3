package connect_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

// Open returns a pool with settings that suit dblock. A server's address works in the same way.
func ExampleOpen() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "dblock-example-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	db, err := connect.Open(ctx, "sqlite:"+filepath.Join(dir, "app.db"))
	if err != nil {
		panic(err)
	}
	defer db.Close()

	var journal string
	if err := db.QueryRowContext(ctx, `PRAGMA journal_mode`).Scan(&journal); err != nil {
		panic(err)
	}
	fmt.Println("journal:", journal)
	fmt.Println("connections:", db.Stats().MaxOpenConnections)
	// Output:
	// journal: wal
	// connections: 16
}

// An address that Open cannot understand is refused before any connection is made.
func ExampleOpen_invalidAddress() {
	_, err := connect.Open(context.Background(), "not an address")
	fmt.Println(errors.Is(err, dblock.ErrInvalid))
	// Output: true
}
