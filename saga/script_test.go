package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

// A trip is a saga's state: the calls that have succeeded.
type trip struct{ Calls []string }

type sagaCall = saga.Call[trip]

// A callScript notes each call, as "do a", and lets a test say how it ends.
type callScript struct {
	mu         sync.Mutex
	calls      []string
	behaviours map[string]func(context.Context, *sagaCall) error
}

// on sets what a call does. A call that has no function succeeds.
func (sc *callScript) on(call string, behave func(context.Context, *sagaCall) error) *callScript {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.behaviours == nil {
		sc.behaviours = map[string]func(context.Context, *sagaCall) error{}
	}
	sc.behaviours[call] = behave
	return sc
}

// fails has a call's attempts return these errors in turn, and the last for ever.
func (sc *callScript) fails(call string, errs ...error) *callScript {
	return sc.on(call, func(_ context.Context, c *sagaCall) error { return errs[min(c.Attempt, len(errs))-1] })
}

// made returns the calls so far, as in "do a, undo a".
func (sc *callScript) made() string {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	return strings.Join(sc.calls, ", ")
}

// steps makes a step of each spec, which is a name followed by flags. Every step but a pivot has an Undo. The flags are:
//
//	local, pivot, await  set the field of that name
//	confirm              gives the step a Confirm
//	slow                 makes the retry delays a minute and an hour
//	hour                 sets AwaitTimeout to an hour
func (sc *callScript) steps(specs ...string) (steps []saga.Step[trip]) {
	for _, spec := range specs {
		words := strings.Fields(spec)
		scripted := func(action string) func(context.Context, *sagaCall) error {
			return func(ctx context.Context, c *sagaCall) error {
				call := action + " " + words[0]
				sc.mu.Lock()
				behave := sc.behaviours[call]
				sc.calls = append(sc.calls, call)
				sc.mu.Unlock()
				c.State.Calls = append(c.State.Calls, call+string(c.Signal))
				if behave != nil {
					return behave(ctx, c)
				}
				return nil
			}
		}

		step := saga.Step[trip]{
			Name:    words[0],
			Do:      scripted("do"),
			Backoff: []time.Duration{time.Millisecond},
			Local:   slices.Contains(words, "local"),
			Pivot:   slices.Contains(words, "pivot"),
			Await:   slices.Contains(words, "await"),
		}

		if !step.Pivot {
			step.Undo = scripted("undo")
		}
		if slices.Contains(words, "confirm") {
			step.Confirm = scripted("confirm")
		}
		if slices.Contains(words, "slow") {
			step.Backoff = []time.Duration{time.Minute, time.Hour}
		}
		if slices.Contains(words, "hour") {
			step.AwaitTimeout = time.Hour
		}
		steps = append(steps, step)
	}
	return steps
}

func openTrips(env *harness.Env, store *dblock.Store, steps []saga.Step[trip], opts ...saga.Option) *saga.Saga[trip] {
	env.T.Helper()
	trips, err := saga.Open(env.Ctx, store, "trip", steps, opts...)
	env.NoError(err)
	return trips
}

func inspectThrough(env *harness.Env, store *dblock.Store) *saga.Inspector {
	inspector, err := saga.Inspect(env.Ctx, store)
	env.NoError(err)
	return inspector
}

func startTrip(env *harness.Env, trips *saga.Saga[trip], id string) {
	env.T.Helper()
	env.NoError(env.Transact(func(tx *sql.Tx) error { return trips.Start(env.Ctx, tx, id, trip{}) }))
}

// awaitTrip waits until a saga has a standing, and as many attempts at its next call.
func awaitTrip(env *harness.Env, inspector *saga.Inspector, id string, standing saga.Standing, attempts int) (info saga.Info) {
	env.T.Helper()
	env.Until(fmt.Sprint("the saga ", id, " is ", standing), func() bool {
		var err error
		info, _, err = inspector.History(env.Ctx, "trip", id)
		return err == nil && info.Standing == standing && info.Attempts >= attempts
	})
	return info
}

// awaitParked waits until so many sagas are waiting with no driver and no time.
func awaitParked(env *harness.Env, n int) {
	env.Until("it is parked", func() bool { return env.Number(`SELECT COUNT(*) FROM dblock_sagas WHERE state = 2`) == int64(n) })
}

var errRefused = saga.Refuse(errors.New("no"))
