package saga_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

// A gauge finds the most calls that were under way at once.
type gauge struct {
	mu        sync.Mutex
	now, most int
	// full is closed once want calls are under way. No call ends before that.
	want int
	full chan struct{}
}

func newGauge(want int) *gauge { return &gauge{want: want, full: make(chan struct{})} }

func (g *gauge) call(ctx context.Context, _ *bookingCall) error {
	g.mu.Lock()
	g.now++
	if g.now == g.want && g.most < g.want {
		close(g.full)
	}
	g.most = max(g.most, g.now)
	g.mu.Unlock()

	select {
	case <-g.full:
	case <-ctx.Done():
	}
	time.Sleep(2 * time.Millisecond)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now--
	return ctx.Err()
}

func TestBranchesRunSideBySideWithinTheirWidth(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		narrow := script.step("narrow rooms")
		narrow.Width = 3
		pair := script.group("pair", "a", "b", "c")
		pair.Width = 2
		gauges := map[string]*gauge{"wide": newGauge(10), "narrow": newGauge(3), "local": newGauge(1), "a": newGauge(2)}
		gauges["b"], gauges["c"] = gauges["a"], gauges["a"]
		for step, g := range gauges {
			script.on("do "+step, g.call)
		}

		steps := []bookingStep{script.step("wide rooms"), narrow, script.step("local rooms"), pair}
		state, err := openBookings(env, env.A, steps).Run(env.Ctx, "1", rooms(15))
		env.NoError(err)
		env.Len(state.Stored, 3*15+3)
		for step, g := range gauges {
			env.Equal(g.want, g.most, step)
		}
	})
}

func TestEachBranchHasItsOwnKeyAttemptsAndHistory(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		var seen sync.Map // from a key to its branch and saga
		note := func(step string) bookingFunc {
			return func(_ context.Context, c *bookingCall) error {
				owner := fmt.Sprint(c.Saga, " ", step, "/", c.Item)
				earlier, _ := seen.LoadOrStore(c.Key, owner)
				env.Assert().Equal(owner, earlier)
				env.Assert().LessOrEqual(len(c.Key), 64)
				if c.Item == "1" && c.Attempt == 1 && !c.MustFinish {
					return errBoom
				}
				return nil
			}
		}
		script := newBookingScript()
		for _, step := range []string{"flight", "rooms"} {
			script.on("do "+step, note(step)).on("confirm "+step, note(step))
		}
		bookings := openBookings(env, env.A, []bookingStep{script.group("travel", "flight confirm", "rooms confirm")})
		for _, id := range []string{"1", "2"} {
			_, err := bookings.Run(env.Ctx, id, rooms(2))
			env.NoError(err)
		}
		keys := 0
		for range seen.Range {
			keys++
		}
		env.Equal(6, keys)

		_, history, err := inspect(env).History(env.Ctx, "trip", "2")
		env.NoError(err)
		byBranch := map[string][]string{}
		for _, entry := range history {
			branch := entry.Step + "/" + entry.Item
			byBranch[branch] = append(byBranch[branch], strings.TrimSpace(fmt.Sprint(entry.Action, " ", entry.Outcome, " ", entry.Detail)))
		}
		env.Equal(map[string][]string{
			"flight/": {"do succeeded", "confirm succeeded"},
			"rooms/0": {"do succeeded", "confirm succeeded"},
			"rooms/1": {"do failed boom", "do succeeded", "confirm succeeded"},
			"/":       {"succeeded"},
		}, byBranch)
		env.Empty(history[len(history)-1].Step)
	})
}

func TestABranchThatWaitsToRetryHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript().fails("do rooms/0", errBoom, nil)
		step := script.step("rooms slow")
		step.Width = 1
		bookings := openBookings(env, env.A, []bookingStep{step})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", rooms(3))

		awaitStatus(env, inspect(env), "1", "rooms/2", saga.StepDone)
		awaitReleased(env, "1")
		env.Advance(time.Hour)
		_, err := bookings.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do rooms/0", "do rooms/1", "do rooms/2", "do rooms/0"}, script.made())
	})
}

