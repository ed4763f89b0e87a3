//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

func TestListingBranchesWritesNothing(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		host.succeeds("migrate")
		host.succeeds("migrate", "xa")
		host.prints("[]\n", "xa", "--json", "own="+host.database.URL)

		// A coordinator, which would recover in the background, begins by storing its store's name.
		var names int
		row := host.database.Open(host.t).QueryRowContext(host.t.Context(), `SELECT COUNT(*) FROM dblock_xa_store`)
		host.NoError(row.Scan(&names))
		host.Zero(names)
	})
}

func TestRecoveringFromTheCommandLine(t *testing.T) {
	host := newHost(t, testdb.SQLite)
	ledger := testdb.Postgres.New(t)
	host.NoError(ledger.Exec(`CREATE TABLE t (n int)`))
	ledgerPool, tap, err := faults.OpenTap(ledger.DSN())
	host.NoError(err)
	defer ledgerPool.Close()

	app := host.startApplication()
	leaveBranchInDoubt(app, ledgerPool, tap)
	host.Regexp(`\ndblock-\S+ +ledger +commit +\d+s\n$`, host.stdout("xa", "ledger="+ledger.URL))
	host.NoError(app.store.Shutdown(app.ctx))

	// An argument that is refused is named by its position, since it may have a password.
	for _, bad := range []string{"postgres://app:secret@127.0.0.1/db?a=b", "ledger=oracle://app:secret@127.0.0.1/db"} {
		refused := host.run("xa", bad)
		host.explains(refused, 64, "database 1")
		host.NotContains(refused.stderr, "secret")
	}

	// A database that is down does not hide the branches of the others.
	closedPort, err := testdb.FreeAddress()
	host.NoError(err)
	partial := host.run("xa", "orders="+ledger.Via(closedPort).URL, "ledger="+ledger.URL)
	host.Equal(69, partial.code)
	host.Contains(partial.stderr, "database 1")
	host.Regexp(`ledger +commit`, partial.stdout)

	// Nor does it hide another error.
	host.NoError(host.database.Exec(`ALTER TABLE dblock_xa_decisions RENAME TO elsewhere`))
	both := host.run("xa", "--recover", "orders="+ledger.Via(closedPort).URL, "ledger="+ledger.URL)
	host.Contains(both.stderr, "database 1")
	host.Contains(both.stderr, "dblock_xa_decisions")
	host.NoError(host.database.Exec(`ALTER TABLE elsewhere RENAME TO dblock_xa_decisions`))

	// Recovery commits the branch, so its row appears.
	host = host.withEnv("DBLOCK_XA=ledger=" + ledger.URL + "\nown=" + host.database.URL)
	host.Equal(result{stdout: "[]\n", stderr: "dblock: 1 recovered\n"}, host.run("xa", "--recover", "--json"))
	host.Equal(result{stdout: "[]\n", stderr: "dblock: 0 recovered\n"}, host.run("xa", "--adopt", "--json"))
	host.NoError(ledgerPool.QueryRowContext(t.Context(), `SELECT n FROM t`).Scan(new(int)))
}

// leaveBranchInDoubt commits a transaction that inserts a row into the ledger, but never lets the ledger hear the decision.
func leaveBranchInDoubt(app application, ledgerPool *sql.DB, tap *faults.Tap) {
	host := app.host
	coordinator, err := xa.Open(app.ctx, app.store, map[string]*sql.DB{"ledger": ledgerPool, "own": host.database.Open(host.t)})
	host.NoError(err)
	tap.Intercept(func(statement faults.Statement) error {
		if strings.HasPrefix(statement.SQL, "COMMIT PREPARED") {
			return faults.ErrCut
		}
		return statement.Run()
	})

	host.NoError(coordinator.Do(app.ctx, func(ctx context.Context, tx *xa.Tx) error {
		ledger, err := tx.On(ctx, "ledger")
		host.NoError(err)
		_, insertErr := ledger.ExecContext(ctx, `INSERT INTO t VALUES (1)`)
		_, ownErr := tx.On(ctx, "own") // With only one branch, nothing would be prepared.
		return errors.Join(insertErr, ownErr)
	}))
}
