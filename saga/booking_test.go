package saga_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

// A booking is the state of the workflows in these tests. Stored has each call whose success has been stored.
type booking struct {
	Rooms  []string
	Stored []string
}

type (
	bookingCall = saga.Call[booking]
	bookingStep = saga.Step[booking]
	bookingFunc = func(context.Context, *bookingCall) error
)

// A bookingScript is a callScript for steps that may be branches. It names a call as "do car", or with its item as "do rooms/12".
type bookingScript struct {
	mu         sync.Mutex
	calls      []string
	behaviours map[string]bookingFunc
}

func newBookingScript() *bookingScript { return &bookingScript{behaviours: map[string]bookingFunc{}} }

// on sets what a call does. Without an item, the name stands for all of a step's items.
func (sc *bookingScript) on(call string, behave bookingFunc) *bookingScript {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	sc.behaviours[call] = behave
	return sc
}

// fails has a call's attempts return these errors in turn, and the last for ever.
func (sc *bookingScript) fails(call string, errs ...error) *bookingScript {
	return sc.on(call, func(_ context.Context, c *bookingCall) error { return errs[min(c.Attempt, len(errs))-1] })
}

// hangs has a call last until its context ends. The channel gets a value as each attempt begins.
func (sc *bookingScript) hangs(call string) <-chan struct{} {
	began := make(chan struct{}, 100)
	sc.on(call, func(ctx context.Context, _ *bookingCall) error {
		began <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	})
	return began
}

func (sc *bookingScript) made() []string {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	return slices.Clone(sc.calls)
}

func (sc *bookingScript) count(call string) int {
	return len(slices.DeleteFunc(sc.made(), func(made string) bool { return made != call }))
}

func (sc *bookingScript) function(action, step string) bookingFunc {
	return func(ctx context.Context, c *bookingCall) error {
		call := strings.TrimSuffix(action+" "+step+"/"+c.Item, "/")
		sc.mu.Lock()
		sc.calls = append(sc.calls, call)
		behave, ok := sc.behaviours[call]
		if !ok {
			behave = sc.behaviours[action+" "+step]
		}
		sc.mu.Unlock()

		c.Update(func(b *booking) { b.Stored = append(b.Stored, call) })
		if behave == nil {
			return nil
		}
		return behave(ctx, c)
	}
}

// step makes a step of a spec, as callScript.steps does. It also knows these flags:
//
//	optional  sets the field of that name
//	rooms     has a branch for each of the state's rooms
func (sc *bookingScript) step(spec string) bookingStep {
	words := strings.Fields(spec)
	name := words[0]
	has := func(flag string) bool { return slices.Contains(words, flag) }
	step := bookingStep{
		Name:     name,
		Do:       sc.function("do", name),
		Backoff:  []time.Duration{time.Millisecond},
		Local:    has("local"),
		Pivot:    has("pivot"),
		Await:    has("await"),
		Optional: has("optional"),
	}
	if !step.Pivot {
		step.Undo = sc.function("undo", name)
	}
	if has("confirm") {
		step.Confirm = sc.function("confirm", name)
	}
	if has("rooms") {
		step.ForEach = func(b *booking) []string { return b.Rooms }
	}
	if has("slow") {
		step.Backoff = []time.Duration{time.Hour}
	}
	if has("hour") {
		step.AwaitTimeout = time.Hour
	}
	return step
}

func (sc *bookingScript) group(name string, specs ...string) bookingStep {
	group := bookingStep{Name: name}
	for _, spec := range specs {
		group.Parallel = append(group.Parallel, sc.step(spec))
	}
	return group
}

func rooms(count int) booking {
	var state booking
	for room := range count {
		state.Rooms = append(state.Rooms, fmt.Sprint(room))
	}
	return state
}

// The workflows have the name "trip", so that awaitTrip serves them too.
func openBookings(env *harness.Env, store *dblock.Store, steps []bookingStep, opts ...saga.Option) *saga.Saga[booking] {
	env.T.Helper()
	bookings, err := saga.Open(env.Ctx, store, "trip", steps, opts...)
	env.NoError(err)
	return bookings
}

func startBooking(env *harness.Env, bookings *saga.Saga[booking], id string, state booking) {
	env.T.Helper()
	env.NoError(env.Transact(func(tx *sql.Tx) error { return bookings.Start(env.Ctx, tx, id, state) }))
}

// statuses returns the status of each step and branch, by a name such as "rooms/12".
func statuses(env *harness.Env, inspector *saga.Inspector, id string) map[string]saga.StepStatus {
	env.T.Helper()
	steps, err := inspector.Steps(env.Ctx, "trip", id)
	env.NoError(err)
	found := map[string]saga.StepStatus{}
	for len(steps) > 0 {
		step := steps[0]
		found[strings.TrimSuffix(step.Step+"/"+step.Item, "/")] = step.Status
		steps = append(steps[1:], step.Branches...)
	}
	return found
}

// awaitStatus waits until a step or a branch has a status.
func awaitStatus(env *harness.Env, inspector *saga.Inspector, id, branch string, status saga.StepStatus) {
	env.T.Helper()
	env.Until(fmt.Sprint(branch, " is ", status), func() bool { return statuses(env, inspector, id)[branch] == status })
}

// awaitReleased waits until no process has a saga.
func awaitReleased(env *harness.Env, id string) {
	env.T.Helper()
	env.Until("the saga is released", func() bool {
		return env.Number(`SELECT COUNT(*) FROM dblock_sagas WHERE id = ? AND holder = 0`, []byte(id)) == 1
	})
}