// One child is in a call the whole time, while the others wait for a retry, an operator, a signal and a time.
func TestChildrenGoOnBesideOneThatIsRunning(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		mayReturn := make(chan struct{})
		script := newBookingScript().fails("do retried", errBoom, nil).fails("do mended", errBoom, nil)
		script.on("do long", func(context.Context, *bookingCall) error {
			<-mayReturn
			return nil
		})
		script.on("do signalled", func(_ context.Context, c *bookingCall) error {
			env.Assert().Equal("paid", string(c.Signal))
			return nil
		})
		group := script.group("all", "long", "retried", "mended slow", "signalled await", "sleeper")
		group.Parallel[4].NotBefore = func(*booking) time.Time { return time.Now().Add(time.Minute) }
		bookings := openBookings(env, env.A, []bookingStep{group})
		startBooking(env, bookings, "1", booking{})
		env.Start(bookings.Work)
		release := sync.OnceFunc(func() { close(mayReturn) })
		defer release()

		inspector := inspect(env)
		awaitStatus(env, inspector, "1", "retried", saga.StepDone)
		env.NoError(bookings.Signal(env.Ctx, "1", "signalled", []byte("paid")))
		awaitStatus(env, inspector, "1", "signalled", saga.StepDone)
		env.NoError(inspector.RetryBranch(env.Ctx, "trip", "1", "mended", ""))
		awaitStatus(env, inspector, "1", "mended", saga.StepDone)
		env.Equal(saga.StepSleeping, statuses(env, inspector, "1")["sleeper"])
		env.Advance(time.Minute)
		awaitStatus(env, inspector, "1", "sleeper", saga.StepDone)

		release()
		state, err := bookings.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal([]string{"do retried", "do signalled", "do mended", "do sleeper", "do long"}, state.Stored)
		env.Equal(1, script.count("do long"))
	})
}

func TestAFailedBranchStopsTheOthersAndAllThatMayHaveHadAnEffectAreUndone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		began := make(chan struct{})
		var returned atomic.Bool
		script.on("do rooms/1", func(ctx context.Context, _ *bookingCall) error {
			close(began)
			<-ctx.Done()
			time.Sleep(50 * time.Millisecond)
			returned.Store(true)
			return ctx.Err()
		})
		script.on("do rooms/2", func(context.Context, *bookingCall) error {
			<-began
			return errRefused
		})
		script.on("undo rooms", func(context.Context, *bookingCall) error {
			env.Assert().True(returned.Load(), "a running branch is waited for")
			return nil
		})
		step := script.step("rooms")
		step.Width = 2

		state, err := openBookings(env, env.A, []bookingStep{script.step("first"), step, script.step("last")}).Run(env.Ctx, "1", rooms(5))
		env.ErrorIs(err, saga.ErrAborted)
		env.ErrorContains(err, `step "rooms", item "2": no`)
		want := []string{"do first", "do rooms/0", "do rooms/1", "do rooms/2", "undo rooms/0", "undo rooms/1", "undo first"}
		env.ElementsMatch(want, script.made())
		env.Equal("undo first", state.Stored[len(state.Stored)-1])
		env.NotContains(env.Log(), "rolling back", "a refusal is no cause for a warning")
	})
}

func TestAFailedBranchEndsTheContextOfALocalOne(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		began := script.hangs("do ledger")
		script.on("do flight", func(context.Context, *bookingCall) error {
			<-began
			return errRefused
		})
		_, err := openBookings(env, env.A, []bookingStep{script.group("both", "flight", "ledger local")}).Run(env.Ctx, "1", booking{})
		env.ErrorIs(err, saga.ErrAborted)
		env.ElementsMatch([]string{"do flight", "do ledger"}, script.made())
	})
}

