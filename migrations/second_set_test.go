package migrations_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/outbox"
)

// twoRoles are two users of one Postgres database, both with the default search path.
type twoRoles struct {
	*harness.Env
	// owner has a schema of its own name, and the Env's user has not.
	owner  testdb.Database
	schema string
}

func withTwoRoles(t *testing.T, test func(twoRoles)) {
	harness.On(t, func(env *harness.Env) {
		role, owner := env.Database.WithoutDDL(env.T)
		env.Exec(`CREATE SCHEMA AUTHORIZATION ` + role)
		env.Exec(`GRANT ALL ON SCHEMA public TO ` + role)
		env.Exec(`ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO ` + role)
		test(twoRoles{env, owner, role})
	}, testdb.Postgres)
}

func (r twoRoles) open(d testdb.Database, opts ...dblock.Option) error {
	pool := d.Open(r.T)
	defer pool.Close()
	store, err := dblock.New(r.Ctx, pool, opts...)
	if err != nil {
		return err
	}
	return store.Close()
}

func (r twoRoles) copiesOf(table string) int {
	return int(r.Number(`SELECT COUNT(*) FROM pg_tables WHERE tablename = ?`, table))
}

func TestNothingMakesASecondSetOfTablesUnasked(t *testing.T) {
	withTwoRoles(t, func(r twoRoles) {
		r.NoError(r.open(r.owner))
		for _, err := range []error{
			r.open(r.Database),
			r.open(r.Database.With("search_path", `"$user", public, extensions`)),
			migrations.Apply(r.Ctx, r.DB, dialect.Postgres, ""),
			migrations.Outbox.Apply(r.Ctx, r.DB, dialect.Postgres, ""),
		} {
			r.ErrorIs(err, dblock.ErrInvalid)
			r.ErrorContains(err, r.schema)
			r.ErrorContains(err, "name the schema in the table prefix")
		}
		script, err := migrations.SQL(dialect.Postgres, "")
		r.NoError(err)
		r.ErrorContains(r.Database.Script(script), "name the schema in the table prefix")
		r.Empty(r.Database.Tables(r.T))

		r.NoError(r.owner.Script(script))
		r.NoError(r.open(r.Database, dblock.WithTablePrefix(r.schema+".dblock_")))
		r.NoError(r.open(r.Database, dblock.WithTablePrefix("other_")), "another prefix is another application")
	})
}

func TestMigrationsGoToTheSetThatIsOnThePath(t *testing.T) {
	withTwoRoles(t, func(r twoRoles) {
		r.NoError(r.open(r.Database))
		pool := r.owner.Open(r.T)
		r.NoError(r.open(r.owner))
		r.NoError(migrations.Apply(r.Ctx, pool, dialect.Postgres, ""))
		r.NoError(migrations.Outbox.Apply(r.Ctx, pool, dialect.Postgres, ""))
		r.Empty(r.owner.Tables(r.T))
		r.Contains(r.Database.Tables(r.T), "dblock_outbox")
	})
}

func TestASecondSetIsMadeWhereItIsNamed(t *testing.T) {
	withTwoRoles(t, func(r twoRoles) {
		r.NoError(r.open(r.owner))
		r.Exec(`CREATE SCHEMA prefixed; CREATE SCHEMA "On, ""Path"; CREATE SCHEMA applied`)
		r.NoError(r.open(r.Database, dblock.WithTablePrefix("prefixed.dblock_")))
		r.NoError(r.open(r.Database.With("search_path", `"$user", "On, ""Path"`)))
		r.NoError(r.open(r.Database.With("search_path", "public")))
		r.NoError(migrations.Apply(r.Ctx, r.Database.With("search_path", "APPLIED, public").Open(r.T), dialect.Postgres, ""))
		r.Equal(5, r.copiesOf("dblock_locks"))
	})
}

func TestTwoSetsThatExistKeepOpening(t *testing.T) {
	withTwoRoles(t, func(r twoRoles) {
		r.NoError(r.open(r.owner))
		r.NoError(r.open(r.Database, dblock.WithTablePrefix("public.dblock_")))
		for _, database := range []testdb.Database{r.owner, r.Database} {
			_, err := outbox.Open(r.Ctx, r.StoreOn(database.Open(r.T)))
			r.NoError(err)
		}
		r.Equal(2, r.copiesOf("dblock_outbox"))
		r.Contains(r.Log(), "another set of tables")
	})
}

func TestRolesThatRaceMakeOneSet(t *testing.T) {
	withTwoRoles(t, func(r twoRoles) {
		// While the test has the migrators' lock, both roles find no tables, and wait to make them.
		gate := r.Begin()
		_, err := gate.ExecContext(r.Ctx, `SELECT pg_advisory_xact_lock(x'64626c6f636b'::bigint)`)
		r.NoError(err)
		first := r.Go(func() error { return r.open(r.owner) })
		second := r.Go(func() error { return r.open(r.Database) })
		r.Until("both wait", func() bool {
			return r.Number(`SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`) == 2
		})
		r.NoError(gate.Commit())

		a, b := harness.Await(r.Env, first), harness.Await(r.Env, second)
		r.Equal(1, r.copiesOf("dblock_locks"))
		r.ErrorIs(errors.Join(a, b), dblock.ErrInvalid)
		r.True(a == nil || b == nil, fmt.Sprint(a, b))
	})
}
