package release

import (
	"testing"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// decisionLocks has the statements that lock the table of xa's decisions against writers, and unlock it.
var decisionLocks = map[dialect.Dialect]struct{ lock, unlock string }{
	dialect.SQLite:   {lock: `BEGIN IMMEDIATE`, unlock: `ROLLBACK`},
	dialect.Postgres: {lock: `BEGIN; LOCK TABLE dblock_xa_decisions IN SHARE MODE`, unlock: `ROLLBACK`},
	dialect.MySQL:    {lock: `LOCK TABLES dblock_xa_decisions READ`, unlock: `UNLOCK TABLES`},
}

// blockDecisions keeps every coordinator from storing a decision, until unblock is called.
func blockDecisions(e *harness.Env) (unblock func()) {
	statements := decisionLocks[e.Engine.Dialect()]
	conn, err := e.DB.Conn(e.Ctx)
	e.NoError(err)
	_, err = conn.ExecContext(e.Ctx, statements.lock)
	e.NoError(err)

	return func() {
		_, err := conn.ExecContext(e.Ctx, statements.unlock)
		e.NoError(err)
		e.NoError(conn.Close())
	}
}

// newBank returns a database that can take part in a two-phase commit. SQLite cannot, so its tests get banks on Postgres.
func newBank(e *harness.Env) *harness.Env {
	engine := e.Engine
	if engine == testdb.SQLite {
		engine = testdb.Postgres
	}
	bank := harness.New(e.T, engine.New(e.T))
	bank.Exec(`CREATE TABLE transfers (id BIGINT PRIMARY KEY)`)
	return bank
}

func TestAMixedFleetCommitsAndRecoversAcrossDatabases(t *testing.T) {
	inBothOrders(t, func(e *harness.Env, first node, startSecond func() node) {
		bankA := newBank(e)
		bankB := newBank(e)
		first.do("coordinate", bankA.Database.URL, bankB.Database.URL)
		second := startSecond()
		defer second.kill() // before the banks are dropped
		second.do("coordinate", bankA.Database.URL, bankB.Database.URL)

		first.do("transfer", "1")
		second.do("transfer", "2")

		// The first node dies with both branches prepared. Its decision may or may not be stored.
		first.do("begin-transfer", "3")
		unblock := blockDecisions(e)
		first.do("end-transfer")
		e.Until("both branches are prepared", func() bool { return second.ask("doubts") == "2" })
		first.kill()
		unblock()
		e.Until("the second node has ended them", func() bool { return second.ask("doubts") == "0" })

		// The third transfer is in both banks, or in neither.
		const sumOfIDs = `SELECT SUM(id) FROM transfers`
		e.Contains([]int64{1 + 2, 1 + 2 + 3}, bankA.Number(sumOfIDs))
		e.Equal(bankA.Number(sumOfIDs), bankB.Number(sumOfIDs))
	})
}
