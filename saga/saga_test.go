package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

func TestASagaEndsOneOfTwoWays(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for i, test := range []struct {
			steps  []string
			script *callScript
			want   string
			cause  string // empty if the saga succeeds
		}{
			{ // A failure is retried.
				steps:  []string{"a", "b"},
				script: new(callScript).fails("do b", errBoom, nil),
				want:   "do a, do b, do b",
			},
			{ // Confirmations follow the last step.
				steps:  []string{"a confirm", "b", "c confirm"},
				script: new(callScript),
				want:   "do a, do b, do c, confirm a, confirm c",
			},
			{ // A step that refuses at once has had no effect, and is not undone.
				steps:  []string{"a confirm", "b", "c"},
				script: new(callScript).fails("do c", errRefused),
				want:   "do a, do b, do c, undo b, undo a",
				cause:  `step "c": no`,
			},
			{ // An earlier attempt that failed may have had an effect.
				steps:  []string{"a", "b"},
				script: new(callScript).fails("do b", errBoom, errRefused),
				want:   "do a, do b, do b, undo b, undo a",
				cause:  "no",
			},
			{ // The attempts run out.
				steps:  []string{"a", "b"},
				script: new(callScript).fails("do b", errBoom),
				want:   "do a, do b, do b, undo b, undo a",
				cause:  "boom",
			},
			{ // A permanent error is not retried.
				steps:  []string{"a", "b"},
				script: new(callScript).fails("do b", dblock.Permanent(errBoom)),
				want:   "do a, do b, undo b, undo a",
				cause:  "boom",
			},
			{ // A local step that fails is rolled back by its transaction.
				steps:  []string{"a local", "b local"},
				script: new(callScript).fails("do b", errBoom),
				want:   "do a, do b, do b, undo a",
				cause:  "boom",
			},
			{ // A panic is a failure.
				steps:  []string{"a"},
				script: new(callScript).on("do a", func(context.Context, *sagaCall) error { panic("ouch") }),
				want:   "do a, do a, undo a",
				cause:  "ouch",
			},
			{ // A compensation is retried whatever it returns.
				steps: []string{"a", "b"},
				script: new(callScript).fails("do b", errRefused).
					fails("undo a", errRefused, dblock.Permanent(errBoom), errBoom, nil),
				want:  "do a, do b, undo a, undo a, undo a, undo a",
				cause: "no",
			},
			{ // So is a confirmation.
				steps:  []string{"a confirm"},
				script: new(callScript).fails("confirm a", errRefused, errBoom, errBoom, nil),
				want:   "do a, confirm a, confirm a, confirm a, confirm a",
			},
			{ // A pivot is retried until it succeeds or refuses.
				steps:  []string{"a", "b pivot"},
				script: new(callScript).fails("do b", errBoom, errBoom, errBoom, errRefused),
				want:   "do a, do b, do b, do b, do b, undo a",
				cause:  "no",
			},
			{ // After a pivot, even a refusal is retried.
				steps:  []string{"a pivot", "b"},
				script: new(callScript).fails("do b", errRefused, errRefused, errRefused, nil),
				want:   "do a, do b, do b, do b, do b",
			},
			{ // A state that is too large to store rolls the saga back.
				steps: []string{"a"},
				script: new(callScript).on("do a", func(_ context.Context, call *sagaCall) error {
					call.State.Calls = []string{strings.Repeat("x", 1<<20)}
					return nil
				}),
				want:  "do a, undo a",
				cause: "the limit is 1048576",
			},
		} {
			state, err := openTrips(env, env.A, test.script.steps(test.steps...)).Run(env.Ctx, fmt.Sprint(i), trip{})
			env.Equal(test.want, test.script.made())
			env.Equal(slices.Compact(slices.Clone(state.Calls)), state.Calls, "an attempt that fails leaves nothing in the state")
			if test.cause == "" {
				env.NoError(err)
				env.Equal(slices.Compact(strings.Split(test.want, ", ")), state.Calls)
			} else {
				env.ErrorIs(err, saga.ErrAborted)
				env.ErrorContains(err, test.cause)
			}
		}
	})
}

