package dblocktest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dblocktest"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
)

func TestLosingTheLock(t *testing.T) {
	store := dblocktest.New(t)
	other := dblocktest.Peer(t, store) // plays another process

	err := store.Do(t.Context(), "import", func(ctx context.Context, lock *dblock.Lock) error {
		_, err := other.TryAcquire(ctx, "import")
		require.ErrorIs(t, err, dblock.ErrHeld)

		dblocktest.Lose(t, store, lock)
		require.ErrorIs(t, context.Cause(ctx), dblock.ErrLost)
		return nil
	})
	require.ErrorIs(t, err, dblock.ErrLost)
}

func TestParallelTestsShareNothing(t *testing.T) {
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			store := dblocktest.New(t, dblock.WithOwner("me"))
			lock, err := store.TryAcquire(t.Context(), "same")
			require.NoError(t, err)
			tx, err := dblocktest.DB(t, store).BeginTx(t.Context(), nil)
			require.NoError(t, err)
			require.NoError(t, lock.Guard(t.Context(), tx))
			require.NoError(t, tx.Commit())
		})
	}
}

func TestTheStoreIsClosedWithItsTest(t *testing.T) {
	var store *dblock.Store
	t.Run("inner", func(t *testing.T) { store = dblocktest.New(t) })
	_, err := store.List(t.Context(), "")
	require.ErrorIs(t, err, dblock.ErrClosed)
}

func TestLosingTheLockInATransaction(t *testing.T) {
	store := dblocktest.New(t)
	lock, err := store.Acquire(t.Context(), "x")
	require.NoError(t, err)
	tx, err := dblocktest.DB(t, store).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, lock.Guard(t.Context(), tx))

	dblocktest.Lose(t, store, lock)
	require.ErrorIs(t, lock.Guard(t.Context(), tx), dblock.ErrLost)
	_, err = dblocktest.Peer(t, store).Acquire(t.Context(), "x", dblock.MaxWait(20*time.Second))
	require.NoError(t, err)
}

func TestTheNightlyReport(t *testing.T) {
	store := dblocktest.New(t)
	ticks := make(chan time.Time)
	go store.Schedule(t.Context(), "report", "30 2 * * *", func(_ context.Context, attempt *dblock.Attempt) error {
		ticks <- attempt.Scheduled
		return nil
	})
	for range 3 {
		dblocktest.Advance(t, store, 24*time.Hour)
		require.Equal(t, "02:30", (<-ticks).Format("15:04"))
	}
}

func TestAdvanceEndsOnlyWhatIsNotRenewed(t *testing.T) {
	ctx, store := t.Context(), dblocktest.New(t)
	_, err := store.CompareAndSwap(ctx, "record", 0, nil, dblock.KeepFor(time.Hour))
	require.NoError(t, err)
	renewed, err := store.Acquire(ctx, "renewed")
	require.NoError(t, err)
	manual, err := store.Acquire(ctx, "manual", dblock.NoRenew(), dblock.TTL(time.Hour))
	require.NoError(t, err)
	require.NoError(t, store.Do(ctx, "lingering", func(context.Context, *dblock.Lock) error { return nil }, dblock.HoldAtLeast(time.Hour)))
	held := func() (names []string) {
		claims, err := store.List(ctx, "")
		require.NoError(t, err)
		for _, c := range claims {
			names = append(names, c.Name)
		}
		return names
	}

	dblocktest.Advance(t, store, 40*time.Minute)
	peer := dblocktest.Peer(t, store)
	_, err = peer.Get(ctx, "record")
	require.NoError(t, err)
	require.Equal(t, []string{"lingering", "manual", "renewed"}, held())
	require.NoError(t, manual.Context().Err())

	dblocktest.Advance(t, store, 40*time.Minute)
	_, err = peer.Get(ctx, "record")
	require.ErrorIs(t, err, dblock.ErrNotFound)
	require.Equal(t, []string{"renewed"}, held())
	require.ErrorIs(t, context.Cause(manual.Context()), dblock.ErrLost)
	require.NoError(t, renewed.Renew(ctx))
}

// In real time the pauses would add up to more than twenty minutes.
func TestAdvanceSitsOutRetries(t *testing.T) {
	const retries = 100
	store, attempts, done := dblocktest.New(t), make(chan int), make(chan error)
	go func() {
		_, err := store.Once(t.Context(), "job", "1", func(_ context.Context, attempt *dblock.Attempt) error {
			attempts <- attempt.Number
			return io.EOF
		}, dblock.Retries(retries))
		done <- err
	}()
	for n := range retries + 1 {
		require.Equal(t, n+1, <-attempts)
		dblocktest.Advance(t, store, 30*time.Second)
	}
	require.ErrorIs(t, <-done, dblock.ErrRunFailed)
}

func TestALadderOfRetries(t *testing.T) {
	store := dblocktest.New(t)
	attempts := make(chan int)
	box, err := outbox.Open(t.Context(), store)
	require.NoError(t, err)
	delays := []time.Duration{10 * time.Minute, 50 * time.Minute, time.Hour}
	go box.Consume(t.Context(), "orders", "mailer", func(_ context.Context, d *outbox.Delivery) error {
		attempts <- d.Attempt
		return errors.New("the mail server is down")
	}, outbox.Backoff(delays...))

	require.NoError(t, box.PublishNow(t.Context(), outbox.Message{Topic: "orders"}))
	for i, delay := range append(delays, 0) {
		require.Equal(t, i+1, <-attempts)
		dblocktest.Advance(t, store, delay)
	}
	dead, err := box.Dead(t.Context(), "orders", "mailer", 10)
	require.NoError(t, err)
	require.Len(t, dead, 1)
}

func TestASagasDeadline(t *testing.T) {
	store := dblocktest.New(t)
	order, err := saga.Open(t.Context(), store, "order", []saga.Step[int]{
		{Name: "paid", Await: true, Do: func(context.Context, *saga.Call[int]) error { return nil }},
	}, saga.Deadline(time.Hour))
	require.NoError(t, err)
	ended := make(chan error)
	go func() {
		_, err := order.Run(t.Context(), "1042", 0)
		ended <- err
	}()
	dblocktest.Advance(t, store, time.Hour)
	require.ErrorIs(t, <-ended, saga.ErrAborted)
}
