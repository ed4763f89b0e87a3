package undo_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/undo"
)

func TestInsertReturnsAGeneratedKey(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRig(env)
		serial := r.pick("INTEGER", "bigint GENERATED ALWAYS AS IDENTITY", "BIGINT AUTO_INCREMENT")
		random := r.pick("(hex(randomblob(8)))", "md5(random()::text)", "(CONCAT('k', UUID()))")
		r.exec(
			`CREATE TABLE serials (id `+serial+` PRIMARY KEY, n INT DEFAULT 5, twice INT GENERATED ALWAYS AS (n * 2) STORED)`,
			`CREATE TABLE randoms (shop VARCHAR(9) DEFAULT 'main', id VARCHAR(40) DEFAULT `+random+`, PRIMARY KEY (shop, id))`,
			`INSERT INTO serials (n) VALUES (1)`,
		)
		r.requireUndone([]string{"serials", "randoms"}, func(ctx context.Context, tx *undo.Tx) error {
			key, err := tx.Insert(ctx, "serials", nil)
			env.NoError(err)
			env.Equal(map[string]any{"id": int64(2)}, key)

			key, err = tx.Insert(ctx, "randoms", nil)
			env.NoError(err)
			env.Equal("main", key["shop"])
			var count int
			env.NoError(tx.QueryRowContext(ctx, `SELECT COUNT(*) FROM randoms WHERE id = ?`, key["id"]).Scan(&count))
			env.Equal(1, count)
			return nil
		}, update("serials", "n = 9", "id > 0"), remove("serials", "id = 1"))
	})
}

func TestNamesStayNamesAndValuesStayValues(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRig(env)
		const table, odd = "order; DROP {x} ?.'$1", "a? 'b' %s é"
		r.exec(`CREATE TABLE "` + table + `" ("select" INT PRIMARY KEY, "` + odd + `" VARCHAR(50), "Group" INT, "?column?" INT)`)
		const value = `'); DROP TABLE x; -- ? \`
		r.requireUndone([]string{`"` + table + `"`},
			insert(table, map[string]any{"select": 1, odd: value, "Group": 1, "?column?": 1}),
			update(table, r.quoted(`"`+odd+`" = ? /* why? */, "Group" = 2 -- (?`), r.quoted(`"`+odd+`" <> '?)'`), value+"2"),
			add(table, "?column?", 1, "1 = 1"),
		)

		both := "q\"`"
		quote := r.pick(`"q""`+"`"+`"`, `"q""`+"`"+`"`, "`q\"```")
		_, err := env.DB.ExecContext(env.Ctx, `CREATE TABLE `+quote+` (`+quote+` INT PRIMARY KEY)`)
		env.NoError(err)
		env.NoError(r.undo(r.do("1", insert(both, map[string]any{both: 1}))))
		env.Zero(env.Number(`SELECT COUNT(*) FROM ` + quote))
	})
}

func TestATableInAnotherSchemaIsRestoredWhateverTheSearchPath(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		schema := r.pick("main", "other", env.Database.Name()+"_other")
		if env.OnServer() {
			r.exec(`CREATE SCHEMA `+schema, `CREATE TABLE `+schema+`.stock (item VARCHAR(20) PRIMARY KEY, units BIGINT)`,
				`INSERT INTO `+schema+`.stock VALUES ('tea', 1)`)
			defer r.exec(`DROP SCHEMA ` + schema + r.pick("", " CASCADE", ""))
		}
		r.requireUndone([]string{"stock", schema + ".stock"}, update(schema+".stock", "units = 2", tea), update("stock", "units = 3", tea))

		if env.Engine == testdb.Postgres {
			before := r.dump("stock", "other.stock")
			step := newRigOn(env, env.Database.With("search_path", "public,other")).do("1", remove("stock", tea))
			r.exec(`CREATE TABLE other.dummy ()`)
			env.NoError(r.undo(step))
			env.Equal(before, r.dump("stock", "other.stock"))
		}
	})
}

