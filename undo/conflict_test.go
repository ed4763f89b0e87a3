package undo_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/undo"
)

func onlyRecord(r *rig) undo.Record {
	r.T.Helper()
	records, err := r.inspector().List(r.Ctx, 10)
	r.NoError(err)
	r.Len(records, 1)
	return records[0]
}

func teaUnits(r *rig) int64 { return r.Number(`SELECT units FROM stock WHERE ` + tea) }

func TestARowIsClaimedUntilItsStepIsConfirmedOrUndone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		first := r.do("first",
			update("stock", "note = 'mine'", tea), remove("stock", "item = 'rice'"), insert("stock", map[string]any{"item": "oats", "units": 1}))
		rivals := []writes{
			update("stock", "units = 1", tea),
			add("stock", "units", 1, "item = 'oats'"),
			insert("stock", map[string]any{"item": "rice"}),
			remove("stock", "1 = 1"),
		}
		for _, fn := range rivals {
			err := r.try(newStep("second"), fn)
			env.ErrorIs(err, dblock.ErrHeld)
			env.ErrorContains(err, `stock": dblock: lock is held: a row is claimed by the step "reserve" of the saga "first"`)
		}

		r.confirm(first)
		env.Zero(env.CountRows("dblock_undo_records"))
		second := r.do("second", rivals...)
		env.ErrorIs(r.try(newStep("third"), rivals[2]), dblock.ErrHeld)
		env.NoError(r.undo(second))
		r.do("third", rivals...)
	})
}

// On MySQL the step's first read fixes its snapshot, which lacks the claim.
func TestAClaimIsSeenByAStepThatBeganBeforeIt(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		r := withStock(env)
		for _, saga := range []string{"another", "same"} {
			var first optin.StepCall
			second := newStep("same")
			err := r.try(second, func(ctx context.Context, tx *undo.Tx) error {
				env.NoError(tx.QueryRowContext(ctx, `SELECT COUNT(*) FROM stock`).Scan(new(int)))
				first = r.do(saga, update("stock", "note = 'first'", tea))
				return update("stock", "units = 1", tea)(ctx, tx)
			})
			if err == nil && saga == "same" {
				env.ErrorIs(r.undo(first), dblock.ErrHeld, "the order of the two writes is known")
				env.NoError(r.undo(second))
			} else {
				env.ErrorIs(err, dblock.ErrHeld)
				env.ErrorContains(err, fmt.Sprintf("of the saga %q", saga))
			}
			env.NoError(r.undo(first))
		}
	})
}

func TestASagasOwnWritesAreUndoneLastFirst(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		before := r.dump("stock")
		steps := []optin.StepCall{
			r.do("1", add("stock", "units", 5, tea)),
			r.do("1", update("stock", "units = units * 2", tea)),
			r.do("1", add("stock", "units", 1, tea)),
			r.do("1", remove("stock", tea)),
			r.do("1", insert("stock", map[string]any{"item": "tea"})),
		}
		for last := len(steps) - 1; last >= 0; last-- {
			for _, earlier := range steps[:last] {
				if last == 2 && earlier == steps[0] {
					continue // this one waits for the update, whichever addition goes first
				}
				env.ErrorIs(r.undo(earlier), dblock.ErrHeld)
			}
			env.NoError(r.undo(steps[last]))
		}
		env.Equal(before, r.dump("stock"))
	})
}