func TestAbortEndsEveryRunningBranch(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		began := script.hangs("do rooms")
		bookings := openBookings(env, env.A, []bookingStep{script.step("rooms")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", rooms(12))
		harness.AwaitN(env, began, 10)

		env.NoError(inspect(env).Abort(env.Ctx, "trip", "1"))
		state, err := bookings.Wait(env.Ctx, "1")
		env.ErrorIs(err, saga.ErrAborted)
		env.Len(state.Stored, 10, "each branch that began is undone")
		env.Len(script.made(), 20)
	})
}

// roomsProgram finishes the first room, and then stays in the next two until it is killed.
var roomsProgram = harness.NewProgram("rooms", func(child *harness.ChildEnv) error {
	script := newBookingScript()
	for _, room := range []string{"1", "2"} {
		script.on("do rooms/"+room, func(context.Context, *bookingCall) error {
			fmt.Println("in a room")
			select {}
		})
	}
	step := script.step("rooms")
	step.Width = 2
	bookings, err := saga.Open(child.Ctx, child.Store, "trip", []bookingStep{step}, saga.TTL(time.Second))
	if err != nil {
		return err
	}
	_, err = bookings.Run(child.Ctx, child.Args[0], rooms(4))
	return err
})

func TestAfterACrashOnlyTheBranchesThatMayHaveStartedAreInDoubt(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for id, want := range map[string][]string{
			"finished": {"do rooms/1", "do rooms/2", "do rooms/3"},
			"aborted":  {"undo rooms/0", "undo rooms/1", "undo rooms/2"},
		} {
			child := env.StartChild(roomsProgram, id)
			env.Equal("in a room", child.ReadLine())
			env.Equal("in a room", child.ReadLine())
			child.Kill()

			script := newBookingScript()
			bookings := openBookings(env, env.A, []bookingStep{script.step("rooms")})
			if id == "aborted" {
				env.NoError(bookings.Abort(env.Ctx, id))
			}
			state, err := bookings.Run(env.Ctx, id, rooms(4))
			env.Equal(id == "aborted", errors.Is(err, saga.ErrAborted), err)
			env.ElementsMatch(want, script.made())
			env.ElementsMatch(append(want, "do rooms/0"), state.Stored)
		}
	})
}

func TestShutdownLetsRunningBranchesFinishAndStartsNoOther(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		began := make(chan struct{}, 20)
		mayReturn := make(chan struct{})
		script := newBookingScript().on("do rooms", func(context.Context, *bookingCall) error {
			began <- struct{}{}
			<-mayReturn
			return nil
		})
		bookings := openBookings(env, env.A, []bookingStep{script.step("rooms")})
		startBooking(env, bookings, "1", rooms(15))
		working := env.Go(func() error { return bookings.Work(env.Ctx) })
		harness.AwaitN(env, began, 10)

		stopped := env.Go(func() error { return env.A.Shutdown(env.Ctx) })
		env.Until("the store is stopping", func() bool {
			err := env.A.Do(env.Ctx, "probe", func(context.Context, *dblock.Lock) error { return nil })
			return errors.Is(err, dblock.ErrClosed)
		})
		close(mayReturn)
		env.ErrorIs(harness.Await(env, working), dblock.ErrClosed)
		env.Len(script.made(), 10)

		state, err := openBookings(env, env.B, []bookingStep{script.step("rooms")}).Run(env.Ctx, "1", rooms(15))
		env.NoError(err)
		env.Len(state.Stored, 15)
		env.Len(script.made(), 15)
		env.NoError(harness.Await(env, stopped))
	})
}