func TestWhatCannotBeRestoredIsRefusedByName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		r.exec(`CREATE TABLE heap (n INT)`, `CREATE VIEW shelf AS SELECT * FROM stock`)
		r.requireRefused("heap", `heap" cannot be undone: it has no primary key`, insert("heap", map[string]any{"n": 1}))
		r.requireRefused("stock", `shelf" cannot be undone: it is a view`, remove("shelf", tea))
		for text, fn := range map[string]writes{
			`there is no table "nothing"`:          remove("nothing", "1 = 1"),
			`there is no table "no.thing"`:         remove("no.thing", "1 = 1"),
			`has no column "weight"`:               insert("stock", map[string]any{"item": "x", "weight": 1}),
			`changed the primary key ["item"]`:     update("stock", "item = 'oolong'", tea),
			`changed the primary key`:              update("stock", "item = 'TEA'", tea),
			`"item" is part of the primary key`:    add("stock", "item", 1, tea),
			`the column "note" is not one`:         add("stock", "note", 1, tea),
			`the column "units" has NULL`:          inOrder(update("stock", "units = NULL", tea), add("stock", "units", 1, tea)),
			`the condition is empty`:               remove("stock", " "),
			`more question marks than its 0`:       remove("stock", "item = ?"),
			`has 1 arguments, but 0 question mark`: update("stock", "units = 1", tea, 5),
			`has a semicolon`:                      update("stock", "units = 1; DELETE FROM stock", tea),
			`that is not matched`:                  remove("stock", "1 = 0) OR (1 = 1"),
			`the statement is not a query`: func(ctx context.Context, tx *undo.Tx) error {
				return tx.QueryRowContext(ctx, `DELETE FROM stock`).Err()
			},
		} {
			r.requireRefused("stock", text, fn)
		}

		for _, query := range []string{
			`WITH gone AS (DELETE FROM stock RETURNING item) SELECT * FROM gone`,
			`WITH one AS (SELECT 1) /* now */ UPDATE stock SET units = 0`,
			`SELECT 1; DELETE FROM stock`,
		} {
			r.requireRefused("stock", "is not a query", func(ctx context.Context, tx *undo.Tx) error { return tx.QueryRowContext(ctx, query).Err() })
		}
		r.do("1", func(ctx context.Context, tx *undo.Tx) error {
			query := `/* why */ SELECT LOWER(REPLACE(note, ') delete ', '')) FROM stock WHERE (item = ?)` + r.pick(";", " FOR UPDATE;", " FOR UPDATE")
			return tx.QueryRowContext(ctx, query, "tea").Scan(new(string))
		})

		if r.isMySQL() {
			r.exec(`CREATE TABLE memo (n INT PRIMARY KEY) ENGINE = MyISAM`)
			r.requireRefused("memo", "its engine is MyISAM", insert("memo", map[string]any{"n": 1}))
			lax := newRigOn(env, env.Database.With("sql_mode", "''"))
			lax.requireRefused("stock", `the column "price" cannot hold the sum`, add("stock", "price", 1e9, tea))
		}
	})
}

func TestATxEndsWithItsStep(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		var kept *undo.Tx
		withStock(env).do("1", func(_ context.Context, tx *undo.Tx) error {
			kept = tx
			return nil
		})
		env.ErrorIs(remove("stock", tea)(env.Ctx, kept), dblock.ErrInvalid)
		env.Zero(env.CountRows("dblock_undo_records"))
	})
}

func TestAWriteThatCascadesIsRefused(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRig(env)
		r.exec(
			`CREATE TABLE orders (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, note VARCHAR(9))`,
			`INSERT INTO orders VALUES (1, 'a', ''), (2, 'b', '')`,
		)
		// The foreign keys are added after the table has been used.
		r.requireUndone([]string{"orders"}, remove("orders", "id = 1"))
		r.exec(
			`CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)`,
			`CREATE TABLE labels (id INT PRIMARY KEY, code VARCHAR(9), FOREIGN KEY (code) REFERENCES orders (code) ON UPDATE SET NULL)`,
			`INSERT INTO items VALUES (1, 1)`, `INSERT INTO labels VALUES (1, 'b')`,
		)
		all := []string{"orders", "items", "labels"}
		r.requireRefused("items", `items" refers to a row, and a delete that cascades cannot be undone`, remove("orders", "id = 1"))
		r.requireRefused("labels", `labels" refers to the column "code"`, update("orders", "code = 'c'", "id = 2"))
		r.requireUndone(all, remove("items", "order_id = 1"), remove("orders", "id = 1"))
		r.requireUndone(all, update("orders", "code = 'c'", "id = 1"), update("orders", "code = code, note = 'x'", "id = 2"))

		step := r.do("1", update("orders", "code = 'c'", "id = 1"))
		r.exec(`INSERT INTO labels VALUES (2, 'c')`)
		r.requireConflict(step, "labels", `labels" now refers to the column "code"`)
	})
}

