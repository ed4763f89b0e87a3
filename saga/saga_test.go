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
		for i, c := range []struct {
			steps  []string
			script *callScript
			want   string
			cause  string
		}{
			{[]string{"a", "b"}, new(callScript).fails("do b", errBoom, nil), "do a, do b, do b", ""},
			{[]string{"a confirm", "b", "c confirm"}, new(callScript), "do a, do b, do c, confirm a, confirm c", ""},
			{[]string{"a confirm", "b", "c"}, new(callScript).fails("do c", errRefused), "do a, do b, do c, undo b, undo a", `step "c": no`},
			{[]string{"a", "b"}, new(callScript).fails("do b", errBoom, errRefused), "do a, do b, do b, undo b, undo a", "no"},
			{[]string{"a", "b"}, new(callScript).fails("do b", errBoom), "do a, do b, do b, undo b, undo a", "boom"},
			{[]string{"a", "b"}, new(callScript).fails("do b", dblock.Permanent(errBoom)), "do a, do b, undo b, undo a", "boom"},
			{[]string{"a local", "b local"}, new(callScript).fails("do b", errBoom), "do a, do b, do b, undo a", "boom"},
			{[]string{"a"}, new(callScript).on("do a", func(context.Context, *sagaCall) error { panic("ouch") }), "do a, do a, undo a", "ouch"},
			{[]string{"a", "b"}, new(callScript).fails("do b", errRefused).fails("undo a", errRefused, dblock.Permanent(errBoom), errBoom, nil), "do a, do b, undo a, undo a, undo a, undo a", "no"},
			{[]string{"a confirm"}, new(callScript).fails("confirm a", errRefused, errBoom, errBoom, nil), "do a, confirm a, confirm a, confirm a, confirm a", ""},
			{[]string{"a", "b pivot"}, new(callScript).fails("do b", errBoom, errBoom, errBoom, errRefused), "do a, do b, do b, do b, do b, undo a", "no"},
			{[]string{"a pivot", "b"}, new(callScript).fails("do b", errRefused, errRefused, errRefused, nil), "do a, do b, do b, do b, do b", ""},
			{[]string{"a"}, new(callScript).on("do a", func(_ context.Context, c *sagaCall) error {
				c.State.Calls = []string{strings.Repeat("x", 1<<20)}
				return nil
			}), "do a, undo a", "the limit is 1048576"},
		} {
			state, err := openTrips(env, env.A, c.script.steps(c.steps...)).Run(env.Ctx, fmt.Sprint(i), trip{})
			env.Equal(c.want, c.script.made())
			env.Equal(slices.Compact(slices.Clone(state.Calls)), state.Calls, "an attempt that fails leaves nothing in the state")
			if c.cause == "" {
				env.NoError(err)
				env.Equal(slices.Compact(strings.Split(c.want, ", ")), state.Calls)
			} else {
				env.ErrorIs(err, saga.ErrAborted)
				env.ErrorContains(err, c.cause)
			}
		}
	})
}

