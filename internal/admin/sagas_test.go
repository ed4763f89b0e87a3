package admin_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

// openOrders defines a saga that waits after its first step, and gets stuck if that step has to be compensated.
func openOrders(env *harness.Env) (*saga.Saga[int], admin.Sagas) {
	succeed := func(context.Context, *saga.Call[int]) error { return nil }
	getStuck := func(context.Context, *saga.Call[int]) error { return dblock.Permanent(errBroken) }
	orders, err := saga.Open(env.Ctx, env.Store(), "order", []saga.Step[int]{
		{Name: "charge", Do: succeed, Undo: getStuck},
		{Name: "ship", Do: succeed, Await: true},
	})
	env.NoError(err)
	sagas, err := openAdmin(env).Sagas(env.Ctx)
	env.NoError(err)
	return orders, sagas
}

func startOrder(env *harness.Env, orders *saga.Saga[int], id string) {
	env.NoError(env.Transact(func(tx *sql.Tx) error { return orders.Start(env.Ctx, tx, id, 0) }))
}

func TestAMistypedSagaNameIsNotAnEmptyList(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		orders, sagas := openOrders(env)
		_, err := sagas.ListByName(env.Ctx, "order", "", 10)
		env.Equal(admin.UnknownSagaNameError{Name: "order"}, err)

		startOrder(env, orders, "1")
		startOrder(env, orders, "2")
		_, err = sagas.ListByName(env.Ctx, "ordr", "", 10)
		env.Equal(admin.UnknownSagaNameError{Name: "ordr", InUse: []string{"order"}}, err)
		env.ErrorIs(err, dblock.ErrNotFound)

		stuck, err := sagas.ListByName(env.Ctx, "order", saga.Stuck, 10)
		env.NoError(err)
		env.Empty(stuck)
		counts, err := sagas.Counts(env.Ctx)
		env.NoError(err)
		env.Len(counts, 1)
		env.Equal(2, counts[0].Count)
	})
}

func TestAStuckSagaIsFoundAndMended(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		orders, sagas := openOrders(env)
		startOrder(env, orders, "1")
		workUntilStanding := func(standing saga.Standing) admin.Timeline {
			workUntil(env, orders.Work, "the saga is "+string(standing), func() bool {
				found, err := sagas.List(env.Ctx, standing, 10)
				env.NoError(err)
				return len(found) == 1
			})
			timeline, err := sagas.Timeline(env.Ctx, "order", "1")
			env.NoError(err)
			return timeline
		}
		workUntilStanding(saga.Waiting)

		env.NoError(sagas.Abort(env.Ctx, "order", "1"))
		stuck := workUntilStanding(saga.Stuck)
		env.False(stuck.Saga.Ended())
		env.False(stuck.Saga.Claimed())

		env.NoError(sagas.Retry(env.Ctx, "order", "1"))
		env.NoError(sagas.MarkDone(env.Ctx, "order", "1", stuck.Saga.Step, "", stuck.Saga.Action))
		aborted := workUntilStanding(saga.Aborted)
		env.True(aborted.Saga.Ended())
		env.Greater(len(aborted.History), len(stuck.History))

		_, err := sagas.Timeline(env.Ctx, "order", "2")
		env.ErrorIs(err, dblock.ErrNotFound)
	})
}