func TestAdditionsShareARowWithEachOtherAndWithOtherCode(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		steps := make([]optin.StepCall, 12)
		env.NoError(harness.Concurrently(len(steps), func(i int) error {
			steps[i] = newStep(fmt.Sprint(i))
			return r.try(steps[i], inOrder(add("stock", "units", -int64(i), tea), add("stock", "price", 3, tea)))
		}))
		env.EqualValues(100-66, teaUnits(r))
		env.ErrorIs(r.try(newStep("other"), update("stock", "units = 0", tea)), dblock.ErrHeld)

		r.exec(`UPDATE stock SET units = units + 1000, price = price + 0.25`)
		r.confirm(steps[11])
		env.NoError(harness.Concurrently(11, func(i int) error { return r.undo(steps[i]) }))
		env.EqualValues(1100-11, teaUnits(r))
		env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM stock WHERE price = 5.75`))
		env.Zero(env.CountRows("dblock_undo_records"))

		r.requireUndone(stock, add("stock", "price", 1000, "item = 'rice'"), add("stock", "units", -1<<63, "item = 'rice'"))
	})
}

func TestAWriteReportsTheRowsThatMetItsCondition(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		withStock(env).do("1", func(ctx context.Context, tx *undo.Tx) error {
			unchanged, updateErr := tx.Update(ctx, "stock", undo.SQL("units = units"), undo.SQL("units > ?", 0))
			soldOut, addErr := tx.Add(ctx, "stock", "units", -8, undo.SQL("item = ? AND units >= ?", "rice", 8))
			deleted, deleteErr := tx.Delete(ctx, "stock", undo.SQL("item IN (?, ?)", "tea", "oats"))
			env.Equal([]int64{2, 0, 1}, []int64{unchanged, soldOut, deleted})
			return errors.Join(updateErr, addErr, deleteErr)
		})
	})
}

func TestAnUndoNeverOverwritesSomebodyElsesWrite(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		const secret = "s3cret"
		newOats := insert("stock", map[string]any{"item": "oats", "note": secret})
		for _, test := range []struct {
			step            writes
			other, conflict string
		}{
			{update("stock", "units = 1, note = 'x'", tea), `UPDATE stock SET note = 'X', units = 2`, `the columns ["units" "note"]`},
			{update("stock", "note = 'x'", tea), `UPDATE stock SET note = 'x ' WHERE ` + tea, `the columns ["note"]`},
			{update("stock", "units = 1", tea), `DELETE FROM stock WHERE ` + tea, "has been deleted"},
			{add("stock", "units", 1, tea), `DELETE FROM stock WHERE ` + tea, "has been deleted"},
			{add("stock", "units", 1, tea), `UPDATE stock SET units = NULL`, `the columns ["units"]`},
			{add("stock", "units", 50, tea), `UPDATE stock SET units = 1`, "does not accept the earlier values"},
			{remove("stock", tea), `INSERT INTO stock (item) VALUES ('tea')`, "another row has the key"},
			{remove("stock", tea), `INSERT INTO stock (item, code) VALUES ('chai', '` + secret + `')`, "does not accept the earlier values"},
			{newOats, `UPDATE stock SET units = 1 WHERE item = 'oats'`, `the columns ["units"]`},
			{newOats, `INSERT INTO orders VALUES (1, 'oats')`, `orders" now refers to a row that the step inserted`},
		} {
			r := newRig(env)
			r.exec(`DROP TABLE IF EXISTS orders`, `DROP TABLE IF EXISTS stock`, `DELETE FROM dblock_undo_records`,
				`CREATE TABLE stock (item VARCHAR(20) PRIMARY KEY, units BIGINT CHECK (units >= 0), note VARCHAR(50), code VARCHAR(9) UNIQUE)`,
				`CREATE TABLE orders (id INT PRIMARY KEY, item VARCHAR(20), FOREIGN KEY (item) REFERENCES stock (item) ON DELETE CASCADE)`,
				`INSERT INTO stock VALUES ('tea', 100, '`+secret+`', '`+secret+`'), ('rice', 7, NULL, NULL)`)

			// The step's last write is undone first, and must not stay undone.
			step := r.do("1", test.step, insert("orders", map[string]any{"id": 99}))
			r.exec(test.other)
			r.requireConflict(step, "stock", test.conflict)
			env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM orders WHERE id = 99`))
			env.NotContains(r.undo(step).Error(), secret)
			env.Until("the conflict is listed", func() bool { return onlyRecord(r).Conflict != "" })
			env.NoError(r.store.Close())
			env.NoError(r.pool.Close())
		}
		env.NotContains(env.Log(), secret)
	})
}

func TestAnotherColumnsChangeIsNoConflict(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		step := r.do("1", update("stock", "note = 'mine', units = units", tea))
		r.exec(`UPDATE stock SET units = 5`)
		env.NoError(r.undo(step))
		env.EqualValues(5, env.Number(`SELECT units FROM stock WHERE note = 'green'`))
	})
}

func TestAFailedWriteQuotesNoValue(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		for _, fn := range []writes{
			insert("stock", map[string]any{"item": "rice"}),
			insert("stock", map[string]any{"item": "oats", "units": struct{ Name string }{"rice"}}),
			update("stock", "units = = 1", "item = 'rice'"),
			update("stock", r.pick("item = 'tea'", "units = item::bigint", "units = item"), "item = 'rice'"),
		} {
			err := r.try(newStep("1"), fn)
			env.ErrorContains(err, "stock")
			env.NotRegexp("rice|72696365", err.Error())
		}
	})
}

func TestAnOperatorSeesTheDifferenceAndRestoresOrAbandons(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		inspector := r.inspector()
		open := r.do("open", update("stock", "units = 1", "item = 'rice'"))
		stuck := r.do("stuck", update("stock", "units = 50, note = NULL", tea), update("stock", "units = 60", tea))
		r.exec(`UPDATE stock SET note = 'theirs' WHERE ` + tea)
		env.ErrorIs(r.undo(stuck), dblock.ErrConflict)

		var conflicts []undo.Record
		env.Until("the conflict is listed", func() bool {
			conflicts, _ = inspector.Conflicts(env.Ctx, 10)
			return len(conflicts) == 1
		})
		all, err := inspector.List(env.Ctx, 10)
		env.NoError(err)
		env.Equal([]string{"stuck", "open"}, []string{all[0].Saga, all[1].Saga})

		record, changes, err := inspector.Show(env.Ctx, conflicts[0].ID)
		env.NoError(err)
		env.Equal(conflicts[0], record)
		table := changes[0].Table
		env.Equal([]undo.Change{
			{Table: table, Kind: undo.Updated, Key: []string{"item = tea"}, Columns: []undo.ColumnChange{{Column: "units", Before: "50", After: "60", Now: "60"}}},
			{
				Table: table, Kind: undo.Updated, Key: []string{"item = tea"},
				Columns:  []undo.ColumnChange{{Column: "units", Before: "100", After: "50", Now: "50"}, {Column: "note", Before: "green", After: "NULL", Now: "theirs"}},
				Conflict: `somebody else has changed the columns ["note"] of a row that the step wrote`,
			},
		}, changes)

		env.NoError(inspector.Restore(env.Ctx, record.ID))
		env.NoError(inspector.Abandon(env.Ctx, all[1].ID))
		env.NoError(errors.Join(r.undo(stuck), r.undo(open)))
		env.EqualValues(100+1, env.Number(`SELECT SUM(units) FROM stock WHERE note = 'green' OR item = 'rice'`))
		for _, action := range []func(context.Context, string) error{inspector.Restore, inspector.Abandon} {
			env.ErrorIs(action(env.Ctx, record.ID), dblock.ErrNotFound)
		}
		_, _, err = inspector.Show(env.Ctx, record.ID)
		env.ErrorIs(err, dblock.ErrNotFound)
	})
}

func TestAnAdditionThatIsUndoneFromTwoSidesIsSubtractedOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		inspector := r.inspector()
		for range 10 {
			step := r.do("1", add("stock", "units", 5, tea))
			id := onlyRecord(r).ID
			// Either may fail, since it finds the record gone.
			_ = harness.Concurrently(2, func(i int) error {
				if i == 0 {
					return r.undo(step)
				}
				return inspector.Restore(env.Ctx, id)
			})
			env.EqualValues(100, teaUnits(r))
		}
	})
}