// The saga runs twice under one ID, and is reaped in between. A step and its Undo share a key, and no other calls do.
func TestAStepThatTimesOutButSucceededIsUndone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		keys := make(chan string, 10)
		note := func(ctx context.Context, call *sagaCall) error {
			keys <- call.Key
			if call.State.Calls[len(call.State.Calls)-1] == "do b" {
				<-ctx.Done()
			}
			return ctx.Err()
		}

		steps := new(callScript).on("do a", note).on("do b", note).on("undo b", note).steps("a", "b")
		steps[1].Timeout = 200 * time.Millisecond
		steps[1].Backoff = []time.Duration{}
		trips := openTrips(env, env.B, steps, saga.KeepFor(time.Hour))
		var all []string
		for range 2 {
			_, err := trips.Run(env.Ctx, "1", trip{})
			env.ErrorContains(err, "deadline")
			all = append(all, harness.AwaitN(env, keys, 3)...)
			harness.AdvanceStores(2*time.Hour, env.B)
			env.Reap()
		}
		env.Regexp(`^[!-~]{1,64}$`, all[0])
		env.Equal(all[1], all[2])
		env.Len(slices.Compact(slices.Sorted(slices.Values(all))), 4, "each step of each start has a key of its own")
	})
}

func TestAnIDStartsOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := new(callScript)
		tripsA := openTrips(env, env.A, script.steps("a", "b"))
		tripsB := openTrips(env, env.B, script.steps("a", "b"))
		both := []*saga.Saga[trip]{tripsA, tripsB}
		env.NoError(harness.Concurrently(12, func(i int) error {
			state, err := both[i%2].Run(env.Ctx, "1", trip{})
			if len(state.Calls) != 2 {
				return fmt.Errorf("the state is %v: %w", state, err)
			}
			return err
		}))

		startTrip(env, tripsB, "1")
		env.Equal("do a, do b", script.made())
		other := trip{Calls: []string{"other"}}
		_, err := tripsA.Run(env.Ctx, "1", other)
		env.ErrorIs(err, dblock.ErrConflict)
		tx := env.Begin()
		env.ErrorIs(tripsA.Start(env.Ctx, tx, "1", other), dblock.ErrConflict)
		env.ErrorIs(tx.Commit(), sql.ErrTxDone)

		env.ErrorIs(env.Transact(func(tx *sql.Tx) error {
			return errors.Join(tripsA.Start(env.Ctx, tx, "2", trip{}), errBoom)
		}), errBoom)
		_, err = tripsA.Wait(env.Ctx, "2")
		env.ErrorIs(err, dblock.ErrNotFound)

		env.NoError(harness.Concurrently(4, func(int) error {
			return env.Transact(func(tx *sql.Tx) error { return tripsA.Start(env.Ctx, tx, "2", other) })
		}))
		env.Start(tripsB.Work)
		state, err := tripsA.Wait(env.Ctx, "2")
		env.NoError(err)
		env.Equal([]string{"other", "do a", "do b"}, state.Calls)
	})
}

func TestRunsContextBoundsOnlyTheWait(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		type key struct{}
		ctx, leave := context.WithCancel(context.WithValue(env.Ctx, key{}, "value"))
		left := make(chan struct{})
		script := new(callScript).on("do a", func(ctx context.Context, _ *sagaCall) error {
			leave()
			<-left
			if ctx.Value(key{}) != "value" {
				return errRefused
			}
			return ctx.Err()
		})

		trips := openTrips(env, env.A, script.steps("a", "b await"))
		_, err := trips.Run(ctx, "1", trip{})
		env.ErrorIs(err, context.Canceled)
		close(left)
		awaitParked(env, 1)
		env.Start(openTrips(env, env.B, script.steps("a", "b await")).Work)
		env.NoError(trips.Signal(env.Ctx, "1", "b", nil))
		_, err = trips.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal("do a, do b", script.made())
	})
}

func TestASignalIsKeptAndComesOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := new(callScript).fails("do c", errRefused)
		inspector := inspectThrough(env, env.B)
		trips := openTrips(env, env.B, script.steps("a await", "b await", "c"), saga.KeepFor(time.Hour))
		env.ErrorIs(trips.Signal(env.Ctx, "1", "a", nil), dblock.ErrNotFound)

		ended := make(chan []string, 1)
		go func() {
			state, _ := openTrips(env, env.A, script.steps("a await", "b await", "c"), saga.KeepFor(time.Hour)).Run(env.Ctx, "1",
				trip{})
			ended <- state.Calls
		}()
		info := awaitTrip(env, inspector, "1", saga.Waiting, 0)
		env.Equal("a await", fmt.Sprint(info.Step, " ", info.Action))

		for _, step := range []string{"c", "unknown", ""} {
			env.ErrorIs(trips.Signal(env.Ctx, "1", step, nil), dblock.ErrInvalid)
		}
		env.ErrorIs(trips.Signal(env.Ctx, "1", "a", make([]byte, 1<<20+1)), dblock.ErrInvalid)
		for _, signal := range [][2]string{{"b", " early"}, {"b", " early"}, {"a", " late"}} {
			env.NoError(trips.Signal(env.Ctx, "1", signal[0], []byte(signal[1])))
		}
		env.Equal([]string{"do a late", "do b early", "undo b early", "undo a late"}, harness.Await(env, ended))

		env.NoError(trips.Signal(env.Ctx, "1", "a", []byte(" late")))
		harness.AdvanceStores(2*time.Hour, env.B)
		env.Reap()
		env.Zero(env.CountRows("dblock_sagas") + env.CountRows("dblock_saga_signals"))
	})
}

func TestTimeAndAbortRollBackOnlyASagaThatStillCan(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		inspector := inspectThrough(env, env.B)
		for _, test := range []struct {
			id       string
			steps    []string
			deadline time.Duration
			want     saga.Standing
			says     string
		}{
			{"timeout", []string{"a", "b await hour"}, 3 * time.Hour, saga.Aborted, "no signal came in 1h"},
			{"deadline", []string{"a", "b await"}, time.Hour, saga.Aborted, "deadline of 1h"},
			{"abort", []string{"a", "b await"}, 3 * time.Hour, saga.Aborted, "aborted"},
			{"bound", []string{"a pivot", "b await hour"}, time.Hour, saga.Stuck, "no signal came"},
		} {
			script := new(callScript)
			trips := openTrips(env, env.A, script.steps(test.steps...), saga.Deadline(test.deadline))
			stop := env.Start(trips.Work)
			startTrip(env, trips, test.id)
			awaitTrip(env, inspector, test.id, saga.Waiting, 0)
			harness.AdvanceStores(61*time.Minute, env.A)
			if test.id == "abort" {
				env.NoError(inspector.Abort(env.Ctx, "trip", test.id))
			}
			env.Contains(awaitTrip(env, inspector, test.id, test.want, 0).Error, test.says)

			if test.want == saga.Aborted {
				env.Equal("do a, undo a", script.made())
				env.ErrorIs(trips.Signal(env.Ctx, test.id, "b", nil), dblock.ErrConflict)
				env.NoError(trips.Abort(env.Ctx, test.id))
			} else {
				env.ErrorIs(trips.Abort(env.Ctx, test.id), dblock.ErrConflict)
				env.NoError(trips.Signal(env.Ctx, test.id, "b", nil))
				awaitTrip(env, inspector, test.id, saga.Done, 0)
			}
			env.ErrorIs(stop(), context.Canceled)
		}
	})
}

func TestAbortIsHeededUntilAPivotOrAConfirmIsCalled(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for id, test := range map[string]struct {
			steps        []string
			during, want string
			refusal      error
		}{
			"last":    {[]string{"a"}, "do a", "do a, undo a", nil},
			"before":  {[]string{"a confirm", "b pivot"}, "do a", "do a, undo a", nil},
			"pivot":   {[]string{"a", "b pivot"}, "do b", "do a, do b", dblock.ErrConflict},
			"confirm": {[]string{"a confirm"}, "confirm a", "do a, confirm a", dblock.ErrConflict},
		} {
			var refusal error
			script := new(callScript).on(test.during, func(ctx context.Context, _ *sagaCall) error {
				refusal = inspectThrough(env, env.B).Abort(ctx, "trip", id)
				return nil
			})
			_, err := openTrips(env, env.A, script.steps(test.steps...)).Run(env.Ctx, id, trip{})
			env.ErrorIs(refusal, test.refusal)
			env.Equal(test.refusal == nil, errors.Is(err, saga.ErrAborted))
			env.Equal(test.want, script.made())
		}
	})
}

