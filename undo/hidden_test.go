package undo_test

import (
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/undo"
)

// These tests are about effects that a first look at the rows would not show.

func addOrdersAndItems(r *rig) {
	r.exec(
		`CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(20))`,
		`CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)`,
	)
}

var newOrder = insert("orders", map[string]any{"id": 1})

func TestAUserWhoMayOnlyReadATableStillFindsItsForeignKeys(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		owner := newRig(env)
		addOrdersAndItems(owner)
		user, limited := env.Database.WithoutDDL(env.T)
		if owner.isMySQL() {
			owner.exec(`GRANT SELECT ON ` + testDatabases + `.* TO ` + user)
		}
		r := newRigOn(env, limited, undo.AllowTriggers("orders"))
		step := r.do("1", newOrder)
		r.exec(`INSERT INTO items VALUES (1, 1)`)
		r.requireConflict(step, "items", `items" now refers to a row`)
	})
}

// testDatabases is a pattern for a GRANT.
const testDatabases = `"dblock\_%"`

func TestAWriteThatMayCascadeToATableThatMySQLHidesIsRefused(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		owner := newRig(env)
		addOrdersAndItems(owner)
		user, limited := env.Database.WithoutDDL(env.T)
		owner.exec(`INSERT INTO orders (id) VALUES (1)`, `INSERT INTO items VALUES (1, 1)`, `REVOKE ALL ON items FROM `+user)

		r := newRigOn(env, limited, undo.AllowTriggers("orders"))
		r.requireRefused("items", "grant SELECT on the whole database", remove("orders", "id = 1"))
		r.requireRefused("orders", "grant SELECT on the whole database", insert("orders", map[string]any{"id": 2}))
		r.requireUndone([]string{"orders"}, update("orders", "note = 'x'", "id = 1"))

		owner.exec(`GRANT SELECT ON ` + testDatabases + `.* TO ` + user)
		newRigOn(env, limited, undo.AllowTriggers("orders")).requireRefused("items", "items", remove("orders", "id = 1"))
	}, testdb.MySQL, testdb.MariaDB)
}

func TestAUserFromWhomMySQLHidesTriggersIsRefusedUntilThatIsMended(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		addOrdersAndItems(newRig(env))
		user, limited := env.Database.WithoutDDL(env.T)
		newRig(env).exec(`GRANT SELECT ON ` + testDatabases + `.* TO ` + user)
		r := newRigOn(env, limited)
		r.requireRefused("orders", "grant the privilege TRIGGER", newOrder)
		r.exec(`GRANT TRIGGER ON orders TO ` + user)
		r.requireUndone([]string{"orders"}, newOrder)

		r.requireRefused("items", "grant the privilege TRIGGER", insert("items", map[string]any{"id": 1}))
		r.exec(`GRANT TRIGGER, EVENT ON ` + testDatabases + `.* TO ` + user)
		newRigOn(env, limited).requireUndone([]string{"items"}, insert("items", map[string]any{"id": 1}))
	}, testdb.MySQL)
}

func TestACascadeToRowsThatAPolicyHidesIsRefused(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		addOrdersAndItems(newRig(env))
		_, limited := env.Database.WithoutDDL(env.T)
		r := newRigOn(env, limited)
		step := r.do("1", newOrder)
		r.exec(`INSERT INTO items VALUES (1, 1)`, `ALTER TABLE items ENABLE ROW LEVEL SECURITY`)

		r.requireConflict(step, "items", "row-level security")
		r.requireRefused("items", "row-level security", remove("orders", "id = 1"))
		r.requireRefused("orders", "row-level security", insert("orders", map[string]any{"id": 2}))
		env.NoError(r.undo(r.do("1", update("orders", "note = 'x'", "id = 1"))))
	}, testdb.Postgres)
}