func TestRowsThatReferToEachOtherAreRestoredInOrder(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRig(env)
		r.exec(
			`CREATE TABLE folders (id INT PRIMARY KEY, parent INT, place INT UNIQUE, FOREIGN KEY (parent) REFERENCES folders (id) ON DELETE CASCADE)`,
			`INSERT INTO folders VALUES (2, 2, 2)`, `INSERT INTO folders VALUES (3, 2, 3)`, `INSERT INTO folders VALUES (1, 3, 1)`,
		)
		r.requireUndone([]string{"folders"}, remove("folders", "id > 0"))
		r.requireRefused("folders", "other rows of the table refer to them", remove("folders", "id > 1"))
		r.exec(`UPDATE folders SET parent = 1 WHERE id = 2`)
		r.requireRefused("folders", "the rows refer to each other", remove("folders", "id > 0"))

		// Each row takes the place that the one before has left.
		r.exec(`CREATE TABLE queue (id INT PRIMARY KEY, place INT UNIQUE)`, `INSERT INTO queue VALUES (1, 1), (2, 2), (3, 3)`)
		r.requireUndone([]string{"queue"}, update("queue", "place = place - 1", "id > 0"))
		if env.Engine == testdb.Postgres {
			r.exec(`CREATE TABLE seats (id INT PRIMARY KEY, place INT UNIQUE DEFERRABLE)`, `INSERT INTO seats VALUES (1, 1), (2, 2)`)
			r.requireUndone([]string{"seats"}, update("seats", "place = 3 - place", "id > 0"))
			r.exec(`CREATE TABLE ranks (place INT PRIMARY KEY DEFERRABLE INITIALLY DEFERRED)`, `INSERT INTO ranks VALUES (1), (2)`)
			r.requireRefused("ranks", "changed the primary key", update("ranks", "place = 3 - place", "place > 0"))
			step := r.do("1", remove("seats", "id = 1"))
			r.exec(`INSERT INTO seats VALUES (3, 1)`)
			r.requireConflict(step, "seats", "seats_place_key")
		}
	})
}

func TestSQLitesReplaceOnConflictDeletesNothingUnseen(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		r := newRig(env)
		r.exec(`CREATE TABLE users (id INT PRIMARY KEY, mail TEXT UNIQUE ON CONFLICT REPLACE) WITHOUT ROWID`, `INSERT INTO users VALUES (1, 'a')`)
		env.ErrorContains(r.try(newStep("1"), insert("users", map[string]any{"id": 2, "mail": "a"})), "UNIQUE constraint failed")
	}, testdb.SQLite)
}

