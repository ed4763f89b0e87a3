package saga_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func TestAnOptionalStepThatFailsIsUndoneAloneAndNeverConfirmed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for i, test := range []struct {
			first, seat string
			errs        []error
			want        string
		}{
			{"a", "seat", []error{nil}, "do a, do seat, do b, confirm seat, confirm b"},
			{"a", "seat", []error{errRefused}, "do a, do seat, do b, confirm b"},
			{"a", "seat", []error{errBoom, errRefused}, "do a, do seat, do seat, undo seat, do b, confirm b"},
			{"a", "seat", []error{errBoom}, "do a, do seat, do seat, undo seat, do b, confirm b"},
			{"a", "seat local", []error{errBoom}, "do a, do seat, do seat, do b, confirm b"},
			{"a pivot", "seat", []error{errRefused}, "do a, do seat, do b, confirm b"},
			{"a pivot", "seat", []error{dblock.Permanent(errBoom)}, "do a, do seat, undo seat, do b, confirm b"},
		} {
			script := newBookingScript().fails("do seat", test.errs...)
			steps := []bookingStep{script.step(test.first), script.step(test.seat + " optional confirm"), script.step("b confirm")}
			_, err := openBookings(env, env.A, steps).Run(env.Ctx, fmt.Sprint(i), booking{})
			env.NoError(err)
			env.Equal(test.want, strings.Join(script.made(), ", "))
		}
		env.Logged("id=6")
		env.Equal(3, strings.Count(env.Log(), "going on without an optional step"), "each failure but a refusal is logged")
	})
}

func TestMustFinishSaysWhetherARefusalWouldBeRetried(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		for call, want := range map[string]bool{"do a": false, "do ship": false, "do seat": false, "do b": true, "confirm a": true} {
			script.on(call, func(_ context.Context, c *bookingCall) error {
				env.Assert().Equal(want, c.MustFinish, call)
				return nil
			})
		}
		steps := []bookingStep{script.step("a confirm"), script.step("ship pivot"), script.step("seat optional"), script.step("b")}
		state, err := openBookings(env, env.A, steps).Run(env.Ctx, "1", booking{})
		env.NoError(err)
		env.Len(state.Stored, 5)
	})
}

func TestAnOptionalStepThatGetsNoSignalIsLeftOut(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		bookings := openBookings(env, env.A, []bookingStep{script.step("upgrade optional await hour confirm"), script.step("pay await")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", booking{})
		inspector := inspect(env)
		awaitIdle(env, "1")
		env.Advance(2 * time.Hour)
		awaitStatus(env, inspector, "1", "upgrade", saga.StepGivenUp)

		for range 2 {
			err := bookings.Signal(env.Ctx, "1", "upgrade", nil)
			env.ErrorIs(err, saga.ErrSkipped)
			env.NotErrorIs(err, dblock.ErrConflict)
		}
		env.NoError(bookings.Signal(env.Ctx, "1", "pay", nil))
		_, err := bookings.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do pay"}, script.made())
		env.ErrorIs(bookings.Signal(env.Ctx, "1", "upgrade", nil), saga.ErrSkipped)
	})
}

func TestASagaGoesOnWhileAnOptionalUndoFailsButDoesNotEnd(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript().fails("do seat", dblock.Permanent(errBoom)).fails("undo seat", errBoom, errBoom, nil)
		bookings := openBookings(env, env.A, []bookingStep{script.step("seat optional slow"), script.step("pay confirm")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", booking{})
		inspector := inspect(env)
		awaitStatus(env, inspector, "1", "pay", saga.StepConfirmed)
		info := awaitTrip(env, inspector, "1", saga.Running, 1)
		env.Equal("undo seat", fmt.Sprint(info.Action, " ", info.Step))

		env.Advance(time.Hour)
		awaitTrip(env, inspector, "1", saga.Stuck, 2)
		env.Advance(time.Hour)
		state, err := bookings.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do pay", "confirm pay", "undo seat"}, state.Stored)
	})
}

func TestOptionalAppliesToEachItem(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript().fails("do rooms/0", errRefused).fails("do rooms/1", errBoom)
		state, err := openBookings(env, env.A, []bookingStep{script.step("rooms optional confirm")}).Run(env.Ctx, "1", rooms(3))
		env.NoError(err)
		env.ElementsMatch([]string{"undo rooms/1", "do rooms/2", "confirm rooms/2"}, state.Stored)
		env.Equal(map[string]saga.StepStatus{
			"rooms": saga.StepConfirmed, "rooms/0": saga.StepGivenUp, "rooms/1": saga.StepUndone, "rooms/2": saga.StepConfirmed,
		}, statuses(env, inspect(env), "1"))
	})
}

func TestAnOptionalGroupIsUndoneAsAWhole(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		began := script.hangs("do guide")
		script.on("do boat", func(context.Context, *bookingCall) error {
			<-began
			return errRefused
		})
		tour := script.group("tour", "bus confirm", "guide confirm", "boat confirm")
		tour.Optional = true
		tour.Width = 2

		state, err := openBookings(env, env.A, []bookingStep{script.step("ship pivot"), tour, script.step("pay")}).Run(env.Ctx, "1", booking{})
		env.NoError(err)
		env.ElementsMatch([]string{"do ship", "do bus", "undo bus", "undo guide", "do pay"}, state.Stored)
		env.Equal("do pay", state.Stored[4])
	})
}

func TestAnOptionalUndoThatHangsInARetryDoesNotHoldTheSagaUp(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		hanging := make(chan struct{})
		script := newBookingScript().fails("do seat", errBoom).on("undo seat", func(ctx context.Context, c *bookingCall) error {
			switch c.Attempt {
			case 1:
				return errBoom
			case 2:
				close(hanging)
				<-ctx.Done()
			}
			return ctx.Err()
		})
		bookings := openBookings(env, env.A, []bookingStep{script.step("seat optional"), script.step("pay await")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", booking{})

		harness.Await(env, hanging)
		env.NoError(bookings.Signal(env.Ctx, "1", "pay", nil))
		state, err := bookings.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do pay", "undo seat"}, state.Stored)
	})
}
