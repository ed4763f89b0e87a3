package undo_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/undo"
)

func TestMain(m *testing.M) { harness.Main(m) }

type writes = func(context.Context, *undo.Tx) error

// A rig calls a participant's functions as its handler would, so that a test chooses their order and their sessions.
type rig struct {
	*harness.Env
	pool        *sql.DB
	store       *dblock.Store
	participant sagahttp.Participant[writes, struct{}]
}

func newRig(env *harness.Env, opts ...undo.Option) *rig {
	database := env.Database
	if env.Engine == testdb.SQLite {
		database = database.With("_pragma", "foreign_keys(1)")
	}
	return newRigOn(env, database, opts...)
}

func newRigOn(env *harness.Env, database testdb.Database, opts ...undo.Option) *rig {
	env.T.Helper()
	r := &rig{Env: env, pool: database.Open(env.T)}
	r.store = env.StoreOn(r.pool)
	log, err := undo.Open(env.Ctx, r.store, opts...)
	env.NoError(err)
	r.participant = undo.Participant(log, func(ctx context.Context, tx *undo.Tx, fn writes) (struct{}, error) { return struct{}{}, fn(ctx, tx) })
	return r
}

// newStep returns a step of the saga that has this id.
func newStep(saga string) optin.StepCall {
	return optin.StepCall{Step: "reserve", Key: rand.Text(), Saga: "start of " + saga, SagaID: saga}
}