func TestAStepThatTimesOutButSucceededIsUndone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		keys := make(chan string, 10)
		note := func(ctx context.Context, c *sagaCall) error {
			keys <- c.Key
			if c.State.Calls[len(c.State.Calls)-1] == "do b" {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		steps := new(callScript).on("do a", note).on("do b", note).on("undo b", note).steps("a", "b")
		steps[1].Timeout, steps[1].Backoff = 200*time.Millisecond, []time.Duration{}
		sg := openTrips(env, env.B, steps, saga.KeepFor(time.Hour))
		var all []string
		for range 2 {
			_, err := sg.Run(env.Ctx, "1", trip{})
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
		sc := new(callScript)
		a, b := openTrips(env, env.A, sc.steps("a", "b")), openTrips(env, env.B, sc.steps("a", "b"))
		env.NoError(harness.Concurrently(12, func(i int) error {
			state, err := []*saga.Saga[trip]{a, b}[i%2].Run(env.Ctx, "1", trip{})
			if len(state.Calls) != 2 {
				return fmt.Errorf("the state is %v: %w", state, err)
			}
			return err
		}))
		startTrip(env, b, "1")
		env.Equal("do a, do b", sc.made())
		other := trip{Calls: []string{"other"}}
		_, err := a.Run(env.Ctx, "1", other)
		env.ErrorIs(err, dblock.ErrConflict)
		tx := env.Begin()
		env.ErrorIs(a.Start(env.Ctx, tx, "1", other), dblock.ErrConflict)
		env.ErrorIs(tx.Commit(), sql.ErrTxDone)

		env.ErrorIs(env.Transact(func(tx *sql.Tx) error { return errors.Join(a.Start(env.Ctx, tx, "2", trip{}), errBoom) }), errBoom)
		_, err = a.Wait(env.Ctx, "2")
		env.ErrorIs(err, dblock.ErrNotFound)
		env.NoError(harness.Concurrently(4, func(int) error {
			return env.Transact(func(tx *sql.Tx) error { return a.Start(env.Ctx, tx, "2", other) })
		}))
		env.Start(b.Work)
		state, err := a.Wait(env.Ctx, "2")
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
		sc := new(callScript).on("do a", func(ctx context.Context, _ *sagaCall) error {
			leave()
			<-left
			if ctx.Value(key{}) != "value" {
				return errRefused
			}
			return ctx.Err()
		})
		sg := openTrips(env, env.A, sc.steps("a", "b await"))
		_, err := sg.Run(ctx, "1", trip{})
		env.ErrorIs(err, context.Canceled)
		close(left)
		awaitParked(env, 1)
		env.Start(openTrips(env, env.B, sc.steps("a", "b await")).Work)
		env.NoError(sg.Signal(env.Ctx, "1", "b", nil))
		_, err = sg.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal("do a, do b", sc.made())
	})
}

func TestASignalIsKeptAndComesOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sc, i := new(callScript).fails("do c", errRefused), inspectThrough(env, env.B)
		sg := openTrips(env, env.B, sc.steps("a await", "b await", "c"), saga.KeepFor(time.Hour))
		env.ErrorIs(sg.Signal(env.Ctx, "1", "a", nil), dblock.ErrNotFound)
		ended := make(chan []string, 1)
		go func() {
			state, _ := openTrips(env, env.A, sc.steps("a await", "b await", "c"), saga.KeepFor(time.Hour)).Run(env.Ctx, "1", trip{})
			ended <- state.Calls
		}()
		info := awaitTrip(env, i, "1", saga.Waiting, 0)
		env.Equal("a await", fmt.Sprint(info.Step, " ", info.Action))
		for _, step := range []string{"c", "unknown", ""} {
			env.ErrorIs(sg.Signal(env.Ctx, "1", step, nil), dblock.ErrInvalid)
		}
		env.ErrorIs(sg.Signal(env.Ctx, "1", "a", make([]byte, 1<<20+1)), dblock.ErrInvalid)
		for _, signal := range [][2]string{{"b", " early"}, {"b", " early"}, {"a", " late"}} {
			env.NoError(sg.Signal(env.Ctx, "1", signal[0], []byte(signal[1])))
		}
		env.Equal([]string{"do a late", "do b early", "undo b early", "undo a late"}, harness.Await(env, ended))
		env.NoError(sg.Signal(env.Ctx, "1", "a", []byte(" late")))
		harness.AdvanceStores(2*time.Hour, env.B)
		env.Reap()
		env.Zero(env.CountRows("dblock_sagas") + env.CountRows("dblock_saga_signals"))
	})
}