// Of every three commits, one loses its reply and one its request.
func TestUpdatesAndLocalBranchesCountOnceWhateverIsLost(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		store, tap := env.TappedStore()
		script := newBookingScript().on("do ledger", func(ctx context.Context, c *bookingCall) error {
			_, err := c.Tx.ExecContext(ctx, `INSERT INTO effects VALUES (1)`)
			return err
		})
		bookings := openBookings(env, store, []bookingStep{script.group("all", "rooms", "ledger rooms local", "flight")})
		var commits atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if !statement.Commits || !strings.Contains(statement.SQL, "dblock_saga") {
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

		state, err := bookings.Run(env.Ctx, "1", rooms(12))
		env.NoError(err)
		env.Greater(commits.Load(), int64(12))
		want := []string{"do flight"}
		for _, room := range state.Rooms {
			want = append(want, "do rooms/"+room, "do ledger/"+room)
			env.Equal(1, script.count("do rooms/"+room))
		}
		env.ElementsMatch(want, state.Stored)
		env.Equal(12, env.CountRows("effects"))
	})
}

// With a state of this size, MySQL's saves of items leave the saga's own row alone. Some of the lost replies meet an amendment.
func TestTheItemsOfALargeStateAreStoredOnceWhateverIsLost(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		type large struct {
			Padding string
			Scratch int `json:"-"`
		}
		store, tap := env.TappedStore()
		inspector := inspect(env)
		var calls, commits atomic.Int64
		step := saga.Step[large]{Name: "each", Width: 3, ForEach: func(*large) []string { return rooms(30).Rooms }}
		step.Do = func(_ context.Context, c *saga.Call[large]) error {
			calls.Add(1)
			env.Assert().Zero(c.State.Scratch, "a branch sees nothing that another has left in the state")
			c.State.Scratch = len(c.Item) - 1
			return nil
		}
		orders := open(env, store, []saga.Step[large]{step})
		tap.Intercept(func(statement faults.Statement) error {
			if !statement.Commits || !strings.Contains(statement.SQL, "dblock_saga_items") || commits.Add(1)%3 != 0 {
				return statement.Run()
			}
			err := faults.DropReply(statement)
			if commits.Load()%2 == 0 {
				env.Exec(`UPDATE dblock_sagas SET mail = mail + 1`)
			}
			return err
		})

		_, err := orders.Run(env.Ctx, "1", large{Padding: strings.Repeat("x", 2000)})
		env.NoError(err)
		env.EqualValues(30, calls.Load())
		_, history, err := inspector.History(env.Ctx, "order", "1")
		env.NoError(err)
		env.Len(history, 31)
	})
}

func TestLoadAThousandItemsAllUpdateTheState(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		type tally struct{ Sum int }
		add := func(sign int) func(context.Context, *saga.Call[tally]) error {
			return func(_ context.Context, c *saga.Call[tally]) error {
				c.Update(func(t *tally) { t.Sum += sign * len(c.Item) })
				return nil
			}
		}
		longItems := func(*tally) (items []string) {
			for i := range 1000 {
				items = append(items, fmt.Sprintf("%512d", i))
			}
			return items
		}
		check := func(_ context.Context, c *saga.Call[tally]) error {
			return saga.Refuse(fmt.Errorf("the sum was %d", c.State.Sum))
		}
		steps := []saga.Step[tally]{{Name: "add", ForEach: longItems, Width: 50, Do: add(1), Undo: add(-1)}, {Name: "check", Do: check}}

		state, err := open(env, env.A, steps, saga.KeepFor(time.Hour)).Run(env.Ctx, "1", tally{})
		env.ErrorContains(err, "the sum was 512000")
		env.Zero(state.Sum)
		tree, err := inspect(env).Steps(env.Ctx, "order", "1")
		env.NoError(err)
		env.Len(tree[0].Branches, 1000)
		env.Equal(saga.StepUndone, tree[0].Status)
	})
}

func TestItemsAreReapedWithTheirSagaAndNoSooner(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript()
		bookings := openBookings(env, env.B, []bookingStep{script.step("rooms"), script.step("pay await")}, saga.KeepFor(time.Hour))
		env.Start(bookings.Work)
		startBooking(env, bookings, "open", rooms(2))
		startBooking(env, bookings, "ended", rooms(3))
		env.NoError(bookings.Signal(env.Ctx, "ended", "pay", nil))
		_, err := bookings.Wait(env.Ctx, "ended")
		env.NoError(err)
		awaitParked(env, 1)

		env.Reap()
		env.Equal(5, env.CountRows("dblock_saga_items"))
		env.Advance(2 * time.Hour)
		env.Reap()
		env.Equal(2, env.CountRows("dblock_saga_items"))
	})
}