// Each saga gets its signal and its abort at different moments around its timeout. What each call reports must agree with the
// ending.
func TestLoadASignalATimeoutAndAnAbortHaveOneOutcome(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		steps := new(callScript).steps("a", "b await confirm")
		steps[1].AwaitTimeout = 30 * time.Millisecond
		tripsA := openTrips(env, env.A, steps)
		tripsB := openTrips(env, env.B, steps)
		env.Start(tripsA.Work)
		env.Start(tripsB.Work)
		env.NoError(harness.Concurrently(24, func(n int) error {
			id := fmt.Sprint(n)
			if err := env.Transact(func(tx *sql.Tx) error { return tripsA.Start(env.Ctx, tx, id, trip{}) }); err != nil {
				return err
			}
			time.Sleep(time.Duration(n) * 4 * time.Millisecond)
			signalled := env.Go(func() error { return tripsA.Signal(env.Ctx, id, "b", nil) })
			time.Sleep(time.Duration(n%4) * 5 * time.Millisecond)
			aborted := tripsB.Abort(env.Ctx, id)
			signal := <-signalled
			state, err := tripsB.Wait(env.Ctx, id)
			got := strings.Join(state.Calls, ", ")
			signalWon := err == nil && signal == nil && errors.Is(aborted, dblock.ErrConflict)
			if signalWon && got == "do a, do b, confirm b" {
				return nil
			}
			rolledBack := errors.Is(err, saga.ErrAborted) && aborted == nil
			if rolledBack && slices.Contains([]string{"", "do a, undo a", "do a, do b, undo b, undo a"}, got) {
				return nil
			}
			return fmt.Errorf("%q: %w", got, errors.Join(err, signal, aborted))
		}))
	})
}

func TestAnUndoThatFailsForHoursIsStuckUntilItIsMended(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		events := make(chan dblock.Event, 100)
		store := env.Store(dblock.WithObserver(func(event dblock.Event) {
			if event.Kind == dblock.EventSaga && event.Run == "mends" {
				events <- event
			}
		}))

		script := new(callScript).fails("do b", errRefused).fails("undo a", errBoom)
		inspector := inspectThrough(env, env.B)
		trips := openTrips(env, store, script.steps("a slow", "b"))
		env.Start(trips.Work)
		for _, id := range []string{"mends", "retried", "by hand"} {
			startTrip(env, trips, id)
		}
		for attempts, standing := range []saga.Standing{saga.Undoing, saga.Undoing, saga.Stuck, saga.Stuck} {
			harness.AdvanceStores(min(time.Duration(attempts), 1)*time.Hour, store, env.B)
			for _, id := range []string{"mends", "retried", "by hand"} {
				env.Equal(attempts+1, awaitTrip(env, inspector, id, standing, attempts+1).Attempts)
			}
		}
		env.Equal(dblock.RunRetrying, harness.Await(env, events).State)
		env.Logged("a saga is stuck")

		startTrip(env, openTrips(env, env.A, script.steps("b await")), "waits")
		awaitParked(env, 1)
		infos, err := inspector.List(env.Ctx, "", "", 10)
		env.NoError(err)
		env.Len(infos, 4)
		env.WithinDuration(time.Now().Add(4*time.Hour), infos[0].Next, time.Minute)
		env.Equal(saga.Info{
			Name:     "trip",
			ID:       "mends",
			Standing: saga.Stuck,
			Step:     "a",
			Action:   saga.Undo,
			Attempts: 4,
			Error:    `step "a": boom`,
			Started:  infos[0].Started,
			Next:     infos[0].Next,
		}, infos[0])
		env.Equal(saga.Waiting, infos[3].Standing)

		stats, err := inspector.Stats(env.Ctx)
		env.NoError(err)
		env.Equal([]saga.Stats{
			{Name: "trip", Standing: saga.Stuck, Count: 3, Oldest: infos[0].Started},
			{Name: "trip", Standing: saga.Waiting, Count: 1, Oldest: infos[3].Started},
		}, stats)

		env.ErrorIs(inspector.MarkDone(env.Ctx, "trip", "by hand", "a", saga.Do), dblock.ErrConflict)
		env.NoError(inspector.MarkDone(env.Ctx, "trip", "by hand", "a", saga.Undo))
		awaitTrip(env, inspector, "by hand", saga.Aborted, 0)
		_, history, err := inspector.History(env.Ctx, "trip", "by hand")
		env.NoError(err)
		var timeline string
		for _, entry := range history {
			timeline += fmt.Sprintf("%s|%s|%s|%d|%s\n", entry.Action, entry.Step, entry.Outcome, entry.Attempts, entry.Detail)
		}
		env.Equal(`do|a|succeeded|1|
do|b|refused|1|no
||rolling back|0|step "b": no
undo|a|failed|4|boom
undo|a|marked done|1|b
||rolled back|0|
`, timeline)

		script.on("undo a", nil)
		env.NoError(inspector.Retry(env.Ctx, "trip", "retried"))
		awaitTrip(env, inspector, "retried", saga.Aborted, 0)
		env.ErrorIs(inspector.Retry(env.Ctx, "trip", "retried"), dblock.ErrConflict)
		harness.AdvanceStores(time.Hour, store)
		env.ErrorIs(harness.Await(env, events).Err, saga.ErrAborted)
	})
}