func TestTimeAndAbortRollBackOnlyASagaThatStillCan(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		i := inspectThrough(env, env.B)
		for _, c := range []struct {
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
			sc := new(callScript)
			sg := openTrips(env, env.A, sc.steps(c.steps...), saga.Deadline(c.deadline))
			stop := env.Start(sg.Work)
			startTrip(env, sg, c.id)
			awaitTrip(env, i, c.id, saga.Waiting, 0)
			if harness.AdvanceStores(61*time.Minute, env.A); c.id == "abort" {
				env.NoError(i.Abort(env.Ctx, "trip", c.id))
			}
			env.Contains(awaitTrip(env, i, c.id, c.want, 0).Error, c.says)
			if c.want == saga.Aborted {
				env.Equal("do a, undo a", sc.made())
				env.ErrorIs(sg.Signal(env.Ctx, c.id, "b", nil), dblock.ErrConflict)
				env.NoError(sg.Abort(env.Ctx, c.id))
			} else {
				env.ErrorIs(sg.Abort(env.Ctx, c.id), dblock.ErrConflict)
				env.NoError(sg.Signal(env.Ctx, c.id, "b", nil))
				awaitTrip(env, i, c.id, saga.Done, 0)
			}
			env.ErrorIs(stop(), context.Canceled)
		}
	})
}

func TestAbortIsHeededUntilAPivotOrAConfirmIsCalled(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for id, c := range map[string]struct {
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
			sc := new(callScript).on(c.during, func(ctx context.Context, _ *sagaCall) error {
				refusal = inspectThrough(env, env.B).Abort(ctx, "trip", id)
				return nil
			})
			_, err := openTrips(env, env.A, sc.steps(c.steps...)).Run(env.Ctx, id, trip{})
			env.ErrorIs(refusal, c.refusal)
			env.Equal(c.refusal == nil, errors.Is(err, saga.ErrAborted))
			env.Equal(c.want, sc.made())
		}
	})
}

