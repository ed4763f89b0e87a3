//go:build linux

package soak

import (
	"database/sql"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestTransfersAmongThreeServers(t *testing.T) {
	testdb.Slow(t)
	s := newSoak(t, buildWorker(t))

	var banks []testdb.Database
	var serverFaults []fault
	serverMu := new(sync.Mutex)
	for _, engine := range []testdb.Engine{testdb.Postgres, testdb.MySQL, testdb.MariaDB} {
		engine.Need(t)
		server, bank := engine.Private(t)
		if engine == testdb.MariaDB {
			var closing fault
			bank, closing = s.withClosingFault(t, server, bank, serverMu)
			serverFaults = append(serverFaults, closing)
		}
		kill := serverFault(string(engine)+" killed", 2, serverMu, func() bool { return s.killAndRestart(server) })
		serverFaults = append(serverFaults, kill)
		banks = append(banks, bank)
	}

	s.useBanks(banks[0], banks[1:]...)
	s.faults = append(s.faults, serverFaults...)
	s.runAndCheck(targetFromFlags())

	var total int64
	for _, bank := range banks {
		db := bank.Open(t)
		var balance int64
		require.NoError(t, db.QueryRowContext(t.Context(), `SELECT SUM(balance) FROM accounts`).Scan(&balance))
		total += balance
		requireNothingPrepared(t, db, bank.Engine)
	}
	require.Zero(t, total)
}

func requireNothingPrepared(t *testing.T, db *sql.DB, engine testdb.Engine) {
	query := `XA RECOVER`
	if engine == testdb.Postgres {
		query = `SELECT gid FROM pg_prepared_xacts`
	}
	prepared, err := db.QueryContext(t.Context(), query)
	require.NoError(t, err)
	require.False(t, prepared.Next(), "%s has a transaction prepared", engine)
	require.NoError(t, errors.Join(prepared.Err(), prepared.Close()))
}
