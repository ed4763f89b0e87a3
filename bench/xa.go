package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/xa"
)

// measureTwoPhaseCommit makes transfers between Postgres, which also has the store, and each other server.
// A transfer updates one row in each database. Every caller has an account of its own, so transfers do not contend.
func measureTwoPhaseCommit(ctx context.Context, l *lab) (table, error) {
	result := table{{"with", "callers", "xa, transfers/s", "÷ bare two phases", "÷ two plain commits", "store's own branch, ÷ bare"}}
	postgres, ok := l.postgres()
	if !ok {
		return result, nil
	}

	for _, other := range l.databases {
		if other.Engine.Dialect() != dialect.MySQL {
			continue
		}
		rows, err := twoPhaseCommitRows(ctx, l, postgres, other)
		if err != nil {
			return nil, err
		}
		result = append(result, rows...)
	}
	return result, nil
}

func twoPhaseCommitRows(ctx context.Context, l *lab, postgres, mysql testdb.Database) ([][]string, error) {
	store, storePool, err := l.openStore(ctx, postgres)
	if err != nil {
		return nil, err
	}
	ownPools, err := l.openBanks(ctx, postgres, mysql)
	if err != nil {
		return nil, err
	}
	onOwnPools, err := xa.Open(ctx, store, ownPools.byName())
	if err != nil {
		return nil, err
	}

	// A branch on the store's own pool carries the decision, which then needs no commit of its own.
	onStorePool, err := xa.Open(ctx, store, banks{postgres: storePool, mysql: ownPools.mysql}.byName())
	if err != nil {
		return nil, err
	}

	var rows [][]string
	for _, callers := range []int{1, 16} {
		rates, err := medianRates(callers,
			func(account int) error { return transferByXA(ctx, onOwnPools, account) },
			func(account int) error { return ownPools.transferInBarePhases(ctx, account) },
			func(account int) error { return ownPools.transferByPlainCommits(ctx, account) },
			func(account int) error { return transferByXA(ctx, onStorePool, account) },
		)
		if err != nil {
			return nil, err
		}

		xaRate, bareRate, plainRate, storePoolRate := rates[0], rates[1], rates[2], rates[3]
		rows = append(rows, []string{
			string(mysql.Engine),
			fmt.Sprint(callers),
			rounded(xaRate),
			ratio(xaRate, bareRate),
			ratio(xaRate, plainRate),
			ratio(storePoolRate, bareRate),
		})
	}
	return rows, nil
}

// banks are the two databases of a transfer. The second may be on MySQL or on MariaDB.
type banks struct {
	postgres *sql.DB
	mysql    *sql.DB
}

// The names by which a coordinator knows the banks.
const (
	postgresBank = "0"
	mysqlBank    = "1"
)

func (b banks) byName() map[string]*sql.DB {
	return map[string]*sql.DB{postgresBank: b.postgres, mysqlBank: b.mysql}
}

// openBanks gives each database a new pool, and a new table of 100 accounts.
func (l *lab) openBanks(ctx context.Context, postgres, mysql testdb.Database) (banks, error) {
	postgresPool, err := l.openPool(ctx, postgres)
	if err != nil {
		return banks{}, err
	}
	mysqlPool, err := l.openPool(ctx, mysql)
	if err != nil {
		return banks{}, err
	}

	for _, database := range []testdb.Database{postgres, mysql} {
		err := database.Exec(
			`DROP TABLE IF EXISTS accounts`,
			`CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT)`,
			`INSERT INTO accounts SELECT i, 0 FROM `+testdb.Numbers(2),
		)
		if err != nil {
			return banks{}, err
		}
	}
	return banks{postgres: postgresPool, mysql: mysqlPool}, nil
}

func creditSQL(account int) string {
	return fmt.Sprint(`UPDATE accounts SET balance = balance + 1 WHERE id = `, account)
}

func transferByXA(ctx context.Context, coordinator *xa.Coordinator, account int) error {
	return coordinator.Do(ctx, func(ctx context.Context, tx *xa.Tx) error {
		for _, bank := range []string{postgresBank, mysqlBank} {
			branch, err := tx.On(ctx, bank)
			if err != nil {
				return err
			}
			if _, err := branch.ExecContext(ctx, creditSQL(account)); err != nil {
				return err
			}
		}
		return nil
	})
}

// transferByPlainCommits commits in one database and then in the other, which is not atomic.
func (b banks) transferByPlainCommits(ctx context.Context, account int) error {
	credit := func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, creditSQL(account))
		return err
	}
	if err := inTransaction(ctx, b.postgres, credit); err != nil {
		return err
	}
	return inTransaction(ctx, b.mysql, credit)
}

// transferInBarePhases prepares and commits the branches side by side, as xa does. It stores no decision, so it could not recover.
func (b banks) transferInBarePhases(ctx context.Context, account int) error {
	postgres, err := b.postgres.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = postgres.Close() }()
	mysql, err := b.mysql.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = mysql.Close() }()

	// Every step is tried even after an error, so that no connection goes back to its pool inside a transaction.
	xid := "'" + rand.Text() + "'"
	postgresErr := execAll(ctx, postgres, `BEGIN`, creditSQL(account))
	mysqlErr := execAll(ctx, mysql, `XA START `+xid, creditSQL(account))

	var preparing errgroup.Group
	preparing.Go(func() error { return execAll(ctx, postgres, `PREPARE TRANSACTION `+xid) })
	preparing.Go(func() error { return execAll(ctx, mysql, `XA END `+xid, `XA PREPARE `+xid) })
	prepareErr := preparing.Wait()

	var committing errgroup.Group
	committing.Go(func() error { return execAll(ctx, postgres, `COMMIT PREPARED `+xid) })
	committing.Go(func() error { return execAll(ctx, mysql, `XA COMMIT `+xid) })
	commitErr := committing.Wait()

	return errors.Join(postgresErr, mysqlErr, prepareErr, commitErr)
}

// execAll runs statements in order, up to the first that fails.
func execAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
