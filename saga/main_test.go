package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func TestMain(m *testing.M) { harness.Main(m) }

type (
	call = saga.Call[int]
	step = saga.Step[int]
)

var errBoom = errors.New("boom")

func succeed[S any](context.Context, *saga.Call[S]) error { return nil }

// open defines the saga "order".
func open[S any](env *harness.Env, store *dblock.Store, steps []saga.Step[S], opts ...saga.Option) *saga.Saga[S] {
	env.T.Helper()
	orders, err := saga.Open(env.Ctx, store, "order", steps, opts...)
	env.NoError(err)
	return orders
}

func inspect(env *harness.Env) *saga.Inspector {
	env.T.Helper()
	inspector, err := saga.Inspect(env.Ctx, env.Store())
	env.NoError(err)
	return inspector
}

func start[S any](env *harness.Env, orders *saga.Saga[S], id string, state S) error {
	return env.Transact(func(tx *sql.Tx) error { return orders.Start(env.Ctx, tx, id, state) })
}

// run calls Run on another goroutine.
func run(ctx context.Context, env *harness.Env, orders *saga.Saga[int], id string) <-chan error {
	return env.Go(func() error {
		_, err := orders.Run(ctx, id, 0)
		return err
	})
}

// work calls Work until stop is called, or the test ends.
func work[S any](env *harness.Env, orders *saga.Saga[S]) (stop func()) {
	ctx, cancel := context.WithCancel(env.Ctx)
	ended := env.Go(func() error { return orders.Work(ctx) })
	return func() {
		cancel()
		env.ErrorIs(harness.Await(env, ended), context.Canceled)
	}
}

// awaitOrder waits until a saga has a standing.
func awaitOrder(env *harness.Env, inspector *saga.Inspector, id string, standing saga.Standing) (info saga.Info) {
	env.T.Helper()
	env.Until(fmt.Sprint("the saga ", id, " is ", standing), func() bool {
		var err error
		info, _, err = inspector.History(env.Ctx, "order", id)
		return err == nil && info.Standing == standing
	})
	return info
}

// awaitIdle waits until a process has driven a saga, and has released it with nothing due.
func awaitIdle(env *harness.Env, id string) {
	env.T.Helper()
	env.Until("the saga "+id+" rests", func() bool {
		return env.Number(`SELECT COUNT(*) FROM dblock_sagas
			WHERE id = ? AND version > 0 AND holder = 0 AND (state <> 0 OR due > created + 30000000)`,
			[]byte(id)) == 1
	})
}

// rewriteProgress edits a saga's stored progress, to make it what an earlier release would have left.
func rewriteProgress(env *harness.Env, id string, edit func(string) string) {
	env.T.Helper()
	var progress string
	env.NoError(env.DB.QueryRowContext(env.Ctx, env.Engine.Rebind(`SELECT progress FROM dblock_sagas WHERE id = ?`), []byte(id)).Scan(&progress))
	env.Exec(`UPDATE dblock_sagas SET progress = ? WHERE id = ?`, []byte(edit(progress)), []byte(id))
}