// tripProgram starts one, and never returns from its second step.
var tripProgram = harness.NewProgram("saga", func(child *harness.ChildEnv) error {
	trips, err := saga.Open(child.Ctx, child.Store, "trip", new(callScript).on("do b", func(context.Context, *sagaCall) error {
		fmt.Println("in b")
		child.WaitForTest()
		return errBoom
	}).steps("a", "b"), saga.TTL(time.Second))
	if err == nil {
		_, err = trips.Run(child.Ctx, child.Args[0], trip{})
	}
	return err
})

func TestAnotherProcessFinishesASagaWhoseOwnHasDied(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := new(callScript).on("do b", func(_ context.Context, c *sagaCall) error {
			return saga.Refuse(fmt.Errorf("attempt %d", c.Attempt))
		})
		trips := openTrips(env, env.A, script.steps("a", "b"))
		for _, id := range []string{"run", "work"} {
			child := env.StartChild(tripProgram, id)
			env.Equal("in b", child.ReadLine())
			child.Kill()
			finish := func() (trip, error) { return trips.Run(env.Ctx, id, trip{}) }
			if id == "work" {
				env.Start(trips.Work)
				finish = func() (trip, error) { return trips.Wait(env.Ctx, id) }
			}
			state, err := finish()
			env.ErrorContains(err, "attempt 2")
			env.Equal([]string{"do a", "undo b", "undo a"}, state.Calls, "the first attempt's outcome is unknown")
		}
	})
}

// The first process is cut off inside a step. It wakes with a refusal while a second process is running that same step.
func TestALateWriteFromAnEarlierDriverChangesNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		entered := make(chan context.Context, 1)
		wake := make(chan struct{})
		slow := new(callScript).on("do a", func(ctx context.Context, _ *sagaCall) error {
			entered <- ctx
			<-wake
			return errRefused
		})

		old := openTrips(env, store, slow.steps("a", "b await"), saga.TTL(time.Second))
		startTrip(env, old, "1")
		stop := env.Start(old.Work)
		first := harness.Await(env, entered)
		tap.Intercept(faults.DropRequest)
		trips := openTrips(env, env.B, new(callScript).on("do a", func(context.Context, *sagaCall) error {
			if first.Err() == nil {
				return saga.Refuse(errors.New("two drivers"))
			}
			tap.Intercept(nil)
			close(wake)
			_ = stop()
			return nil
		}).steps("a", "b await"))

		env.Start(trips.Work)
		awaitParked(env, 1)
		env.NoError(trips.Signal(env.Ctx, "1", "b", nil))
		state, err := trips.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do a", "do b"}, state.Calls)
	})
}