func TestLoadASignalATimeoutAndAnAbortHaveOneOutcome(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		steps := new(callScript).steps("a", "b await confirm")
		steps[1].AwaitTimeout = 30 * time.Millisecond
		a, b := openTrips(env, env.A, steps), openTrips(env, env.B, steps)
		env.Start(a.Work)
		env.Start(b.Work)
		env.NoError(harness.Concurrently(24, func(n int) error {
			id := fmt.Sprint(n)
			if err := env.Transact(func(tx *sql.Tx) error { return a.Start(env.Ctx, tx, id, trip{}) }); err != nil {
				return err
			}
			time.Sleep(time.Duration(n) * 4 * time.Millisecond)
			signalled := env.Go(func() error { return a.Signal(env.Ctx, id, "b", nil) })
			time.Sleep(time.Duration(n%4) * 5 * time.Millisecond)
			aborted, signal := b.Abort(env.Ctx, id), <-signalled
			state, err := b.Wait(env.Ctx, id)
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
		store := env.Store(dblock.WithObserver(func(e dblock.Event) {
			if e.Kind == dblock.EventSaga && e.Run == "mends" {
				events <- e
			}
		}))
		sc, i := new(callScript).fails("do b", errRefused).fails("undo a", errBoom), inspectThrough(env, env.B)
		sg := openTrips(env, store, sc.steps("a slow", "b"))
		env.Start(sg.Work)
		for _, id := range []string{"mends", "retried", "by hand"} {
			startTrip(env, sg, id)
		}
		for attempts, standing := range []saga.Standing{saga.Undoing, saga.Undoing, saga.Stuck, saga.Stuck} {
			harness.AdvanceStores(min(time.Duration(attempts), 1)*time.Hour, store, env.B)
			for _, id := range []string{"mends", "retried", "by hand"} {
				env.Equal(attempts+1, awaitTrip(env, i, id, standing, attempts+1).Attempts)
			}
		}
		env.Equal(dblock.RunRetrying, harness.Await(env, events).State)
		env.Logged("a saga is stuck")
		startTrip(env, openTrips(env, env.A, sc.steps("b await")), "waits")
		awaitParked(env, 1)
		infos, err := i.List(env.Ctx, "", "", 10)
		env.NoError(err)
		env.Len(infos, 4)
		env.WithinDuration(time.Now().Add(4*time.Hour), infos[0].Next, time.Minute)
		env.Equal(saga.Info{Name: "trip", ID: "mends", Standing: saga.Stuck, Step: "a", Action: saga.Undo, Attempts: 4, Error: `step "a": boom`, Started: infos[0].Started, Next: infos[0].Next}, infos[0])
		env.Equal(saga.Waiting, infos[3].Standing)
		stats, err := i.Stats(env.Ctx)
		env.NoError(err)
		env.Equal([]saga.Stats{{Name: "trip", Standing: saga.Stuck, Count: 3, Oldest: infos[0].Started}, {Name: "trip", Standing: saga.Waiting, Count: 1, Oldest: infos[3].Started}}, stats)

		env.ErrorIs(i.MarkDone(env.Ctx, "trip", "by hand", "a", saga.Do), dblock.ErrConflict)
		env.NoError(i.MarkDone(env.Ctx, "trip", "by hand", "a", saga.Undo))
		awaitTrip(env, i, "by hand", saga.Aborted, 0)
		_, history, err := i.History(env.Ctx, "trip", "by hand")
		env.NoError(err)
		var timeline string
		for _, e := range history {
			timeline += fmt.Sprintf("%s|%s|%s|%d|%s\n", e.Action, e.Step, e.Outcome, e.Attempts, e.Detail)
		}
		env.Equal("do|a|succeeded|1|\ndo|b|refused|1|no\n||rolling back|0|step \"b\": no\nundo|a|failed|4|boom\nundo|a|marked done|1|b\n||rolled back|0|\n", timeline)

		sc.on("undo a", nil)
		env.NoError(i.Retry(env.Ctx, "trip", "retried"))
		awaitTrip(env, i, "retried", saga.Aborted, 0)
		env.ErrorIs(i.Retry(env.Ctx, "trip", "retried"), dblock.ErrConflict)
		harness.AdvanceStores(time.Hour, store)
		env.ErrorIs(harness.Await(env, events).Err, saga.ErrAborted)
	})
}

// tripProgram starts one, and never returns from its second step.
var tripProgram = harness.NewProgram("saga", func(child *harness.ChildEnv) error {
	sg, err := saga.Open(child.Ctx, child.Store, "trip", new(callScript).on("do b", func(context.Context, *sagaCall) error {
		fmt.Println("in b")
		child.WaitForTest()
		return errBoom
	}).steps("a", "b"), saga.TTL(time.Second))
	if err == nil {
		_, err = sg.Run(child.Ctx, child.Args[0], trip{})
	}
	return err
})

func TestAnotherProcessFinishesASagaWhoseOwnHasDied(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sc := new(callScript).on("do b", func(_ context.Context, c *sagaCall) error { return saga.Refuse(fmt.Errorf("attempt %d", c.Attempt)) })
		sg := openTrips(env, env.A, sc.steps("a", "b"))
		for _, id := range []string{"run", "work"} {
			c := env.StartChild(tripProgram, id)
			env.Equal("in b", c.ReadLine())
			c.Kill()
			finish := func() (trip, error) { return sg.Run(env.Ctx, id, trip{}) }
			if id == "work" {
				env.Start(sg.Work)
				finish = func() (trip, error) { return sg.Wait(env.Ctx, id) }
			}
			state, err := finish()
			env.ErrorContains(err, "attempt 2")
			env.Equal([]string{"do a", "undo b", "undo a"}, state.Calls, "the first attempt's outcome is unknown")
		}
	})
}

