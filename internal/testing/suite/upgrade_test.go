package suite

import (
	"os"
	"regexp"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/migrations"
)

// firstFormat moves the test to a database of format version 1, on which no store is open.
func (s *Suite) firstFormat() {
	s.database = s.engine.New(s.T())
	script, err := os.ReadFile(root + "/testdata/v1/" + s.engine.Dialect().String() + ".sql")
	s.NoError(err)
	s.NoError(s.database.Script(string(script)))
	s.db = s.database.Open(s.T())
	s.exec(`DELETE FROM dblock_locks`)
}

// unindexed moves the test to a database of format version 2, with a store that does not upgrade it.
func (s *Suite) unindexed() *dblock.Store {
	s.firstFormat()
	script, err := os.ReadFile(root + "/migrations/" + s.engine.Dialect().String() + "/00002_schedules.sql")
	s.NoError(err)
	s.NoError(s.database.Script(regexp.MustCompile(`\{(\w+)\}`).ReplaceAllString(string(script), "dblock_$1")))
	s.exec(`INSERT INTO dblock_migrations (version_id, is_applied) VALUES (2, true)`)
	return s.store(dblock.WithoutMigrations())
}

func (s *Suite) TestMissingTablesAreErrSchemaWithTheCure() {
	s.firstFormat()
	_, err := dblock.New(s.ctx, s.db, dblock.WithoutMigrations())
	s.ErrorIs(err, dblock.ErrSchema)
	s.ErrorContains(err, `run "dblock migrate"`)
	if s.onServer() {
		_, limited := s.database.WithoutDDL(s.T())
		_, err = dblock.New(s.ctx, limited.Open(s.T()))
		s.ErrorIs(err, dblock.ErrSchema)
		s.ErrorContains(err, `run "dblock migrate"`)
	}
	s.Equal(1, s.level())

	s.NoError(migrations.Apply(s.ctx, s.db, s.engine.Dialect(), ""))
	s.exercise(s.store(dblock.WithoutMigrations()))
}

func (s *Suite) TestASchedulerDoesNotRunWithoutItsTables() {
	s.exec(`ALTER TABLE dblock_pauses RENAME TO moved`)
	s.ErrorIs(s.a.Schedule(s.ctx, "job", "@every 1s", succeed), dblock.ErrSchema)
	s.Zero(s.rows("dblock_runs"))
}

func (s *Suite) level() int { return int(s.number(`SELECT MAX(version_id) FROM dblock_migrations`)) }

func (s *Suite) TestLoadAnIndexThatCouldCostLocksIsPutOff() {
	s.only(dialect.SQLite, dialect.Postgres)
	old := s.unindexed()
	s.exec(s.engine.InsertRuns("dblock_", "", 5))
	s.take(old, "short")
	s.exec(`UPDATE dblock_locks SET ttl = 500000`) // a real lease of this length would not outlast a busy machine

	store := s.store()
	s.Equal(2, s.level())
	s.logged("could cost running nodes their locks")
	s.exercise(store)
	s.ErrorContains(migrations.Apply(s.ctx, s.db, s.engine.Dialect(), ""), "Upgrading large tables")

	s.exec(`UPDATE dblock_locks SET ttl = 30000000`)
	s.store()
	s.Equal(latestLevel, s.level())
}

func (s *Suite) TestAnOpenTransactionPutsAnIndexOff() {
	s.only(dialect.Postgres, dialect.MySQL)
	old := s.unindexed()
	held := s.take(old, "x", dblock.TTL(10*time.Second))
	tx := s.begin()
	_, err := tx.ExecContext(s.ctx, `UPDATE dblock_runs SET attempts = 3`)
	s.NoError(err)
	s.store()
	s.Equal(2, s.level())
	s.logged("an open transaction is in the way")

	s.NoError(tx.Commit())
	s.store()
	s.Equal(latestLevel, s.level())
	s.release(held)
}
