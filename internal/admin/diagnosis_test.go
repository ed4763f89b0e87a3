package admin_test

import (
	"testing"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

func diagnose(env *harness.Env, database testdb.Database) admin.Diagnosis {
	prefix, err := sqldb.ParsePrefix("dblock_")
	env.NoError(err)
	diagnosis, err := admin.Diagnose(env.Ctx, database.Open(env.T), prefix)
	env.NoError(err)
	return diagnosis
}

func TestADiagnosisHasTheLevelOfEachSetOfTables(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		empty := diagnose(env, env.Database)
		env.Zero(empty.Level)
		env.Equal([]admin.Warning{{Finding: "the tables are missing or out of date", Cure: "run 'dblock migrate'"}}, empty.Warnings)
		env.True(empty.Safe())
		env.Empty(env.Database.Tables(env.T))

		_, err := saga.Inspect(env.Ctx, env.Store())
		env.NoError(err)
		current := diagnose(env, env.Database)
		env.NotEmpty(current.Schema)
		env.Equal(current.LatestLevel, current.Level)
		env.Len(current.Packages, 1)
		env.Equal("saga", current.Packages[0].Name)
		env.Empty(current.Warnings)

		env.Exec(`DELETE FROM dblock_saga_migrations WHERE version_id > 0`)
		behind := diagnose(env, env.Database)
		env.Equal([]admin.Warning{{Finding: "the tables of saga are out of date", Cure: "run 'dblock migrate'"}}, behind.Warnings)
	})
}

func TestASettingThatCanLoseACommitIsUnsafe(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.False(diagnose(env, env.Database.With("_pragma", "synchronous(OFF)")).Safe())
	}, testdb.SQLite)
}
