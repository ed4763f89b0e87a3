package undo_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/undo"
)

// sessions returns the test's database under settings that change how values are written or read.
func sessions(env *harness.Env) []testdb.Database {
	var settings []string
	switch env.Engine {
	case testdb.SQLite:
	case testdb.Postgres:
		settings = []string{
			`TimeZone=America/New_York&DateStyle=SQL, DMY&IntervalStyle=sql_standard&extra_float_digits=0`,
			`TimeZone=Asia/Kolkata&DateStyle=Postgres, MDY&IntervalStyle=postgres_verbose&xmloption=document&array_nulls=off`,
		}
	default:
		settings = []string{`time_zone='-08:00'&sql_mode='TRADITIONAL'`, `time_zone='+13:00'&sql_mode='PAD_CHAR_TO_FULL_LENGTH'&parseTime=true`}
	}

	all := env.Database.Variants()
	for _, parameters := range append(settings, env.Engine.UnusualSessions()...) {
		all = append(all, env.Database.WithParameters(parameters))
	}
	return all
}

// fillWithEveryType makes the table "typed", in which every literal occurs, and an equal table "source".
func fillWithEveryType(r *rig, random *rand.Rand) (columns []string, rows int) {
	var declarations []string
	types := typedColumns(r.Engine, random)
	for i, typed := range types {
		columns = append(columns, fmt.Sprint("c", i))
		declarations = append(declarations, columns[i]+" "+typed.declaration)
		rows = max(rows, len(typed.literals)+1)
	}
	var tuples []string
	for row := range rows {
		values := []string{fmt.Sprint(row)}
		for i, typed := range types {
			withNull := append(slices.Clone(typed.literals), "NULL")
			values = append(values, withNull[(row+i)%len(withNull)])
		}
		tuples = append(tuples, "("+strings.Join(values, ", ")+")")
	}

	setup := r.Database
	if r.isMySQL() {
		setup = setup.WithParameters(`time_zone='+00:00'&sql_mode='ALLOW_INVALID_DATES'`)
	}
	if r.Engine == testdb.Postgres {
		r.NoError(setup.Script(postgresTypes))
	}
	for _, table := range []string{"typed", "source"} {
		r.NoError(setup.Exec(
			`CREATE TABLE `+table+` (id INT PRIMARY KEY, `+strings.Join(declarations, ", ")+`)`,
			`INSERT INTO `+table+` VALUES `+strings.Join(tuples, ", "),
		))
	}
	return columns, rows
}

// Each step is made in one session and undone in another. Together the steps put back every value in every session.
func TestEveryValueIsRestoredExactlyInAnySession(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		random := rand.New(rand.NewPCG(1, 2))
		plain := newRig(env)
		columns, rows := fillWithEveryType(plain, random)
		var rigs []*rig
		databases := sessions(env)
		for _, database := range databases {
			r := newRigOn(env, database)
			r.pool.SetMaxIdleConns(1)
			rigs = append(rigs, r)
		}
		before := plain.dump("typed")

		for i, writer := range rigs {
			undoer := rigs[(i+1+random.IntN(len(rigs)-1))%len(rigs)]
			if strings.Contains(databases[i].URL, "max_join_size") {
				writer, undoer = undoer, writer // the application's own condition is past that limit
			}
			clearAll := strings.Join(columns, " = NULL, ") + " = NULL"
			for name, fn := range map[string]writes{"delete": remove("typed", "id >= 0"), "update": update("typed", clearAll, "id >= 0")} {
				where := fmt.Sprintf("%s in session %d", name, i)
				step := newStep(where)
				env.NoError(writer.try(step, fn), where)
				env.NoError(undoer.undo(step), where)
				env.Equal(before, plain.dump("typed"), where)
			}
		}

		// These writes leave awkward values behind, which an undo in another session must recognize as the step's own.
		copier := plain
		if plain.isMySQL() {
			copier = newRigOn(env, env.Database.WithParameters(`time_zone='+02:00'&sql_mode='ALLOW_INVALID_DATES'`))
		}
		for _, undoer := range rigs {
			var all []writes
			for range 4 {
				all = append(all, randomWrite(random, columns, rows, len(all)))
			}
			env.NoError(undoer.undo(copier.do("copies", all...)))
			env.Equal(before, plain.dump("typed"))
		}
		env.Zero(env.CountRows("dblock_undo_records"))
	})
}

// randomWrite returns a write that copies values from random rows of the source.
func randomWrite(random *rand.Rand, columns []string, rows, number int) writes {
	values := map[string]any{"id": rows + number}
	var assignments []string
	for _, column := range columns {
		subquery := fmt.Sprintf("SELECT %s FROM source WHERE id = %d", column, random.IntN(rows))
		values[column] = undo.SQL(subquery)
		assignments = append(assignments, column+" = ("+subquery+")")
	}
	some := fmt.Sprintf("id %% 3 = %d", random.IntN(3))

	switch random.IntN(4) {
	case 0:
		return insert("typed", values)
	case 1:
		return remove("typed", some)
	default:
		return update("typed", strings.Join(assignments, ", "), some)
	}
}

func TestRowsAreFoundByKeysOfEveryKind(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRig(env)
		keys := map[string][2]string{
			"BIGINT":         {"9007199254740992", "9007199254740993"},
			"VARCHAR(20)":    {"''", "'it''s é'"},
			"DECIMAL(30, 2)": {"0.10", "1234567890123456789012345.01"},
			"DATE":           {"'2024-02-03'", "'2024-03-02'"},

			r.pick("REAL", "real", "FLOAT"):                           {"0.1", "0.3"},
			r.pick("BLOB", "bytea", "VARBINARY(9)"):                   {r.pick("x''", "''", "x''"), r.pick("x'00'", `'\x00'`, "x'00'")},
			r.pick("DATETIME", "timestamptz", "TIMESTAMP(6)"):         {"'2024-11-03 05:30:00'", "'2024-11-03 05:30:00.5'"},
			r.pick("TEXT", "char(5)", "CHAR(5) CHARACTER SET latin1"): {"'é'", "'b'"},
		}
		undoer := newRigOn(env, sessions(env)[len(env.Database.Variants())])
		for keyType, values := range keys {
			for _, key := range []string{"k", "n, k"} {
				r.exec(`DROP TABLE IF EXISTS keyed`, `CREATE TABLE keyed (k `+keyType+` NOT NULL, n INT NOT NULL, v INT, PRIMARY KEY (`+key+`))`,
					`INSERT INTO keyed VALUES (`+values[0]+`, 1, 1), (`+values[1]+`, 1, 2)`)
				before := r.dump("keyed")
				step := r.do("1", update("keyed", "v = 3", "v = 1"), add("keyed", "v", 10, "v = 2"), remove("keyed", "v = 3"))
				env.EqualValues(12, env.Number(`SELECT SUM(v) FROM keyed`), keyType)
				env.NoError(undoer.undo(step), keyType)
				env.Equal(before, r.dump("keyed"), keyType)
			}
		}
	})
}

func TestADocumentThatMySQLCannotReadBackIsRefused(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		r := newRig(env)
		r.exec(`CREATE TABLE docs (id INT PRIMARY KEY, doc JSON, n INT)`, `INSERT INTO docs VALUES (1, JSON_OBJECT('on', CURDATE()), 0)`)
		r.requireRefused("docs", `the column "doc", of the type json, has a value that cannot be restored exactly`, remove("docs", "id = 1"))
		r.requireUndone([]string{"docs"}, update("docs", "n = 1", "id = 1"))
	}, testdb.MySQL)
}