func TestALateWriteFromAnEarlierDriverChangesNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		entered, wake := make(chan context.Context, 1), make(chan struct{})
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
		sg := openTrips(env, env.B, new(callScript).on("do a", func(context.Context, *sagaCall) error {
			if first.Err() == nil {
				return saga.Refuse(errors.New("two drivers"))
			}
			tap.Intercept(nil)
			close(wake)
			_ = stop()
			return nil
		}).steps("a", "b await"))
		env.Start(sg.Work)
		awaitParked(env, 1)
		env.NoError(sg.Signal(env.Ctx, "1", "b", nil))
		state, err := sg.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do a", "do b"}, state.Calls)
	})
}

func TestALocalStepHasItsEffectOnceWhateverIsLost(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		store, tap := env.TappedStore()
		write := func(ctx context.Context, c *sagaCall) error {
			_, err := c.Tx.ExecContext(ctx, `INSERT INTO effects VALUES (1)`)
			return err
		}
		writeAndRefuse := func(ctx context.Context, c *sagaCall) error { return errors.Join(write(ctx, c), errRefused) }
		sc := new(callScript).on("do a", write).on("do c", write).on("do d", writeAndRefuse)
		sg := openTrips(env, store, sc.on("undo a", write).steps("a local", "b", "c local", "d local"))
		var commits atomic.Int64
		tap.Intercept(func(st faults.Statement) error {
			if !st.Commits || !strings.Contains(st.SQL, "dblock_sagas") {
				return st.Run()
			}
			switch commits.Add(1) % 3 {
			case 0:
				return faults.DropReply(st)
			case 1:
				return faults.DropRequest(st)
			}
			return st.Run()
		})
		for n := range 3 {
			state, err := sg.Run(env.Ctx, fmt.Sprint(n), trip{})
			env.ErrorIs(err, saga.ErrAborted)
			env.Equal([]string{"do a", "do b", "do c", "undo c", "undo b", "undo a"}, state.Calls)
			env.Equal(3*(n+1), env.CountRows("effects"))
		}
		env.Equal(3, strings.Count(strings.ReplaceAll(sc.made(), "undo b", ""), "do b"), "a lost reply repeats no call: %s", sc.made())
	})
}

func TestADeployRunsNoStepUnderAnothersName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		old, changed, i := new(callScript), new(callScript), inspectThrough(env, env.A)
		before := openTrips(env, env.A, old.steps("a", "b", "c"))
		startTrip(env, before, "reordered")
		stop := env.Start(openTrips(env, env.B, changed.steps("added", "c await", "b pivot", "a")).Work)
		env.Contains(awaitTrip(env, i, "reordered", saga.Stuck, 0).Error, `the Undo or the Confirm of the step "b"`)
		env.ErrorIs(stop(), context.Canceled)
		stop = env.Start(openTrips(env, env.B, changed.steps("added", "c await", "b confirm", "a")).Work)
		awaitTrip(env, i, "reordered", saga.Done, 0)
		env.Equal("do a, do b, do c", changed.made())
		env.ErrorIs(stop(), context.Canceled)

		renamed := new(callScript)
		env.Start(openTrips(env, env.B, renamed.steps("a", "B", "c")).Work)
		startTrip(env, before, "renamed")
		env.Contains(awaitTrip(env, i, "renamed", saga.Stuck, 0).Error, `does not have the step "b"`)
		env.Start(before.Work)
		awaitTrip(env, i, "renamed", saga.Done, 0)
		env.Empty(renamed.made())
	})
}

