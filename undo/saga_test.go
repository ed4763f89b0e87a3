package undo_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/undo"
)

// takeTea takes units of tea, and labels the rice. So it has one claim of each kind.
func takeTea(ctx context.Context, tx *undo.Tx, units int64) (struct{}, error) {
	rows, err := tx.Add(ctx, "stock", "units", -units, undo.SQL("item = ? AND units >= ?", "tea", units))
	if err == nil && rows == 0 {
		err = saga.Refuse(errors.New("out of stock"))
	}
	return struct{}{}, errors.Join(err, update("stock", "note = ?", "item = 'rice'", fmt.Sprint(units))(ctx, tx))
}

func TestSagasKeepOrUndoTheirWritesInTheirOwnDatabaseOrAnother(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		log, err := undo.Open(env.Ctx, r.store)
		env.NoError(err)
		handler, err := sagahttp.Handler(env.Ctx, r.store, "take", undo.Participant(log, takeTea), sagahttp.TrustCallers())
		env.NoError(err)
		server := httptest.NewServer(handler)
		defer server.Close()

		local := undo.Step(log, "take", func(ctx context.Context, call *saga.Call[int64], tx *undo.Tx) error {
			env.Assert().Nil(call.Tx)
			_, err := takeTea(ctx, tx, *call.State)
			return err
		})
		remote := sagahttp.Step[struct{}]("take", server.URL, func(call *saga.Call[int64]) int64 { return *call.State }, nil)
		refuseOdd := saga.Step[int64]{Name: "pay", Do: func(_ context.Context, call *saga.Call[int64]) error {
			time.Sleep(10 * time.Millisecond) // so that other sagas meet this one's claims
			if *call.State%2 == 1 {
				return saga.Refuse(errors.New("declined"))
			}
			return nil
		}}

		elsewhere := env.StoreOn(testdb.SQLite.New(env.T).Open(env.T))
		for store, step := range map[*dblock.Store]saga.Step[int64]{r.store: local, elsewhere: remote} {
			r.exec(`UPDATE stock SET units = 100`)
			step.Backoff = slices.Repeat([]time.Duration{5 * time.Millisecond}, 10_000)
			orders, err := saga.Open(env.Ctx, store, "order", []saga.Step[int64]{step, refuseOdd})
			env.NoError(err)

			env.NoError(harness.Concurrently(6, func(units int) error {
				_, err := orders.Run(env.Ctx, fmt.Sprint(units), int64(units))
				env.Assert().Equal(units%2 == 1, errors.Is(err, saga.ErrAborted), err)
				return nil
			}))
			_, err = orders.Run(env.Ctx, "too many", 1000)
			env.ErrorContains(err, "out of stock")

			env.EqualValues(100-2-4, teaUnits(r))
			env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM stock WHERE note IN ('0', '2', '4')`))
			env.Zero(env.CountRows("dblock_undo_records"))
		}
	})
}

func TestASagaThatBeganWithAHandWrittenStepIsLeftToItsOwnCode(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := withStock(env)
		log, err := undo.Open(env.Ctx, r.store)
		env.NoError(err)
		nothing := func(context.Context, *saga.Call[int64]) error { return nil }
		local := undo.Step(log, "take", func(ctx context.Context, _ *saga.Call[int64], tx *undo.Tx) error {
			_, err := takeTea(ctx, tx, 1)
			return err
		})
		server := httptest.NewServer(http.NotFoundHandler())
		defer server.Close()
		remote := sagahttp.Step[struct{}]("take", server.URL, func(*saga.Call[int64]) int64 { return 1 }, nil)

		for name, generated := range map[string]saga.Step[int64]{"local": local, "remote": remote} {
			byHand := saga.Step[int64]{Name: "take", Local: generated.Local, Do: nothing, Undo: nothing}
			before, err := saga.Open(env.Ctx, env.Store(), name, []saga.Step[int64]{byHand})
			env.NoError(err)
			env.NoError(env.Transact(func(tx *sql.Tx) error { return before.Start(env.Ctx, tx, "1", 0) }))

			after, err := saga.Open(env.Ctx, r.store, name, []saga.Step[int64]{generated})
			env.NoError(err)
			stop := env.Start(after.Work)
			var info saga.Info
			env.Until("the new code has looked at the saga", func() bool {
				_, info, err = after.Get(env.Ctx, "1")
				return err == nil && (info.Error != "" || info.Standing == saga.Done)
			})
			env.ErrorIs(stop(), context.Canceled)
			env.Zero(env.CountRows("dblock_undo_records"))
			env.Contains(info.Error, `replaced the step "take"`)
		}
	})
}

func TestStoredRecordsOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "undo1"))
		r := newRig(env)
		if r.isMySQL() { // the record names the database that it was written in
			env.Exec(`UPDATE dblock_undo_records SET images = REPLACE(images, 'fixture_database', DATABASE())`)
		} else {
			env.ErrorIs(r.try(newStep("other"), remove("stock", tea)), dblock.ErrHeld)
		}
		env.Equal("stored", onlyRecord(r).Saga)

		step := newStep("stored")
		step.Key = "STORED-1"
		env.NoError(r.undo(step))
		const restored = `SELECT COUNT(*) FROM stock WHERE (item = 'tea' AND units = 100 AND note = 'green') OR (item = 'rice' AND price = 1.1)`
		env.EqualValues(2, env.Number(restored))
		env.Equal(2, env.CountRows("stock"))
	})
}