func TestACascadeThroughAGeneratedColumnOrAPartitionIsSeen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRig(env)
		r.exec(
			`CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(9), folded VARCHAR(9) GENERATED ALWAYS AS (LOWER(name)) STORED UNIQUE)`,
			`CREATE TABLE posts (id INT PRIMARY KEY, author VARCHAR(9), FOREIGN KEY (author) REFERENCES users (folded) ON UPDATE SET NULL)`,
			`INSERT INTO users (id, name) VALUES (1, 'Ada')`, `INSERT INTO posts VALUES (1, 'ada')`,
		)
		r.requireRefused("posts", "a change that cascades", update("users", "name = 'Grace'", "id = 1"))
		if env.Engine != testdb.Postgres {
			return
		}

		r.exec(
			`CREATE TABLE orders (id INT PRIMARY KEY) PARTITION BY RANGE (id)`, `CREATE TABLE early PARTITION OF orders FOR VALUES FROM (0) TO (9)`,
			`CREATE TABLE items (id INT PRIMARY KEY, order_id INT REFERENCES early ON DELETE CASCADE)`,
		)
		step := r.do("1", newOrder)
		r.exec(`INSERT INTO items VALUES (1, 1)`)
		r.requireConflict(step, "items", `items" now refers to a row`)
	})
}

func TestARowThatIsPutBackOnATableWithTriggersIsStillChecked(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		r := newRig(env, undo.AllowTriggers("pages"))
		r.exec(`CREATE TABLE pages (id INT PRIMARY KEY, title VARCHAR(20), created INT)`, `INSERT INTO pages VALUES (1, 'a long title', 2001)`,
			`CREATE TRIGGER stamp BEFORE INSERT ON pages FOR EACH ROW SET NEW.created = 2026`)
		r.requireUndone([]string{"pages"}, remove("pages", "id = 1"))

		step := r.do("1", remove("pages", "id = 1"))
		r.exec(`ALTER TABLE pages MODIFY title VARCHAR(3)`)
		r.requireConflict(step, "pages", `the column "title" does not hold its earlier value exactly`)
	}, testdb.MySQL, testdb.MariaDB)
}

// The two rows have the same local time, since the clocks went back between them.
func TestATimestampKeyInTheRepeatedHourFindsItsOwnRow(t *testing.T) {
	testdb.Slow(t)
	t.Setenv("TZ", "EST5EDT,M3.2.0,M11.1.0") // the servers that start now have this zone
	for _, engine := range []testdb.Engine{testdb.MySQL, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			engine.Need(t)
			_, database := engine.Private(t)
			r := newRig(harness.New(t, database))
			r.exec(`CREATE TABLE readings (at TIMESTAMP PRIMARY KEY, v INT)`)
			r.NoError(database.With("time_zone", "'+00:00'").Exec(`INSERT INTO readings VALUES ('2025-11-02 05:30:00', 1), ('2025-11-02 06:30:00', 2)`))
			r.EqualValues(1, r.Number(`SELECT COUNT(DISTINCT CAST(at AS CHAR)) FROM readings`))

			for _, where := range []string{"v = 1", "v = 2"} {
				step := r.do("1", remove("readings", where))
				r.Zero(r.Number(`SELECT COUNT(*) FROM readings WHERE ` + where))
				r.NoError(r.undo(step))
				r.EqualValues(3600, r.Number(`SELECT SUM(UNIX_TIMESTAMP(at) * (2 * v - 3)) FROM readings`))
			}
		})
	}
}

func TestMySQLsOwnTimesAreRoundedAndStampedAsInTheSession(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		r := newRigOn(env, env.Database.With("time_zone", "'+09:00'"))
		r.exec(`CREATE TABLE hits (id INT AUTO_INCREMENT, day DATETIME, n INT, at DATETIME(6) DEFAULT NOW(6) ON UPDATE NOW(6), PRIMARY KEY (id, day))`)
		r.confirm(r.do("1", insert("hits", map[string]any{"day": time.Date(2026, 1, 1, 0, 0, 0, 6e8, time.UTC), "n": 0})))

		first := r.do("1", add("hits", "n", 1, "id = 1"))
		r.do("2", add("hits", "n", 1, "id = 1"))
		env.NoError(r.undo(first))
		env.EqualValues(1, env.Number(`SELECT n FROM hits WHERE at > UTC_TIMESTAMP() + INTERVAL 8 HOUR`))
	}, testdb.MySQL, testdb.MariaDB)
}
