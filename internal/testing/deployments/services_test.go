package deployments

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/contrib/dblockpgx"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/xa"
)

// A pipeline takes each message through a barrier into a saga, which adds two to a number from the message.
type pipeline struct {
	box      *outbox.Box
	inbox    *barrier.Barrier
	addTwo   *saga.Saga[int]
	transact transactFunc
	// wasFirst gets what the barrier has said of each delivery that was committed.
	wasFirst chan bool
}

func openPipeline(t *testing.T, store *dblock.Store, transact transactFunc) *pipeline {
	box, err := outbox.Open(t.Context(), store)
	require.NoError(t, err)
	inbox, err := barrier.Open(t.Context(), store)
	require.NoError(t, err)

	addOne := func(_ context.Context, call *saga.Call[int]) error {
		*call.State++
		return nil
	}
	steps := []saga.Step[int]{{Name: "a", Do: addOne, Local: true}, {Name: "b", Do: addOne}}
	addTwo, err := saga.Open(t.Context(), store, "count", steps)
	require.NoError(t, err)

	return &pipeline{
		box:      box,
		inbox:    inbox,
		addTwo:   addTwo,
		transact: transact,
		wasFirst: make(chan bool, 2),
	}
}

// handle makes one call to each package, all in one transaction.
func (p *pipeline) handle(ctx context.Context, delivery *outbox.Delivery) error {
	var first bool
	err := p.transact(ctx, func(tx dblock.Tx) error {
		var barrierErr error
		first, barrierErr = p.inbox.First(ctx, tx, "g", delivery.ID)
		startErr := p.addTwo.Start(ctx, tx, delivery.ID, int(delivery.Payload[2]))
		completeErr := delivery.Complete(ctx, tx)
		return errors.Join(barrierErr, startErr, completeErr)
	})
	if err == nil {
		p.wasFirst <- first
	}
	return err
}

// exerciseServices uses the opt-in packages on a pool, with the application's transactions made by transact.
func exerciseServices(t *testing.T, db *sql.DB, transact transactFunc) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	store, err := dblock.New(ctx, db, dblock.WithTablePrefix("services_"), dblock.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer store.Close()

	p := openPipeline(t, store, transact)
	exerciseXA(t, store, db)

	// The message is published twice. Its payload is not valid text, and ends with the saga's input.
	message := outbox.Message{Topic: "t", Key: "k", ID: "1", Payload: []byte{0, 0xff, 40}}
	require.NoError(t, transact(ctx, func(tx dblock.Tx) error { return p.box.Publish(ctx, tx, message, message) }))

	workers, ctx := errgroup.WithContext(ctx)
	workers.Go(func() error { return p.addTwo.Work(ctx) })
	workers.Go(func() error { return p.box.Consume(ctx, "t", "g", p.handle) })
	for _, want := range []bool{true, false} {
		select {
		case first := <-p.wasFirst:
			require.Equal(t, want, first)
		case <-ctx.Done():
			t.Fatal(context.Cause(ctx))
		}
	}

	sum, err := p.addTwo.Wait(ctx, message.ID)
	require.NoError(t, errors.Join(err, context.Cause(ctx)))
	require.Equal(t, 42, sum)

	stop()
	require.ErrorIs(t, workers.Wait(), context.Canceled)
}

// exerciseXA commits a transaction whose only branch is on the store's own pool.
func exerciseXA(t *testing.T, store *dblock.Store, db *sql.DB) {
	coordinator, err := xa.Open(t.Context(), store, map[string]*sql.DB{"own": db})
	require.NoError(t, err)
	require.NoError(t, coordinator.Do(t.Context(), func(ctx context.Context, tx *xa.Tx) error {
		_, err := tx.On(ctx, "own")
		return err
	}))
}

func TestServicesInAPgxTransaction(t *testing.T) {
	pool, err := pgxpool.New(t.Context(), testdb.Postgres.New(t).URL)
	require.NoError(t, err)
	defer pool.Close()

	inPgxTx := func(ctx context.Context, fn func(dblock.Tx) error) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return fn(dblockpgx.Tx(tx)) })
	}
	exerciseServices(t, stdlib.OpenDBFromPool(pool), inPgxTx)
}
