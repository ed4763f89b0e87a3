package saga_test

import (
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

// storedWorkflowSteps are those with which the sagas of the fixture saga2 were started.
func storedWorkflowSteps(script *bookingScript) []bookingStep {
	car := script.step("car")
	car.If = func(*booking) bool { return false }
	remind := script.step("remind")
	remind.NotBefore = func(*booking) time.Time { return time.Date(2100, time.January, 1, 0, 0, 0, 0, time.UTC) }
	return []bookingStep{script.group("stay", "rooms slow confirm", "hotel local"), car, script.step("seat optional slow"), remind}
}

func TestStoredWorkflowsOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "saga2"))
		inspector := inspectThrough(env, env.B)
		env.Equal(map[string]saga.StepStatus{
			"stay": saga.StepDone, "rooms": saga.StepDone, "rooms/0": saga.StepDone, "rooms/1": saga.StepDone, "hotel": saga.StepDone,
			"car": saga.StepSkipped, "seat": saga.StepUndoing, "remind": saga.StepSleeping,
		}, statuses(env, inspector, "sleeping"))

		script := newBookingScript()
		bookings := openBookings(env, env.A, storedWorkflowSteps(script))
		state, err := bookings.Wait(env.Ctx, "refused")
		env.ErrorContains(err, `step "rooms", item "1": no`)
		env.Contains(state.Stored, "undo rooms/0")

		env.NoError(bookings.Abort(env.Ctx, "sleeping"))
		env.Advance(time.Until(time.Date(2100, time.January, 2, 0, 0, 0, 0, time.UTC)))
		_, err = bookings.Run(env.Ctx, "sleeping", rooms(2))
		env.ErrorIs(err, saga.ErrAborted)
		_, err = bookings.Run(env.Ctx, "retrying", rooms(2))
		env.NoError(err)
		env.ElementsMatch([]string{
			"undo seat", "undo hotel", "undo rooms/0", "undo rooms/1",
			"do rooms/1", "do seat", "do remind", "confirm rooms/0", "confirm rooms/1",
		}, script.made())
	})
}
