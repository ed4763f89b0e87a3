package saga_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

const tenDays = 240 * time.Hour

func inTenDays(*booking) time.Time { return time.Now().Add(tenDays) }

func TestASkippedStepIsNeverUndoneOrConfirmed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		car := script.step("car confirm")
		car.If = func(*booking) bool { return false }
		car.NotBefore = func(*booking) time.Time { panic("a skipped step is asked nothing more") }
		extras := script.group("extras", "tour confirm")
		extras.If = car.If
		bookings := openBookings(env, env.A, []bookingStep{car, extras, script.step("rooms confirm"), script.step("pay confirm")})

		_, err := bookings.Run(env.Ctx, "done", booking{})
		env.NoError(err)
		script.fails("do pay", errRefused)
		_, err = bookings.Run(env.Ctx, "refused", booking{})
		env.ErrorIs(err, saga.ErrAborted)

		env.Equal([]string{"do pay", "confirm pay", "do pay"}, script.made())
		want := map[string]saga.StepStatus{
			"car": saga.StepSkipped, "extras": saga.StepSkipped, "tour": saga.StepSkipped, "rooms": saga.StepSkipped, "pay": saga.StepConfirmed,
		}
		env.Equal(want, statuses(env, inspect(env), "done"))
	})
}

// A second process, whose code would decide everything otherwise, takes the saga over while it sleeps.
func TestDecisionsAreMadeInOrderAndAreFinal(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		asked := make(chan string, 10)
		step := script.step("rooms")
		step.If = func(*booking) bool {
			asked <- "If"
			return true
		}
		step.NotBefore = func(b *booking) time.Time {
			asked <- "NotBefore"
			return inTenDays(b)
		}
		step.ForEach = func(b *booking) []string {
			asked <- "ForEach after " + strings.Join(b.Stored, ", ")
			return []string{"a", "\x00\xff", ""}
		}
		before := openBookings(env, env.A, []bookingStep{script.step("first"), step})
		startBooking(env, before, "1", booking{})
		stop := work(env, before)
		awaitTrip(env, inspect(env), "1", saga.Waiting, 0)
		stop()
		env.Equal([]string{"If", "NotBefore", "ForEach after do first"}, harness.AwaitN(env, asked, 3))

		step.If = func(*booking) bool { return false }
		step.NotBefore = nil
		step.ForEach = func(*booking) []string { return []string{"other"} }
		after := openBookings(env, env.B, []bookingStep{script.step("first"), step})
		env.Start(after.Work)
		env.Advance(tenDays)
		_, err := after.Wait(env.Ctx, "1")
		env.NoError(err)
		env.ElementsMatch([]string{"do first", "do rooms/a", "do rooms/\x00\xff", "do rooms"}, script.made())
		env.Empty(asked)
	})
}

func TestAProcessThatLacksAnUndecidedIfLeavesTheSagaToOthers(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		car := script.step("car")
		car.If = func(*booking) bool { return false }
		newer := openBookings(env, env.A, []bookingStep{car})
		startBooking(env, newer, "1", booking{})

		stop := work(env, openBookings(env, env.B, []bookingStep{script.step("car")}))
		env.Contains(awaitTrip(env, inspect(env), "1", saga.Stuck, 0).Error, `the If or the NotBefore of the step "car"`)
		stop()
		_, err := newer.Run(env.Ctx, "1", booking{})
		env.NoError(err)
		env.Empty(script.made())
	})
}

func TestAPanicInADecisionFailsOnlyItsSaga(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for field, spoil := range map[string]func(*bookingStep){
			"If": func(s *bookingStep) { s.If = func(b *booking) bool { return b.Rooms[0] != "" } },
			"NotBefore": func(s *bookingStep) {
				s.NotBefore = func(b *booking) time.Time { return time.Unix(int64(len(b.Rooms[0])), 0) }
			},
			"ForEach": func(s *bookingStep) { s.ForEach = func(b *booking) []string { return b.Rooms[:1] } },
		} {
			script := newBookingScript()
			second := script.step("second")
			spoil(&second)
			bookings := openBookings(env, env.A, []bookingStep{script.step("first"), second})
			stop := work(env, bookings)
			startBooking(env, bookings, "bad "+field, booking{})
			startBooking(env, bookings, "good "+field, rooms(1))

			state, err := bookings.Wait(env.Ctx, "bad "+field)
			env.ErrorIs(err, saga.ErrAborted)
			env.ErrorContains(err, `step "second": the step panicked`)
			env.Equal([]string{"do first", "undo first"}, state.Stored)
			_, err = bookings.Wait(env.Ctx, "good "+field)
			env.NoError(err)
			stop()
		}
	})
}

