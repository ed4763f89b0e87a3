package dblock_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

var awkwardTexts = []string{
	"a",
	"",
	`\`,
	`"`,
	"'",
	"`",
	"{a,b}",
	"NULL",
	"%",
	"_",
	"?",
	"$1",
	":x",
	"é",
	"\U0010FFFF",
	"\xff",
	"a\x00",
	"a.b",
	"-- ",
	"{locks}",
}

// fuzzEachEngine runs check on every engine, with a database that lasts for the whole run.
func fuzzEachEngine(f *testing.F, check func(env *harness.Env, a, b string)) {
	for i, text := range awkwardTexts {
		f.Add(text, awkwardTexts[(i+7)%len(awkwardTexts)])
	}
	stores := map[testdb.Database]*dblock.Store{}
	for _, engine := range testdb.Engines() {
		if engine.Available() {
			database := engine.New(f)
			stores[database] = sharedStore(f, database)
		}
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		for database, store := range stores {
			env := harness.New(t, database)
			env.A = store
			check(env, a, b)
		}
	})
}

func isText(text string, limit int) bool {
	return len(text) <= limit && utf8.ValidString(text) && !strings.Contains(text, "\x00")
}

// A group's names travel in array literals on Postgres, and in hex literals on MySQL.
func FuzzNamesAndListPrefixes(f *testing.F) {
	fuzzEachEngine(f, func(env *harness.Env, name, prefix string) {
		names := []string{name + "0", name + "1", name + "2", name + "3"}
		locks := make([]*dblock.Lock, len(names))
		err := harness.Concurrently(len(names), func(i int) (err error) {
			locks[i], err = env.A.TryAcquire(env.Ctx, names[i], dblock.Note(name))
			return err
		})
		if !isText(name, 511) {
			env.ErrorIs(err, dblock.ErrInvalid)
			return
		}
		env.NoError(err)
		defer func() {
			env.NoError(harness.Concurrently(len(locks), func(i int) error { return locks[i].Release(env.Ctx) }))
		}()

		for _, prefix := range []string{prefix, name, name[:len(name)/2]} {
			claims, err := env.A.List(env.Ctx, prefix)
			env.Equal(!isText(prefix, 512), errors.Is(err, dblock.ErrInvalid))
			var want, got []string
			for _, name := range names {
				if err == nil && strings.HasPrefix(name, prefix) {
					want = append(want, name)
				}
			}

			for _, claim := range claims {
				env.Equal(name, claim.Note)
				got = append(got, claim.Name)
			}
			env.Equal(want, got)
		}
	})
}

func FuzzIdentifiers(f *testing.F) {
	fuzzEachEngine(f, func(env *harness.Env, column, prefix string) {
		engine := storage.Handle(env.Engine.Dialect()).Engine()
		if parsed, err := sqldb.ParsePrefix(prefix); err == nil {
			env.Regexp("^([`\"]\\w+[`\"]\\.)?[`\"]\\w*locks[`\"]$", parsed.Render(engine, "{locks}"))
		}

		// Whatever the column is called, the update changes that column of that row, or nothing.
		table := dblock.Table{Dialect: env.Engine.Dialect(), Name: "t" + strings.ToLower(rand.Text())}
		env.Exec(fmt.Sprintf(`CREATE TABLE %s (id INTEGER, version INTEGER, a INTEGER)`, table.Name))
		defer env.Exec(`DROP TABLE ` + table.Name)
		env.Exec(fmt.Sprintf(`INSERT INTO %s VALUES (1, 1, 0), (2, 1, 0)`, table.Name))
		quoted := engine.Quote("x" + column)
		_, unfit := env.DB.ExecContext(env.Ctx, fmt.Sprintf(`ALTER TABLE %s ADD COLUMN %s INTEGER`, table.Name, quoted))
		_, err := table.Update(env.Ctx, env.DB, 1, 1, map[string]any{"x" + column: 7})
		env.Zero(env.Number(`SELECT SUM(a) + SUM(id) - 3 FROM ` + table.Name))
		if unfit == nil && isText(column, 511) {
			env.NoError(err)
			var sum int
			env.NoError(env.DB.QueryRowContext(env.Ctx, fmt.Sprintf(`SELECT SUM(%s) FROM %s`, quoted, table.Name)).Scan(&sum))
			env.Equal(7, sum)
		}
	})
}
