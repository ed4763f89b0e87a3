//go:build linux

package soak

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// useBanks has the workers move money among the store's database and these, each behind a proxy for each worker.
func (r *run) useBanks(store testdb.Database, others ...testdb.Database) {
	r.useProxies(store)
	r.loads, r.banks = "xa", append([]testdb.Database{store}, others...)
	for n, bank := range r.banks {
		if n > 0 {
			require.NoError(r.t, bank.Exec(ledger+`)`))
		}
		require.NoError(r.t, bank.Exec(`CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT)`, `INSERT INTO accounts SELECT i, 0 FROM `+testdb.Numbers(2)))
		for i := range r.seats {
			proxy, err := faults.NewProxy(bank.Address())
			require.NoError(r.t, err)
			r.t.Cleanup(proxy.Close)
			s := &r.seats[i]
			s.toBanks, s.banks = append(s.toBanks, proxy), s.banks+" "+bank.Via(proxy.Address()).URL
		}
	}
	r.faults = append(r.faults, networkFaults("bank: ", func(s *seat) *faults.Proxy { return s.toBanks[rand.IntN(len(s.toBanks))] })...)
}

func TestTransfersAmongThreeServers(t *testing.T) {
	r := newRun(t, buildWorker(t))
	var banks []testdb.Database
	var kills []fault
	var turn sync.Mutex
	for _, e := range []testdb.Engine{testdb.Postgres, testdb.MySQL, testdb.MariaDB} {
		e.Need(t)
		server, d := e.Private(t)
		if e == testdb.MariaDB {
			var closing fault
			d, closing = withClosingFault(t, server, d, &turn)
			kills = append(kills, closing)
		}
		banks, kills = append(banks, d), append(kills, fault{string(e) + " killed", 2, func(*seat, float64) bool {
			if !turn.TryLock() {
				return false
			}
			defer turn.Unlock()
			server.Kill()
			return assert.NoError(t, server.Restart())
		}})
	}
	r.useBanks(banks[0], banks[1:]...)
	r.faults = append(r.faults, kills...)
	r.soak(*wantGrants, *wantFaults)

	var total int64
	for i, bank := range banks {
		db := bank.Open(t)
		var balance int64
		require.NoError(t, db.QueryRowContext(t.Context(), `SELECT SUM(balance) FROM accounts`).Scan(&balance))
		total += balance
		prepared, err := db.QueryContext(t.Context(), []string{`SELECT gid FROM pg_prepared_xacts`, `XA RECOVER`}[min(i, 1)])
		require.NoError(t, err)
		require.False(t, prepared.Next(), "%s has a transaction prepared", bank.Engine)
		require.NoError(t, errors.Join(prepared.Err(), prepared.Close()))
	}
	require.Zero(t, total)
}