func TestADecisionThatFailsAfterAPivotIsStuckUntilItIsMarkedDone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		broken := script.step("broken slow")
		broken.ForEach = func(*booking) []string { return []string{"twice", "twice"} }
		bookings := openBookings(env, env.A, []bookingStep{script.step("ship pivot"), broken, script.step("last")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", booking{})

		inspector := inspect(env)
		env.Contains(awaitTrip(env, inspector, "1", saga.Stuck, 1).Error, `the item "twice" twice`)
		env.NoError(inspector.Retry(env.Ctx, "trip", "1"))
		awaitTrip(env, inspector, "1", saga.Stuck, 2)
		env.NoError(inspector.MarkDone(env.Ctx, "trip", "1", "broken", saga.Do))
		_, err := bookings.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do ship", "do last"}, script.made())
	})
}

func TestABadListFailsItsStepBeforeAnyCallAndIsNotStored(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		bookings := openBookings(env, env.A, []bookingStep{script.step("rooms slow")})
		for cause, state := range map[string]booking{
			"1001 items: the most is 1000": rooms(1001),
			"513 bytes: the most is 512":   {Rooms: []string{"a", strings.Repeat("x", 513)}},
			`the item "a" twice`:           {Rooms: []string{"a", "b", "a"}},
		} {
			_, err := bookings.Run(env.Ctx, cause, state)
			env.ErrorIs(err, saga.ErrAborted)
			env.ErrorContains(err, cause)
		}
		env.Empty(script.made())
		env.Zero(env.CountRows("dblock_saga_items"))
	})
}

func TestASleepingSagaWaitsUntilItsTimeAndThenForItsSignal(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		wake := time.Now().Add(tenDays).Truncate(time.Second).UTC()
		remind := script.step("remind await hour")
		remind.NotBefore = func(*booking) time.Time { return wake }
		bookings := openBookings(env, env.A, []bookingStep{script.step("book"), remind})
		env.Start(bookings.Work)
		inspector := inspect(env)
		for _, id := range []string{"early", "late"} {
			startBooking(env, bookings, id, booking{})
			awaitTrip(env, inspector, id, saga.Waiting, 0)
		}

		state, info, err := bookings.Get(env.Ctx, "early")
		env.NoError(err)
		env.Equal([]string{"do book"}, state.Stored)
		want := saga.Info{
			Name: "trip", ID: "early", Standing: saga.Waiting, Step: "remind", Action: saga.Sleep, Started: info.Started, Next: wake, Wakes: wake,
		}
		env.Equal(want, info)

		// Neither a signal nor an operator's retry ends the sleep.
		env.NoError(bookings.Signal(env.Ctx, "early", "remind", nil))
		env.NoError(inspector.Retry(env.Ctx, "trip", "early"))
		env.Advance(tenDays - time.Minute)
		env.Until("it sleeps again", func() bool {
			_, info, err = bookings.Get(env.Ctx, "early")
			return err == nil && info == want
		})
		env.Zero(script.count("do remind"))

		env.Advance(2 * time.Minute)
		_, err = bookings.Wait(env.Ctx, "early")
		env.NoError(err)
		awaitStatus(env, inspector, "late", "remind", saga.StepAwaiting)
		env.Advance(2 * time.Hour)
		_, err = bookings.Wait(env.Ctx, "late")
		env.ErrorContains(err, "no signal came in 1h")

		_, _, err = bookings.Get(env.Ctx, "none")
		env.ErrorIs(err, dblock.ErrNotFound)
	})
}

func TestAbortAndTheDeadlineDoNotWaitForASleep(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		remind := script.step("remind")
		remind.NotBefore = func(*booking) time.Time { return time.Unix(1<<60, 0) }
		bookings := openBookings(env, env.A, []bookingStep{script.step("book"), remind}, saga.Deadline(time.Hour))
		env.Start(bookings.Work)
		inspector := inspect(env)
		for _, id := range []string{"aborted", "late"} {
			startBooking(env, bookings, id, booking{})
			awaitTrip(env, inspector, id, saga.Waiting, 0)
		}

		env.NoError(bookings.Abort(env.Ctx, "aborted"))
		_, err := bookings.Wait(env.Ctx, "aborted")
		env.ErrorContains(err, "it was aborted")
		env.Advance(time.Hour)
		state, err := bookings.Wait(env.Ctx, "late")
		env.ErrorContains(err, "deadline")
		env.Equal([]string{"do book", "undo book"}, state.Stored)
	})
}