// What is sent to the database stands for what the database has to write.
func TestTheBytesSentForEachItemDoNotGrowWithTheirNumber(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		step := bookingStep{Name: "rooms", Width: 1, ForEach: func(b *booking) []string { return b.Rooms }, Do: succeed[booking]}
		bookings := openBookings(env, store, []bookingStep{step})
		var sent atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "dblock_saga") && !statement.Commits {
				sent.Add(int64(len(statement.SQL)))
				for _, arg := range statement.Args {
					sent.Add(int64(len(fmt.Sprintf("%s", arg.Value))))
				}
			}
			return statement.Run()
		})

		bytesForEach := func(count int) int64 {
			state := rooms(count)
			for i := range state.Rooms {
				state.Rooms[i] += strings.Repeat("x", 200)
			}
			sent.Store(0)
			_, err := bookings.Run(env.Ctx, fmt.Sprint(count), state)
			env.NoError(err)
			return sent.Load() / int64(count)
		}
		few := bytesForEach(10)
		env.Greater(few, int64(200))
		env.Less(bytesForEach(60), few*3/2)
	})
}

func TestABranchChangesTheStateOnlyThroughUpdate(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		tooLarge := func(b *booking) { b.Rooms[0] = strings.Repeat("x", 1<<20) }
		for cause, change := range map[string]func(*bookingCall){
			"Call.Update":          func(c *bookingCall) { c.State.Rooms[0] = "changed" },
			"through Call.Update":  func(c *bookingCall) { c.State = &booking{} },
			"panicked: ouch":       func(c *bookingCall) { c.Update(func(*booking) { panic("ouch") }) },
			"the limit is 1048576": func(c *bookingCall) { c.Update(tooLarge) },
		} {
			for _, spec := range []string{"rooms", "rooms local"} {
				script := newBookingScript().on("do rooms", func(_ context.Context, c *bookingCall) error {
					change(c)
					return nil
				})
				state, err := openBookings(env, env.A, []bookingStep{script.step(spec)}).Run(env.Ctx, cause+spec, rooms(1))
				env.ErrorIs(err, saga.ErrAborted)
				env.ErrorContains(err, cause)
				env.Equal([]string{"0"}, state.Rooms)
				env.Equal(spec == "rooms", slices.Equal(state.Stored, []string{"undo rooms/0"}), "a call that has had its effect is undone")
			}
		}
	})
}

func TestADirectChangeToALargeStateIsNoticedToo(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		step := bookingStep{Name: "rooms", Width: 1, ForEach: func(b *booking) []string { return b.Rooms[:5] }}
		step.Do = func(_ context.Context, c *bookingCall) error {
			if c.Item == "3" {
				c.State.Rooms[400] = "changed"
			}
			return nil
		}
		_, err := openBookings(env, env.A, []bookingStep{step}).Run(env.Ctx, "1", rooms(500))
		env.ErrorContains(err, `item "3": a branch has changed Call.State directly`)
	})
}

func TestUpdateAppliesAtOnceOnlyOutsideABranch(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		sees := func(want ...string) bookingFunc {
			return func(_ context.Context, c *bookingCall) error {
				env.Assert().Equal(want, c.State.Stored)
				return nil
			}
		}
		script := newBookingScript().on("do alone", sees("do alone")).on("do child", sees("do alone"))
		state, err := openBookings(env, env.A, []bookingStep{script.step("alone"), script.group("group", "child")}).Run(env.Ctx, "1", booking{})
		env.NoError(err)
		env.Equal([]string{"do alone", "do child"}, state.Stored)
	})
}

