//go:build linux

package soak

import (
	"math/rand/v2"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
)

// Each method whose name begins with "use" gives a soak its database, together with the faults that such a database can suffer.

// useDatabase has the workers connect straight to a database, with only the faults of their own processes.
func (s *soak) useDatabase(database testdb.Database) {
	s.openOwnPool(database)
	s.createTables()
	for i := range s.instances {
		s.instances[i].database = database
	}
	s.faults = s.processFaults()
}

// useSQLite adds the faults that stand in for a network's, and a file that cannot grow.
func (s *soak) useSQLite() {
	s.useDatabase(testdb.SQLite.New(s.t))
	s.faults = append(s.faults,
		orderedFault(protocol.RequestLost, 180),
		orderedFault(protocol.ReplyLost, 180),
		orderedFault(protocol.Latency, 12),
		orderedFault(protocol.FileFull, 8),
	)
}

// useProxies puts each instance behind a proxy of its own, and adds the faults of the network and of long transactions.
func (s *soak) useProxies(database testdb.Database) {
	s.useDatabase(database)
	for i := range s.instances {
		in := &s.instances[i]
		in.proxy = s.startProxy(database.Address())
		in.database = database.Via(in.proxy.Address())
	}

	storeProxy := func(in *instance) *faults.Proxy { return in.proxy }
	s.faults = append(s.faults, networkFaults("", storeProxy)...)
	s.faults = append(s.faults,
		fault{name: oldSnapshot, weight: 4, inflict: s.keepSnapshot},
		orderedFault(protocol.LateCommit, 8), // on SQLite an open transaction keeps every other writer out
	)
}

// useServer is useProxies for a server that the soak may break, and adds the faults of the server itself.
func (s *soak) useServer(server *testdb.Server, admin testdb.Database) {
	app := admin
	if admin.Engine.Dialect() == dialect.MySQL {
		// MySQL's root can write even to a read-only server, so the workers get a user of their own.
		require.NoError(s.t, admin.Exec(`CREATE USER app IDENTIFIED BY 'secret'`, `GRANT ALL ON app.* TO app`))
		app = admin.As("app", "secret")
	}
	s.useProxies(app)
	s.faults = append(s.faults, s.serverFaults(server, admin, app)...)
}

// atBank begins the name of a network fault between an instance and a bank.
const atBank = "bank: "

// useBanks has the workers move money among the store's database and the others. Each instance has a proxy to each bank.
func (s *soak) useBanks(store testdb.Database, others ...testdb.Database) {
	s.useProxies(store)
	s.workloads = []string{protocol.XA}
	s.banks = append([]testdb.Database{store}, others...)

	for _, bank := range others {
		require.NoError(s.t, bank.Exec(`CREATE TABLE ledger (`+ledgerColumns+`)`))
	}
	for _, bank := range s.banks {
		require.NoError(s.t, bank.Exec(
			`CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT)`,
			`INSERT INTO accounts SELECT i, 0 FROM `+testdb.Numbers(2),
		))
		for i := range s.instances {
			in := &s.instances[i]
			proxy := s.startProxy(bank.Address())
			in.bankProxies = append(in.bankProxies, proxy)
			in.banks = append(in.banks, bank.Via(proxy.Address()))
		}
	}

	anyBankProxy := func(in *instance) *faults.Proxy { return in.bankProxies[rand.IntN(len(in.bankProxies))] }
	s.faults = append(s.faults, networkFaults(atBank, anyBankProxy)...)
}

// openOwnPool sets the way by which the test itself reaches the store's database.
func (s *soak) openOwnPool(database testdb.Database) {
	s.database = database
	s.db = database.Open(s.t)
	s.db.SetMaxIdleConns(0) // an idle connection would not survive the faults
}

func (s *soak) startProxy(address string) *faults.Proxy {
	proxy, err := faults.NewProxy(address)
	require.NoError(s.t, err)
	s.t.Cleanup(proxy.Close)
	return proxy
}

const ledgerColumns = `name VARCHAR(40), paid BIGINT, credited BIGINT, frozen BIGINT`

// createTables makes dblock's tables, and those in which the workloads leave their evidence.
func (s *soak) createTables() {
	ctx := s.t.Context()
	sqlDialect := s.database.Engine.Dialect()
	require.NoError(s.t, migrations.Apply(ctx, s.db, sqlDialect, ""))
	for _, set := range []migrations.Line{migrations.Outbox, migrations.Barrier, migrations.Saga, migrations.XA, migrations.RateLimit} {
		require.NoError(s.t, set.Apply(ctx, s.db, sqlDialect, ""))
	}

	// MySQL's clusters need a primary key. It is a new column, since a natural key would refuse the duplicates that the
	// checker looks for.
	primaryKey := ""
	if sqlDialect == dialect.MySQL {
		primaryKey = ", id BIGINT AUTO_INCREMENT PRIMARY KEY"
	}
	require.NoError(s.t, s.database.Exec(
		// A transaction raises a counter in "turns" to learn its place in the commit order of a lock's name, or of a message's key.
		`CREATE TABLE turns (name VARCHAR(9) PRIMARY KEY, n BIGINT)`,
		`INSERT INTO turns VALUES ('mixed0', 0), ('mixed1', 0), ('mixed2', 0), ('mixed3', 0), ('mixed4', 0), ('mixed5', 0),
			('key0', 0), ('key1', 0), ('key2', 0), ('key3', 0), ('key4', 0), ('late', 0)`,

		// Each of these is an eventTable.
		`CREATE TABLE published (name VARCHAR(9), n BIGINT, message VARCHAR(40)`+primaryKey+`)`,
		`CREATE TABLE consumed (name VARCHAR(9), n BIGINT, message VARCHAR(40)`+primaryKey+`)`,
		`CREATE TABLE ledger (`+ledgerColumns+primaryKey+`)`,
		`CREATE TABLE bookings (name VARCHAR(40), branch VARCHAR(20), called VARCHAR(9)`+primaryKey+`)`,
		`CREATE TABLE writes (name VARCHAR(9), n BIGINT, fence BIGINT`+primaryKey+`)`,
		`CREATE TABLE effects (name VARCHAR(40)`+primaryKey+`)`,
	))
}