func TestAStateThatNoLongerDecodesStopsOnlyItsSaga(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		earlier, err := saga.Open(env.Ctx, env.A, "trip", []saga.Step[map[string]int]{{Name: "a", Do: func(context.Context, *saga.Call[map[string]int]) error { return nil }}})
		env.NoError(err)
		env.NoError(env.Transact(func(tx *sql.Tx) error { return earlier.Start(env.Ctx, tx, "old", map[string]int{"Calls": 7654321}) }))
		sg, i := openTrips(env, env.B, new(callScript).steps("a")), inspectThrough(env, env.A)
		startTrip(env, sg, "new")
		env.Start(sg.Work)
		env.Contains(awaitTrip(env, i, "old", saga.Stuck, 0).Error, "does not decode")
		awaitTrip(env, i, "new", saga.Done, 0)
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
		entered, finish := make(chan struct{}), make(chan struct{})
		sc := new(callScript).on("do a", func(ctx context.Context, _ *sagaCall) error {
			close(entered)
			<-finish
			return ctx.Err()
		})
		sg := openTrips(env, env.A, sc.steps("a", "b"))
		ran := env.Go(func() error { _, err := sg.Run(env.Ctx, "1", trip{}); return err })
		harness.Await(env, entered)
		stopped := env.Go(func() error { return env.A.Shutdown(env.Ctx) })
		env.Until("it is stopping", func() bool { return errors.Is(env.A.Do(env.Ctx, "x", doNothing), dblock.ErrClosed) })
		close(finish)
		env.NoError(harness.Await(env, stopped))
		env.ErrorIs(harness.Await(env, ran), dblock.ErrClosed)
		env.Equal("do a", sc.made())
		state, err := openTrips(env, env.B, sc.fails("do b", errRefused).steps("a", "b")).Run(env.Ctx, "1", trip{})
		env.ErrorIs(err, saga.ErrAborted)
		env.Equal([]string{"do a", "undo a"}, state.Calls)
	})
}

func TestLoadSagasShareCommitsAndWaitForFree(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		n := env.Scaled(400)
		sg := openTrips(env, store, new(callScript).steps("a", "b", "c await"))
		tap.Intercept(func(st faults.Statement) error {
			if st.Commits {
				time.Sleep(5 * time.Millisecond) // as on a real disk
			}
			return st.Run()
		})
		tap.Writes.Store(0)
		ctx, leave := context.WithCancel(env.Ctx)
		ran := env.Go(func() error {
			return harness.Concurrently(n, func(i int) error { _, err := sg.Run(ctx, fmt.Sprint(i), trip{}); return err })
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
			"an earlier step": func(st *saga.Step[trip]) { st.Name = "a" }, "name is empty": func(st *saga.Step[trip]) { st.Name = "" },
			"no Do": func(st *saga.Step[trip]) { st.Do = nil }, "Pivot": func(st *saga.Step[trip]) { st.Pivot = true },
			"no Await": func(st *saga.Step[trip]) { st.AwaitTimeout = 1 }, "Timeout": func(st *saga.Step[trip]) { st.Timeout = -1 },
			"Backoff": func(st *saga.Step[trip]) { st.Backoff = []time.Duration{-1} },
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
		for _, o := range []saga.Option{nil, saga.Deadline(0), saga.KeepFor(0), saga.Workers(0), saga.TTL(0)} {
			_, err := saga.Open(env.Ctx, env.A, "trip", []saga.Step[trip]{good}, o)
			env.ErrorIs(err, dblock.ErrInvalid)
		}
		sg := openTrips(env, env.A, []saga.Step[trip]{good})
		_, err = sg.Run(env.Ctx, "", trip{})
		env.ErrorIs(err, dblock.ErrInvalid)
		_, err = sg.Run(env.Ctx, "1", trip{Calls: []string{strings.Repeat("x", 1<<20)}})
		env.ErrorIs(err, dblock.ErrInvalid)
		odd, err := saga.Open(env.Ctx, env.A, "odd", []saga.Step[func()]{{Name: "a", Do: func(context.Context, *saga.Call[func()]) error { return nil }}})
		env.NoError(err)
		_, err = odd.Run(env.Ctx, "1", func() {})
		env.ErrorContains(err, "does not encode")
		env.ErrorIs(sg.Abort(env.Ctx, "1"), dblock.ErrNotFound)
		env.Zero(env.CountRows("dblock_sagas"))
	})
}