func TestAColumnThatTheDatabaseMaintainsIsRestoredAndIsNoConflict(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		r := newRig(env)
		r.exec(
			`CREATE TABLE pages (id INT PRIMARY KEY, title VARCHAR(9), hits INT, at TIMESTAMP(6) DEFAULT NOW(6) ON UPDATE NOW(6))`,
			`INSERT INTO pages VALUES (1, 'a', 0, '2020-01-01')`,
		)
		r.requireUndone([]string{"pages"}, update("pages", "title = 'b'", "id = 1"), add("pages", "hits", 1, "id = 1"))
		r.requireUndone([]string{"pages"}, update("pages", "at = '2021-01-01'", "id = 1"))

		step := r.do("1", update("pages", "title = 'b', at = NOW(6)", "id = 1"))
		r.exec(`UPDATE pages SET hits = 5`)
		env.NoError(r.undo(step))
		env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM pages WHERE title = 'a' AND hits = 5 AND at > '2022-01-01'`))
	}, testdb.MySQL, testdb.MariaDB)
}

// addRevisionTrigger has each update of a page raise its revision.
func addRevisionTrigger(r *rig) {
	r.NoError(r.Database.Script(r.pick(
		`CREATE TRIGGER revise AFTER UPDATE OF title, hits ON pages BEGIN UPDATE pages SET revision = revision + 1 WHERE id = NEW.id; END`,
		`CREATE FUNCTION revise() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.revision = OLD.revision + 1; RETURN NEW; END';
		CREATE TRIGGER revise BEFORE UPDATE ON pages FOR EACH ROW EXECUTE FUNCTION revise()`,
		`CREATE TRIGGER revise BEFORE UPDATE ON pages FOR EACH ROW SET NEW.revision = OLD.revision + 1`,
	)))
}

func TestTriggersAreRefusedUnlessTheyAreAllowed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		strict := newRig(env)
		strict.exec(`CREATE TABLE pages (id INT PRIMARY KEY, title VARCHAR(9), hits INT, revision INT)`, `INSERT INTO pages VALUES (1, 'a', 0, 0)`)
		earlier := strict.do("1", update("pages", "title = 'b'", "id = 1"))
		addRevisionTrigger(strict)
		strict.requireRefused("pages", `pages" cannot be undone: it has triggers`, update("pages", "title = 'c'", "id = 1"))
		strict.requireConflict(earlier, "pages", "it has been given triggers")

		r := newRig(env, undo.AllowTriggers("pages"))
		env.NoError(r.undo(earlier))
		step := r.do("2", update("pages", "title = 'c'", "id = 1"))
		r.exec(`UPDATE pages SET hits = 5`)
		env.NoError(r.undo(step))
		env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM pages WHERE title = 'a' AND hits = 5`))

		// The trigger keeps the update's undo from restoring the revision, which is no reason to keep the new row.
		inserted := r.do("3", insert("pages", map[string]any{"id": 2, "title": "x", "hits": 0, "revision": 0}))
		env.NoError(r.undo(r.do("3", update("pages", "title = 'y'", "id = 2"), add("pages", "hits", 1, "id = 2"))))
		r.exec(`UPDATE pages SET hits = 9 WHERE id = 2`)
		r.requireConflict(inserted, "pages", `the columns ["hits"]`)
		r.exec(`UPDATE pages SET hits = 0 WHERE id = 2`)
		env.NoError(r.undo(inserted))
		env.Equal(1, env.CountRows("pages"))
	})
}

func TestATableMayBeAlteredWhileASagaIsOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		step := r.do("1", update("stock", "units = 1, note = 'x'", tea), remove("stock", "item = 'rice'"), insert("stock", map[string]any{"item": "oats"}))
		r.exec(`ALTER TABLE stock DROP COLUMN note`)
		env.NoError(r.undo(step))
		step = r.do("1", update("stock", "units = 1", tea), remove("stock", "item = 'rice'"), insert("stock", map[string]any{"item": "oats"}))
		r.exec(`ALTER TABLE stock ADD COLUMN shelf INT DEFAULT 4`, `UPDATE stock SET shelf = 5 WHERE `+tea)
		env.NoError(r.undo(step))
		env.EqualValues(100*5+7*4, env.Number(`SELECT SUM(units * shelf) FROM stock`))
		env.Equal(2, env.CountRows("stock"))
		r.requireUndone(stock, remove("stock", tea))

		step = r.do("2", update("stock", "units = 1", tea))
		r.exec(`ALTER TABLE stock RENAME COLUMN units TO amount`)
		r.requireConflict(step, "stock", `the column "units" is gone, and may have been renamed to "amount"`)
		r.exec(`ALTER TABLE stock RENAME TO goods`)
		r.requireConflict(step, "goods", "it has been dropped or renamed")
		_, changes, err := r.inspector().Show(env.Ctx, onlyRecord(r).ID)
		env.NoError(err)
		env.Contains(changes[0].Conflict, "dropped or renamed")
	})
}

func TestLoadAStepIsLimitedInRowsAndBytes(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		r := newRig(env)
		r.exec(
			`CREATE TABLE many (id INT PRIMARY KEY, n INT)`, `INSERT INTO many SELECT i, i FROM `+testdb.Numbers(4), `INSERT INTO many VALUES (99999, 1)`,
			`CREATE TABLE large (id INT PRIMARY KEY, n INT, body `+r.pick("TEXT", "text", "LONGTEXT")+`)`,
		)
		const allButOne = "id < 99999"
		r.requireRefused("many", "at most 10000 rows", remove("many", "1 = 1"))
		r.requireRefused("many", "at most 10000 rows", inOrder(add("many", "n", 1, allButOne), insert("many", map[string]any{"id": -5})))
		r.requireUndone([]string{"many"}, update("many", "n = -n - 1", allButOne))

		for id := range 17 {
			env.Exec(`INSERT INTO large VALUES (?, 0, ?)`, id, strings.Repeat(fmt.Sprint(id%10), 1<<20))
		}
		r.requireRefused("large", "16 MiB", remove("large", "1 = 1"))
		r.requireUndone([]string{"large"}, update("large", "n = 1", "1 = 1"), remove("large", "id < 15"))
	})
}