// Of every three commits of the saga's row, one loses its reply and one its request.
func TestALocalStepHasItsEffectOnceWhateverIsLost(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		store, tap := env.TappedStore()
		write := func(ctx context.Context, call *sagaCall) error {
			_, err := call.Tx.ExecContext(ctx, `INSERT INTO effects VALUES (1)`)
			return err
		}
		writeAndRefuse := func(ctx context.Context, c *sagaCall) error { return errors.Join(write(ctx, c), errRefused) }
		script := new(callScript).on("do a", write).on("do c", write).on("do d", writeAndRefuse)
		trips := openTrips(env, store, script.on("undo a", write).steps("a local", "b", "c local", "d local"))
		var commits atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if !statement.Commits || !strings.Contains(statement.SQL, "dblock_sagas") {
				return statement.Run()
			}
			switch commits.Add(1) % 3 {
			case 0:
				return faults.DropReply(statement)
			case 1:
				return faults.DropRequest(statement)
			}
			return statement.Run()
		})

		for n := range 3 {
			state, err := trips.Run(env.Ctx, fmt.Sprint(n), trip{})
			env.ErrorIs(err, saga.ErrAborted)
			env.Equal([]string{"do a", "do b", "do c", "undo c", "undo b", "undo a"}, state.Calls)
			env.Equal(3*(n+1), env.CountRows("effects"))
		}
		env.Equal(3, strings.Count(strings.ReplaceAll(script.made(), "undo b", ""), "do b"), "a lost reply repeats no call: %s",
			script.made())
	})
}

// Sagas start under one list of steps, and are driven by processes whose lists are reordered or renamed.
func TestADeployRunsNoStepUnderAnothersName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		old := new(callScript)
		changed := new(callScript)
		inspector := inspectThrough(env, env.A)
		before := openTrips(env, env.A, old.steps("a", "b", "c"))
		startTrip(env, before, "reordered")
		stop := env.Start(openTrips(env, env.B, changed.steps("added", "c await", "b pivot", "a")).Work)
		env.Contains(awaitTrip(env, inspector, "reordered", saga.Stuck, 0).Error, `the Undo or the Confirm of the step "b"`)
		env.ErrorIs(stop(), context.Canceled)

		stop = env.Start(openTrips(env, env.B, changed.steps("added", "c await", "b confirm", "a")).Work)
		awaitTrip(env, inspector, "reordered", saga.Done, 0)
		env.Equal("do a, do b, do c", changed.made())
		env.ErrorIs(stop(), context.Canceled)

		renamed := new(callScript)
		env.Start(openTrips(env, env.B, renamed.steps("a", "B", "c")).Work)
		startTrip(env, before, "renamed")
		env.Contains(awaitTrip(env, inspector, "renamed", saga.Stuck, 0).Error, `does not have the step "b"`)
		env.Start(before.Work)
		awaitTrip(env, inspector, "renamed", saga.Done, 0)
		env.Empty(renamed.made())
	})
}

func TestAStateThatNoLongerDecodesStopsOnlyItsSaga(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		earlier, err := saga.Open(env.Ctx, env.A, "trip", []saga.Step[map[string]int]{
			{Name: "a", Do: func(context.Context, *saga.Call[map[string]int]) error { return nil }},
		})
		env.NoError(err)
		env.NoError(env.Transact(func(tx *sql.Tx) error {
			return earlier.Start(env.Ctx, tx, "old", map[string]int{"Calls": 7654321})
		}))
		trips := openTrips(env, env.B, new(callScript).steps("a"))
		inspector := inspectThrough(env, env.A)
		startTrip(env, trips, "new")
		env.Start(trips.Work)
		env.Contains(awaitTrip(env, inspector, "old", saga.Stuck, 0).Error, "does not decode")

		awaitTrip(env, inspector, "new", saga.Done, 0)
		env.Advance(time.Hour) // the worker now puts the saga back for a minute at a time, which Run does not wait for
		state, err := earlier.Run(env.Ctx, "old", map[string]int{"Calls": 7654321})
		env.NoError(err)
		env.Equal(7654321, state["Calls"])
		env.NotContains(env.Log(), "7654321")
	})
}