func TestABranchThatEndsItsGoroutineHasFailed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		script := newBookingScript().on("do rooms", func(context.Context, *bookingCall) error {
			runtime.Goexit()
			return nil
		})
		_, err := openBookings(env, env.A, []bookingStep{script.step("rooms")}).Run(env.Ctx, "1", rooms(1))
		env.ErrorContains(err, "ended its goroutine")
		env.Equal([]string{"do rooms/0", "do rooms/0", "undo rooms/0"}, script.made())
	})
}

// The newer code changes the state directly, as a step outside a group may.
func TestChildrenThatADeployTakesOutOfTheirGroupRunOneAtATime(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		startBooking(env, openBookings(env, env.A, []bookingStep{newBookingScript().group("both", "a", "b")}), "1", booking{})
		alone := newGauge(1)
		script := newBookingScript().on("do a", alone.call).on("do b", alone.call)
		state, err := openBookings(env, env.B, []bookingStep{script.step("a"), script.step("b")}).Run(env.Ctx, "1", booking{})
		env.NoError(err)
		env.Equal([]string{"do a", "do b"}, state.Stored)
		env.Equal(1, alone.most)
	})
}

func TestAnOperatorSeesAndMendsOneBranch(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		events := make(chan dblock.Event, 100)
		store := env.Store(dblock.WithObserver(func(event dblock.Event) {
			if event.Kind == dblock.EventStep && event.Item == "1" {
				events <- event
			}
		}))
		script := newBookingScript().fails("do last", errRefused)
		script.fails("undo rooms/1", dblock.Permanent(errBoom), nil).fails("undo rooms/2", dblock.Permanent(errBoom))
		bookings := openBookings(env, store, []bookingStep{script.group("stay", "rooms slow"), script.step("last")})
		env.Start(bookings.Work)
		startBooking(env, bookings, "1", rooms(3))
		inspector := inspect(env)
		for branch, status := range map[string]saga.StepStatus{"rooms/0": saga.StepUndone, "rooms/1": saga.StepStuck, "rooms/2": saga.StepStuck} {
			awaitStatus(env, inspector, "1", branch, status)
		}

		listed, err := inspector.List(env.Ctx, "trip", saga.Stuck, 10)
		env.NoError(err)
		env.Equal(`step "rooms", item "1": boom`, listed[0].Error)
		tree, err := inspector.Steps(env.Ctx, "trip", "1")
		env.NoError(err)
		item := tree[0].Branches[0].Branches[1]
		env.WithinDuration(time.Now().Add(time.Hour), item.Next, time.Minute)
		want := saga.StepInfo{Step: "rooms", Item: "1", IsItem: true, Status: saga.StepStuck, Action: saga.Undo, Attempts: 1, Error: "boom", Next: item.Next}
		env.Equal(want, item)

		env.ErrorIs(inspector.RetryBranch(env.Ctx, "trip", "1", "rooms", "0"), dblock.ErrConflict)
		env.NoError(inspector.RetryBranch(env.Ctx, "trip", "1", "rooms", "1"))
		awaitStatus(env, inspector, "1", "rooms/1", saga.StepUndone)
		env.ErrorIs(inspector.MarkDone(env.Ctx, "trip", "1", "rooms", saga.Undo), dblock.ErrConflict)
		env.ErrorIs(inspector.MarkBranchDone(env.Ctx, "trip", "1", "rooms", "2", saga.Do), dblock.ErrConflict)
		env.NoError(inspector.MarkBranchDone(env.Ctx, "trip", "1", "rooms", "2", saga.Undo))
		_, err = bookings.Wait(env.Ctx, "1")
		env.ErrorIs(err, saga.ErrAborted)
		env.Equal(1, script.count("undo rooms/2"))

		var seen []string
		for _, event := range harness.AwaitN(env, events, 3) {
			seen = append(seen, fmt.Sprint(event.Group, " ", event.Step, " ", event.Action, " ", event.Attempt, " ", event.State))
		}
		env.Equal([]string{"stay rooms do 1 succeeded", "stay rooms undo 1 retrying", "stay rooms undo 2 succeeded"}, seen)
	})
}