func TestLoadSleepingSagasUseNoGoroutineAndNoConnection(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		const sleepers = 500
		pool := env.Pool(4)
		var asleep atomic.Int64
		remind := newBookingScript().step("remind")
		remind.NotBefore = func(b *booking) time.Time {
			asleep.Add(1)
			return inTenDays(b)
		}
		bookings := openBookings(env, env.StoreOn(pool), []bookingStep{remind})
		stop := work(env, bookings)
		for id := range sleepers {
			startBooking(env, bookings, fmt.Sprint(id), booking{})
		}
		env.Until("all sleep", func() bool {
			return env.Number(`SELECT COUNT(*) FROM dblock_sagas WHERE standing = 2 AND holder = 0`) == sleepers
		})
		env.EqualValues(sleepers, asleep.Load())
		env.Less(runtime.NumGoroutine(), sleepers/2)

		stop()
		env.Until("no connection is in use", func() bool { return pool.Stats().InUse == 0 })
	})
}

func TestBadWorkflowsAreRefusedByStepAndField(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		groupWith := func(spoil func(*bookingStep)) bookingStep {
			group := script.group("bad", "child")
			spoil(&group)
			return group
		}
		stepWith := func(spoil func(*bookingStep)) bookingStep {
			step := script.step("bad")
			spoil(&step)
			return step
		}
		const ofChild = ` (the child "child" of step 2, "bad"`
		const ofStep = ` (step 2, "bad"`

		for want, bad := range map[string]bookingStep{
			"cannot have Parallel" + ofChild:  groupWith(func(g *bookingStep) { g.Parallel[0] = script.group("child", "x") }),
			"cannot be a Pivot" + ofChild:     script.group("bad", "child pivot"),
			"has that Name" + ofChild:         script.group("bad", "child", "child"),
			"it has no Do" + ofChild:          groupWith(func(g *bookingStep) { g.Parallel[0].Do = nil }),
			`has that Name (the child "good"`: script.group("bad", "good"),

			"Pivot cannot be Optional" + ofStep:         script.step("bad pivot optional"),
			"Pivot cannot have ForEach" + ofStep:        script.step("bad pivot rooms"),
			"Pivot cannot have Parallel" + ofStep:       groupWith(func(g *bookingStep) { g.Pivot = true }),
			"ForEach cannot have Await" + ofStep:        script.step("bad rooms await"),
			"Parallel has no children" + ofStep:         groupWith(func(g *bookingStep) { g.Parallel = []bookingStep{} }),
			"Parallel has no Do, Undo or Confirm":       groupWith(func(g *bookingStep) { g.Undo = succeed }),
			"Parallel cannot be Local":                  groupWith(func(g *bookingStep) { g.Local = true }),
			"Parallel cannot have ForEach":              groupWith(func(g *bookingStep) { g.ForEach = script.step("rooms").ForEach }),
			"Width is -1":                               groupWith(func(g *bookingStep) { g.Width = -1 }),
			"Width, but no ForEach or Parallel":         stepWith(func(s *bookingStep) { s.Width = 2 }),
			"has 102 steps: it must have from 1 to 100": groupWith(func(g *bookingStep) { g.Parallel = make([]bookingStep, 100) }),
		} {
			_, err := saga.Open(env.Ctx, env.A, "trip", []bookingStep{script.step("good"), bad})
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, want)
		}

		_, err := saga.Open(env.Ctx, env.A, "trip", []bookingStep{{Name: "built", Err: context.Canceled}})
		env.ErrorIs(err, context.Canceled)
		env.ErrorContains(err, `"built"`)
	})
}

func TestAPivotThatIsMarkedDoneWhileItsIfFailsCannotBeRolledBack(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript().fails("do mail", errRefused, nil)
		ship := script.step("ship pivot slow confirm")
		ship.If = func(*booking) bool { panic("ouch") }
		bookings := openBookings(env, env.A, []bookingStep{script.step("charge"), ship, script.step("mail")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", booking{})

		inspector := inspect(env)
		awaitTrip(env, inspector, "1", saga.Running, 1)
		env.NoError(inspector.MarkDone(env.Ctx, "trip", "1", "ship", saga.Do))
		state, err := bookings.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do charge", "do mail", "confirm ship"}, state.Stored)
	})
}