func (r *rig) transact(step optin.StepCall, fn func(context.Context, *sql.Tx) error) error {
	ctx := optin.WithStepCall(r.Ctx, step)
	tx, err := r.pool.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (r *rig) try(step optin.StepCall, fn writes) error {
	return r.transact(step, func(ctx context.Context, tx *sql.Tx) error {
		_, err := r.participant.Do(ctx, tx, fn)
		return err
	})
}

// do runs a new step of a saga, which must succeed.
func (r *rig) do(saga string, all ...writes) optin.StepCall {
	r.T.Helper()
	step := newStep(saga)
	r.NoError(r.try(step, inOrder(all...)))
	return step
}

func (r *rig) undo(step optin.StepCall) error {
	return r.transact(step, func(ctx context.Context, tx *sql.Tx) error { return r.participant.Undo(ctx, tx, nil, struct{}{}) })
}

func (r *rig) confirm(step optin.StepCall) {
	r.T.Helper()
	r.NoError(r.transact(step, func(ctx context.Context, tx *sql.Tx) error { return r.participant.Confirm(ctx, tx, nil, struct{}{}) }))
}

func (r *rig) inspector() *undo.Inspector {
	inspector, err := undo.Inspect(r.Ctx, r.store)
	r.NoError(err)
	return inspector
}

// requireUndone makes some writes in one step, and requires that they change the tables and that an undo restores those.
func (r *rig) requireUndone(tables []string, all ...writes) {
	r.T.Helper()
	before := r.dump(tables...)
	step := r.do("1", all...)
	r.NotEqual(before, r.dump(tables...))
	r.NoError(r.undo(step))
	r.Equal(before, r.dump(tables...))
	r.Zero(r.CountRows("dblock_undo_records"))
}

// requireRefused requires that a write fails for good, with an error that has a text, and that nothing commits although the error is ignored.
func (r *rig) requireRefused(table, text string, fn writes) {
	r.T.Helper()
	before := r.dump(table)
	err := r.try(newStep("1"), func(ctx context.Context, tx *undo.Tx) error {
		r.Error(fn(ctx, tx))
		return nil
	})
	r.ErrorIs(err, dblock.ErrInvalid)
	r.ErrorContains(err, text)
	r.Equal(before, r.dump(table))
}

// requireConflict requires that an undo fails with an error that has a text, and changes nothing.
func (r *rig) requireConflict(step optin.StepCall, table, text string) {
	r.T.Helper()
	before := r.dump(table)
	err := r.undo(step)
	r.ErrorIs(err, dblock.ErrConflict)
	r.ErrorContains(err, text)
	r.Equal(before, r.dump(table))
}

// exec runs statements that are written with "double quotes" around names.
func (r *rig) exec(statements ...string) {
	r.T.Helper()
	for _, statement := range statements {
		_, err := r.DB.ExecContext(r.Ctx, r.quoted(statement))
		r.NoError(err, statement)
	}
}

func (r *rig) isMySQL() bool { return r.Engine.Dialect() == dialect.MySQL }

func (r *rig) quoted(text string) string {
	if r.isMySQL() {
		return strings.ReplaceAll(text, `"`, "`")
	}
	return text
}

// pick returns the text for the test's engine.
func (r *rig) pick(sqlite, postgres, mysql string) string {
	return map[dialect.Dialect]string{dialect.SQLite: sqlite, dialect.Postgres: postgres, dialect.MySQL: mysql}[r.Engine.Dialect()]
}

// dump returns the rows of some tables, in ways that have nothing in common with those of package undo: Postgres's
// binary form, MySQL's binary protocol, and the values that SQLite's driver gives.
func (r *rig) dump(tables ...string) []string {
	r.T.Helper()
	var all []string
	for _, table := range tables {
		query := r.pick(`SELECT * FROM %s t`, `SELECT encode(record_send(t), 'hex') FROM %s t`, `SELECT * FROM %s t`)
		statement, err := r.DB.PrepareContext(r.Ctx, fmt.Sprintf(query, r.quoted(table)))
		r.NoError(err)
		all = append(all, r.dumpRows(statement)...)
	}
	slices.Sort(all)
	return all
}

func (r *rig) dumpRows(statement *sql.Stmt) (all []string) {
	defer statement.Close()
	rows, err := statement.QueryContext(r.Ctx)
	r.NoError(err)
	defer rows.Close()
	columns, err := rows.Columns()
	r.NoError(err)
	for rows.Next() {
		targets := make([]any, len(columns))
		for i := range targets {
			targets[i] = new(any)
		}
		r.NoError(rows.Scan(targets...))
		var row string
		for i, target := range targets {
			value := *target.(*any)
			if text, ok := value.([]byte); ok {
				value = fmt.Sprintf("%q", text)
			}
			row += fmt.Sprintf("%s=%T(%v) ", columns[i], value, value)
		}
		all = append(all, row)
	}
	r.NoError(rows.Err())
	return all
}

func inOrder(all ...writes) writes {
	return func(ctx context.Context, tx *undo.Tx) error {
		for _, fn := range all {
			if err := fn(ctx, tx); err != nil {
				return err
			}
		}
		return nil
	}
}

func insert(table string, values map[string]any) writes {
	return func(ctx context.Context, tx *undo.Tx) error {
		_, err := tx.Insert(ctx, table, values)
		return err
	}
}

func update(table, set, where string, setArgs ...any) writes {
	return func(ctx context.Context, tx *undo.Tx) error {
		_, err := tx.Update(ctx, table, undo.SQL(set, setArgs...), undo.SQL(where))
		return err
	}
}

func remove(table, where string) writes {
	return func(ctx context.Context, tx *undo.Tx) error {
		_, err := tx.Delete(ctx, table, undo.SQL(where))
		return err
	}
}

func add(table, column string, delta int64, where string) writes {
	return func(ctx context.Context, tx *undo.Tx) error {
		_, err := tx.Add(ctx, table, column, delta, undo.SQL(where))
		return err
	}
}

// withStock returns a rig whose table "stock" has tea and rice.
func withStock(env *harness.Env) *rig {
	r := newRig(env)
	r.exec(
		`CREATE TABLE stock (item VARCHAR(20) PRIMARY KEY, units BIGINT, price DECIMAL(10, 2), note VARCHAR(50))`,
		`INSERT INTO stock VALUES ('tea', 100, 2.5, 'green'), ('rice', 7, 1.1, NULL)`,
	)
	return r
}

var stock = []string{"stock"}

const tea = `item = 'tea'`