func TestLoadSessionsThatAreSetAnyWay(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.EachSessionSetting(func(env *harness.Env) {
			sg := openTrips(env, env.A, new(callScript).steps("a local", "b await"))
			stop := env.Start(sg.Work)
			env.NoError(harness.Concurrently(4, func(i int) error {
				_, err := openTrips(env, env.A, new(callScript).steps("a", "b")).Run(env.Ctx, fmt.Sprint(i), trip{})
				return err
			}))
			startTrip(env, sg, "id")
			startTrip(env, sg, "id")
			env.NoError(sg.Signal(env.Ctx, "id", "b", nil))
			state, err := sg.Wait(env.Ctx, "id")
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
		sg := openTrips(env, store, new(callScript).steps("a await"))
		startTrip(env, sg, "1")
		env.NoError(sg.Signal(env.Ctx, "1", "a", []byte("!")))
		var reads atomic.Int64
		tap.Intercept(func(st faults.Statement) error {
			if strings.Contains(st.SQL, "saga_signals") && reads.Add(1) < 10 {
				return faults.ErrCut
			}
			return st.Run()
		})
		state, err := sg.Run(env.Ctx, "1", trip{})
		env.NoError(err)
		env.Equal([]string{"do a!"}, state.Calls)
	})
}

func TestALocalStepWhoseTransactionHasEndedIsNotTakenForDone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		i := inspectThrough(env, env.B)
		sc := new(callScript).on("do a", func(_ context.Context, c *sagaCall) error { return c.Tx.Commit() })
		sg := openTrips(env, env.A, sc.steps("a local"))
		startTrip(env, sg, "committed")
		env.Start(sg.Work)
		env.Contains(awaitTrip(env, i, "committed", saga.Stuck, 1).Error, "ended Call.Tx")
		harness.AdvanceStores(1000*time.Hour, env.A)

		sc.on("do a", func(ctx context.Context, c *sagaCall) error {
			// Each leaves the transaction as an error that ends it would.
			statement := `ROLLBACK`
			if env.Engine == testdb.Postgres {
				statement = `SELECT 1 / 0`
			}
			_, _ = c.Tx.ExecContext(ctx, statement)
			return nil
		})
		_, err := sg.Run(env.Ctx, "ignored", trip{})
		env.ErrorIs(err, saga.ErrAborted)
		env.Equal("do a, do a, do a", sc.made())
	})
}

func TestStoredSagasOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "saga1"))
		keys := make(chan string, 1)
		sc := new(callScript).on("undo a", func(_ context.Context, c *sagaCall) error {
			keys <- fmt.Sprint(c.Key, " ", c.Attempt)
			return nil
		})
		sg, i := openTrips(env, env.A, sc.steps("a local", "b await confirm")), inspectThrough(env, env.B)
		info, history, err := i.History(env.Ctx, "trip", "stuck")
		env.NoError(err)
		env.Equal(saga.Info{Name: "trip", ID: "stuck", Standing: saga.Stuck, Step: "a", Action: saga.Undo, Attempts: 12, Error: `step "a": boom`, Started: harness.FixtureTime, Next: info.Next}, info)
		env.Equal(saga.Entry{Step: "a", Action: saga.Undo, Outcome: saga.Failed, Attempts: 12, Time: harness.FixtureTime, Detail: "boom"}, history[2])
		env.Start(sg.Work)
		env.NoError(i.Retry(env.Ctx, "trip", "stuck"))
		env.Equal("NONCESTUCK-1 13", harness.Await(env, keys))

		env.NoError(sg.Signal(env.Ctx, "waiting", "b", []byte("?")))
		for id, signal := range map[string]string{"waiting": "?", "signalled": "!", "done": ""} {
			state, err := sg.Run(env.Ctx, id, trip{})
			env.NoError(err)
			env.Equal([]string{"do a", "do b" + signal, "confirm b" + signal}, state.Calls)
		}
	})
}
