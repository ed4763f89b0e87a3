//go:build linux

package soak

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
)

// Each engine is a bank once, and the sagas are on another engine than either bank.
func TestAutomaticUndoBetweenTwoDatabases(t *testing.T) {
	testdb.Slow(t)
	program := buildWorker(t)

	for _, engines := range [][3]testdb.Engine{{testdb.Postgres, testdb.MySQL, testdb.MariaDB}, {testdb.MariaDB, testdb.Postgres, testdb.SQLite}} {
		t.Run(fmt.Sprint(engines[1], " and ", engines[2]), func(t *testing.T) {
			for _, engine := range engines {
				engine.Need(t)
			}
			s := newSoak(t, program)
			server, first := engines[1].Private(t)
			s.useWallets(engines[0].New(t), first, engines[2].New(t))
			s.faults = append(s.faults, serverFault("bank killed", 2, new(sync.Mutex), func() bool { return s.killAndRestart(server) }))

			want := targetFromFlags()
			want.grants /= 4 // here each grant stands for a whole saga
			s.runAndCheck(want)
		})
	}
}

// useWallets has the workers keep their sagas in one database, and move money between two others.
func (s *soak) useWallets(store testdb.Database, banks ...testdb.Database) {
	s.useProxies(store)
	s.workloads = []string{protocol.Undo}
	s.banks = append([]testdb.Database{store}, banks...)
	for i := range s.instances {
		s.instances[i].banks = []testdb.Database{s.instances[i].database}
	}

	for _, bank := range banks {
		s.createWallets(bank)
		for i := range s.instances {
			in := &s.instances[i]
			if bank.Engine == testdb.SQLite {
				in.banks = append(in.banks, bank)
				continue
			}
			proxy := s.startProxy(bank.Address())
			in.bankProxies = append(in.bankProxies, proxy)
			in.banks = append(in.banks, bank.Via(proxy.Address()))
		}
	}
	anyBankProxy := func(in *instance) *faults.Proxy { return in.bankProxies[rand.IntN(len(in.bankProxies))] }
	s.faults = append(s.faults, networkFaults(atBank, anyBankProxy)...)
}

func (s *soak) createWallets(bank testdb.Database) {
	db := bank.Open(s.t)
	require.NoError(s.t, migrations.Apply(s.t.Context(), db, bank.Engine.Dialect(), ""))
	for _, set := range []migrations.Line{migrations.SagaHTTP, migrations.Undo} {
		require.NoError(s.t, set.Apply(s.t.Context(), db, bank.Engine.Dialect(), ""))
	}
	require.NoError(s.t, bank.Exec(
		`CREATE TABLE wallets (id BIGINT PRIMARY KEY, balance BIGINT)`,
		fmt.Sprint(`INSERT INTO wallets SELECT i, 0 FROM `, testdb.Numbers(1), ` WHERE i < `, protocol.Wallets),
		`CREATE TABLE vouchers (id BIGINT PRIMARY KEY, name VARCHAR(40))`,
		`INSERT INTO vouchers SELECT i, NULL FROM `+testdb.Numbers(2),
		`CREATE TABLE receipts (name VARCHAR(40) PRIMARY KEY, paid BIGINT, credited BIGINT)`,
		`CREATE TABLE tips (name VARCHAR(40) PRIMARY KEY, amount BIGINT)`,
	))
}

// walletTables are what the checker reads of each bank.
var walletTables = []eventTable{
	{
		kind:   history.Move,
		query:  `SELECT name, paid, credited, 0 FROM receipts`,
		fields: ledgerTable.fields,
	},
	{
		kind: history.Imbalance,
		query: `SELECT SUM(balance) - (SELECT COALESCE(SUM(paid + credited), 0) FROM receipts) - (SELECT COALESCE(SUM(amount), 0) FROM tips)
			FROM wallets`,
		fields: func(e *history.Event) []any { return []any{&e.Paid} },
	},
	leftovers(`SELECT 'a claim or an image', record FROM dblock_undo_records`),
	leftovers(`SELECT 'an input or an output', id FROM dblock_sagahttp_calls WHERE state < 2`),
	leftovers(`SELECT 'the stamp of a transfer that was undone', name FROM vouchers WHERE name NOT IN (SELECT name FROM receipts)`),
}

func leftovers(query string) eventTable {
	return eventTable{kind: history.Leftover, query: query, fields: func(e *history.Event) []any { return []any{&e.Name, &e.Value} }}
}