func TestShutdownLetsASagasCallFinishAndStartsNoOther(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		entered := make(chan struct{})
		finish := make(chan struct{})
		script := new(callScript).on("do a", func(ctx context.Context, _ *sagaCall) error {
			close(entered)
			<-finish
			return ctx.Err()
		})

		trips := openTrips(env, env.A, script.steps("a", "b"))
		ran := env.Go(func() error {
			_, err := trips.Run(env.Ctx, "1", trip{})
			return err
		})
		harness.Await(env, entered)
		stopped := env.Go(func() error { return env.A.Shutdown(env.Ctx) })
		env.Until("it is stopping", func() bool { return errors.Is(env.A.Do(env.Ctx, "x", doNothing), dblock.ErrClosed) })
		close(finish)
		env.NoError(harness.Await(env, stopped))
		env.ErrorIs(harness.Await(env, ran), dblock.ErrClosed)
		env.Equal("do a", script.made())

		state, err := openTrips(env, env.B, script.fails("do b", errRefused).steps("a", "b")).Run(env.Ctx, "1", trip{})
		env.ErrorIs(err, saga.ErrAborted)
		env.Equal([]string{"do a", "undo a"}, state.Calls)
	})
}

func TestLoadSagasShareCommitsAndWaitForFree(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		n := env.Scaled(400)
		trips := openTrips(env, store, new(callScript).steps("a", "b", "c await"))
		tap.Intercept(func(statement faults.Statement) error {
			if statement.Commits {
				time.Sleep(5 * time.Millisecond) // as on a real disk
			}
			return statement.Run()
		})

		tap.Writes.Store(0)
		ctx, leave := context.WithCancel(env.Ctx)
		ran := env.Go(func() error {
			return harness.Concurrently(n, func(i int) error {
				_, err := trips.Run(ctx, fmt.Sprint(i), trip{})
				return err
			})
		})

		awaitParked(env, n)
		env.Less(tap.Writes.Load(), int64(n), "alone, each takes three")
		leave()
		env.ErrorIs(harness.Await(env, ran), context.Canceled)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_sagas WHERE holder <> 0`))
	})
}

func TestBadSagasAreRefusedByName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		good := new(callScript).steps("a")[0]
		for cause, spoil := range map[string]func(*saga.Step[trip]){
			"an earlier step": func(st *saga.Step[trip]) { st.Name = "a" },
			"name is empty":   func(st *saga.Step[trip]) { st.Name = "" },
			"no Do":           func(st *saga.Step[trip]) { st.Do = nil },
			"Pivot":           func(st *saga.Step[trip]) { st.Pivot = true },
			"no Await":        func(st *saga.Step[trip]) { st.AwaitTimeout = 1 },
			"Timeout":         func(st *saga.Step[trip]) { st.Timeout = -1 },
			"Backoff":         func(st *saga.Step[trip]) { st.Backoff = []time.Duration{-1} },
		} {
			bad := good
			bad.Name = "b"
			spoil(&bad)
			_, err := saga.Open(env.Ctx, env.A, "trip", []saga.Step[trip]{good, bad})
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, cause)
			env.ErrorContains(err, fmt.Sprintf("step 2, %q", bad.Name))
		}

		_, err := saga.Open[trip](env.Ctx, env.A, "trip", nil)
		env.ErrorIs(err, dblock.ErrInvalid)
		for _, option := range []saga.Option{nil, saga.Deadline(0), saga.KeepFor(0), saga.Workers(0), saga.TTL(0)} {
			_, err := saga.Open(env.Ctx, env.A, "trip", []saga.Step[trip]{good}, option)
			env.ErrorIs(err, dblock.ErrInvalid)
		}
		trips := openTrips(env, env.A, []saga.Step[trip]{good})
		_, err = trips.Run(env.Ctx, "", trip{})
		env.ErrorIs(err, dblock.ErrInvalid)

		_, err = trips.Run(env.Ctx, "1", trip{Calls: []string{strings.Repeat("x", 1<<20)}})
		env.ErrorIs(err, dblock.ErrInvalid)
		odd, err := saga.Open(env.Ctx, env.A, "odd", []saga.Step[func()]{
			{Name: "a", Do: func(context.Context, *saga.Call[func()]) error { return nil }},
		})
		env.NoError(err)
		_, err = odd.Run(env.Ctx, "1", func() {})
		env.ErrorContains(err, "does not encode")
		env.ErrorIs(trips.Abort(env.Ctx, "1"), dblock.ErrNotFound)
		env.Zero(env.CountRows("dblock_sagas"))
	})
}

func TestLoadSessionsThatAreSetAnyWay(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.EachSessionSetting(func(env *harness.Env) {
			trips := openTrips(env, env.A, new(callScript).steps("a local", "b await"))
			stop := env.Start(trips.Work)
			env.NoError(harness.Concurrently(4, func(i int) error {
				_, err := openTrips(env, env.A, new(callScript).steps("a", "b")).Run(env.Ctx, fmt.Sprint(i), trip{})
				return err
			}))
			startTrip(env, trips, "id")
			startTrip(env, trips, "id")
			env.NoError(trips.Signal(env.Ctx, "id", "b", nil))
			state, err := trips.Wait(env.Ctx, "id")
			env.NoError(err)
			env.Equal([]string{"do a", "do b"}, state.Calls)
			env.ErrorIs(stop(), context.Canceled)
		})
	})
}

func TestASignalOutlastsAReadOfItThatFails(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		trips := openTrips(env, store, new(callScript).steps("a await"))
		startTrip(env, trips, "1")
		env.NoError(trips.Signal(env.Ctx, "1", "a", []byte("!")))
		var reads atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "saga_signals") && reads.Add(1) < 10 {
				return faults.ErrCut
			}
			return statement.Run()
		})

		state, err := trips.Run(env.Ctx, "1", trip{})
		env.NoError(err)
		env.Equal([]string{"do a!"}, state.Calls)
	})
}

func TestALocalStepWhoseTransactionHasEndedIsNotTakenForDone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		inspector := inspectThrough(env, env.B)
		script := new(callScript).on("do a", func(_ context.Context, c *sagaCall) error { return c.Tx.Commit() })
		trips := openTrips(env, env.A, script.steps("a local"))
		startTrip(env, trips, "committed")
		env.Start(trips.Work)
		env.Contains(awaitTrip(env, inspector, "committed", saga.Stuck, 1).Error, "ended Call.Tx")
		harness.AdvanceStores(1000*time.Hour, env.A)

		script.on("do a", func(ctx context.Context, call *sagaCall) error {
			// Each leaves the transaction as an error that ends it would.
			statement := `ROLLBACK`
			if env.Engine == testdb.Postgres {
				statement = `SELECT 1 / 0`
			}
			_, _ = call.Tx.ExecContext(ctx, statement)
			return nil
		})

		_, err := trips.Run(env.Ctx, "ignored", trip{})
		env.ErrorIs(err, saga.ErrAborted)
		env.Equal("do a, do a, do a", script.made())
	})
}

func TestStoredSagasOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "saga1"))
		keys := make(chan string, 1)
		script := new(callScript).on("undo a", func(_ context.Context, call *sagaCall) error {
			keys <- fmt.Sprint(call.Key, " ", call.Attempt)
			return nil
		})
		trips := openTrips(env, env.A, script.steps("a local", "b await confirm"))
		inspector := inspectThrough(env, env.B)
		info, history, err := inspector.History(env.Ctx, "trip", "stuck")
		env.NoError(err)
		env.Equal(saga.Info{
			Name:     "trip",
			ID:       "stuck",
			Standing: saga.Stuck,
			Step:     "a",
			Action:   saga.Undo,
			Attempts: 12,
			Error:    `step "a": boom`,
			Started:  harness.FixtureTime,
			Next:     info.Next,
		}, info)
		env.Equal(saga.Entry{
			Step:     "a",
			Action:   saga.Undo,
			Outcome:  saga.Failed,
			Attempts: 12,
			Time:     harness.FixtureTime,
			Detail:   "boom",
		}, history[2])

		env.Start(trips.Work)
		env.NoError(inspector.Retry(env.Ctx, "trip", "stuck"))
		env.Equal("NONCESTUCK-1 13", harness.Await(env, keys))

		env.NoError(trips.Signal(env.Ctx, "waiting", "b", []byte("?")))
		for id, signal := range map[string]string{"waiting": "?", "signalled": "!", "done": ""} {
			state, err := trips.Run(env.Ctx, id, trip{})
			env.NoError(err)
			env.Equal([]string{"do a", "do b" + signal, "confirm b" + signal}, state.Calls)
		}
	})
}
