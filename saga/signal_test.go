package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func signalInTx(env *harness.Env, bookings *saga.Saga[booking], id, step, payload string) error {
	return env.Transact(func(tx *sql.Tx) error { return bookings.SignalTx(env.Ctx, tx, id, step, []byte(payload)) })
}

func TestASignalInATransactionCountsOnlyIfThatCommits(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		const step = `p"a<y\`
		payloads := make(chan string, 1)
		script := newBookingScript().on("do "+step, func(_ context.Context, c *bookingCall) error {
			payloads <- string(c.Signal)
			return nil
		})
		bookings := openBookings(env, env.A, []bookingStep{script.step("cause"), script.step(step + " await pivot local")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", booking{})
		awaitParked(env, 1)

		tx := env.Begin()
		env.NoError(bookings.SignalTx(env.Ctx, tx, "1", step, []byte("rolled back")))
		env.NoError(tx.Rollback())
		env.NoError(signalInTx(env, bookings, "1", step, "committed"))
		env.Equal("committed", harness.Await(env, payloads))

		env.NoError(signalInTx(env, bookings, "1", step, "committed"))
		env.ErrorIs(signalInTx(env, bookings, "1", step, "other"), saga.ErrSignalDiffers)
		env.ErrorIs(signalInTx(env, bookings, "1", "cause", ""), dblock.ErrInvalid)
		env.ErrorIs(signalInTx(env, bookings, "1", "p", ""), dblock.ErrInvalid)
		startBooking(env, bookings, "aborted", booking{})
		env.NoError(bookings.Abort(env.Ctx, "aborted"))
		env.ErrorIs(signalInTx(env, bookings, "aborted", step, ""), dblock.ErrConflict)

		tx = env.Begin()
		env.ErrorIs(bookings.SignalTx(env.Ctx, tx, "none", step, nil), dblock.ErrNotFound)
		env.ErrorIs(tx.Commit(), sql.ErrTxDone)
		env.Equal(2, env.CountRows("dblock_sagas"))
	})
}

func TestOneTransactionCanStartAndSignalASaga(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript().on("do child", func(_ context.Context, c *bookingCall) error {
			env.Assert().Equal("go", string(c.Signal))
			return nil
		})
		group := script.group("group", "child")
		group.Await = true
		bookings := openBookings(env, env.A, []bookingStep{group})
		env.NoError(env.Transact(func(tx *sql.Tx) error {
			return errors.Join(bookings.Start(env.Ctx, tx, "1", booking{}), bookings.SignalTx(env.Ctx, tx, "1", "group", []byte("go")))
		}))
		state, err := bookings.Run(env.Ctx, "1", booking{})
		env.NoError(err)
		env.Equal([]string{"do child"}, state.Stored)
	})
}

func TestASignalWaitsForAStartThatHasYetToCommit(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bookings := openBookings(env, env.A, []bookingStep{newBookingScript().step("pay await")})
		for name, signal := range map[string]func(id string) error{
			"alone": func(id string) error { return bookings.Signal(env.Ctx, id, "pay", nil) },
			"in tx": func(id string) error { return signalInTx(env, bookings, id, "pay", "") },
		} {
			for _, commits := range []bool{true, false} {
				id := name + map[bool]string{true: " committed", false: " rolled back"}[commits]
				tx := env.Begin()
				env.NoError(bookings.Start(env.Ctx, tx, id, booking{}))
				signalled := env.Go(func() error { return signal(id) })
				select {
				case err := <-signalled:
					env.FailNow("the signal has not waited", "%s: %v", id, err)
				case <-time.After(200 * time.Millisecond):
				}

				if !commits {
					env.NoError(tx.Rollback())
					env.ErrorIs(harness.Await(env, signalled), dblock.ErrNotFound)
					continue
				}
				env.NoError(tx.Commit())
				env.NoError(harness.Await(env, signalled))
				_, err := bookings.Run(env.Ctx, id, booking{})
				env.NoError(err)
			}
		}
		env.Equal(2, env.CountRows("dblock_sagas"))
	})
}

func TestALocalStepMaySignalAnySagaButItsOwn(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		bookings := openBookings(env, env.A, []bookingStep{script.step("tell local"), script.step("pay await")})
		for id, signal := range map[string]bookingFunc{
			"Signal":   func(ctx context.Context, c *bookingCall) error { return bookings.Signal(ctx, c.ID, "pay", nil) },
			"SignalTx": func(ctx context.Context, c *bookingCall) error { return bookings.SignalTx(ctx, c.Tx, c.ID, "pay", nil) },
			"SignalTx with another context": func(_ context.Context, c *bookingCall) error {
				return bookings.SignalTx(env.Ctx, c.Tx, c.ID, "pay", nil)
			},
		} {
			script.on("do tell", func(ctx context.Context, c *bookingCall) error {
				err := signal(ctx, c)
				env.Assert().ErrorIs(err, dblock.ErrInvalid)
				return saga.Refuse(err)
			})
			_, err := bookings.Run(env.Ctx, id, booking{})
			env.ErrorContains(err, "cannot signal its own saga")
		}

		script.on("do tell", func(ctx context.Context, c *bookingCall) error {
			if c.ID == "listener" {
				return nil
			}
			return bookings.SignalTx(ctx, c.Tx, "listener", "pay", nil)
		})
		startBooking(env, bookings, "listener", booking{})
		startBooking(env, bookings, "teller", booking{})
		env.Start(bookings.Work)
		_, err := bookings.Wait(env.Ctx, "listener")
		env.NoError(err)
	})
}
