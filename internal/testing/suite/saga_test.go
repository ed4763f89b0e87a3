package suite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

// A trip is a saga's state: the calls that have succeeded.
type trip struct{ Calls []string }

type sagaCall = saga.Call[trip]

// A script notes each call, as "do a", and lets a test say how it ends.
type script struct {
	mu    sync.Mutex
	calls []string
	plays map[string]func(context.Context, *sagaCall) error
}

func (sc *script) on(call string, play func(context.Context, *sagaCall) error) *script {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.plays == nil {
		sc.plays = map[string]func(context.Context, *sagaCall) error{}
	}
	sc.plays[call] = play
	return sc
}

// fails has a call's attempts return these errors in turn, and the last for ever.
func (sc *script) fails(call string, errs ...error) *script {
	return sc.on(call, func(_ context.Context, c *sagaCall) error { return errs[min(c.Attempt, len(errs))-1] })
}

func (sc *script) made() string {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	return strings.Join(sc.calls, ", ")
}

// steps are each given as a name and its flags. All but a pivot have an Undo.
func (sc *script) steps(specs ...string) (steps []saga.Step[trip]) {
	for _, spec := range specs {
		words := strings.Fields(spec)
		fn := func(action string) func(context.Context, *sagaCall) error {
			return func(ctx context.Context, c *sagaCall) error {
				call := action + " " + words[0]
				sc.mu.Lock()
				play := sc.plays[call]
				sc.calls = append(sc.calls, call)
				sc.mu.Unlock()
				if c.State.Calls = append(c.State.Calls, call+string(c.Signal)); play != nil {
					return play(ctx, c)
				}
				return nil
			}
		}
		step := saga.Step[trip]{
			Name: words[0], Do: fn("do"), Backoff: []time.Duration{time.Millisecond},
			Local: slices.Contains(words, "local"), Pivot: slices.Contains(words, "pivot"), Await: slices.Contains(words, "await"),
		}
		if !step.Pivot {
			step.Undo = fn("undo")
		}
		if slices.Contains(words, "confirm") {
			step.Confirm = fn("confirm")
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

func (s *Suite) saga(store *dblock.Store, steps []saga.Step[trip], opts ...saga.Option) *saga.Saga[trip] {
	s.T().Helper()
	sg, err := saga.Open(s.ctx, store, "trip", steps, opts...)
	s.NoError(err)
	return sg
}

func (s *Suite) inspector(store *dblock.Store) *saga.Inspector {
	i, err := saga.Inspect(s.ctx, store)
	s.NoError(err)
	return i
}

func (s *Suite) startSaga(sg *saga.Saga[trip], id string) {
	s.T().Helper()
	s.NoError(s.transact(func(tx *sql.Tx) error { return sg.Start(s.ctx, tx, id, trip{}) }))
}

// stands waits until a saga has a standing, and as many attempts at its next call.
func (s *Suite) stands(i *saga.Inspector, id string, standing saga.Standing, attempts int) (info saga.Info) {
	s.T().Helper()
	s.until(fmt.Sprint("the saga ", id, " is ", standing), func() bool {
		var err error
		info, _, err = i.History(s.ctx, "trip", id)
		return err == nil && info.Standing == standing && info.Attempts >= attempts
	})
	return info
}

// parked waits until so many sagas are waiting with no driver and no time.
func (s *Suite) parked(n int) {
	s.until("it is parked", func() bool { return s.number(`SELECT COUNT(*) FROM dblock_sagas WHERE state = 2`) == int64(n) })
}

var errNo = saga.Refuse(errors.New("no"))

func (s *Suite) TestASagaEndsOneOfTwoWays() {
	for i, c := range []struct {
		steps  []string
		script *script
		want   string
		cause  string
	}{
		{[]string{"a", "b"}, new(script).fails("do b", errBoom, nil), "do a, do b, do b", ""},
		{[]string{"a confirm", "b", "c confirm"}, new(script), "do a, do b, do c, confirm a, confirm c", ""},
		{[]string{"a confirm", "b", "c"}, new(script).fails("do c", errNo), "do a, do b, do c, undo b, undo a", `step "c": no`},
		{[]string{"a", "b"}, new(script).fails("do b", errBoom, errNo), "do a, do b, do b, undo b, undo a", "no"},
		{[]string{"a", "b"}, new(script).fails("do b", errBoom), "do a, do b, do b, undo b, undo a", "boom"},
		{[]string{"a", "b"}, new(script).fails("do b", dblock.Permanent(errBoom)), "do a, do b, undo b, undo a", "boom"},
		{[]string{"a local", "b local"}, new(script).fails("do b", errBoom), "do a, do b, do b, undo a", "boom"},
		{[]string{"a"}, new(script).on("do a", func(context.Context, *sagaCall) error { panic("ouch") }), "do a, do a, undo a", "ouch"},
		{[]string{"a", "b"}, new(script).fails("do b", errNo).fails("undo a", errNo, dblock.Permanent(errBoom), errBoom, nil), "do a, do b, undo a, undo a, undo a, undo a", "no"},
		{[]string{"a confirm"}, new(script).fails("confirm a", errNo, errBoom, errBoom, nil), "do a, confirm a, confirm a, confirm a, confirm a", ""},
		{[]string{"a", "b pivot"}, new(script).fails("do b", errBoom, errBoom, errBoom, errNo), "do a, do b, do b, do b, do b, undo a", "no"},
		{[]string{"a pivot", "b"}, new(script).fails("do b", errNo, errNo, errNo, nil), "do a, do b, do b, do b, do b", ""},
		{[]string{"a"}, new(script).on("do a", func(_ context.Context, c *sagaCall) error {
			c.State.Calls = []string{strings.Repeat("x", 1<<20)}
			return nil
		}), "do a, undo a", "the limit is 1048576"},
	} {
		state, err := s.saga(s.a, c.script.steps(c.steps...)).Run(s.ctx, fmt.Sprint(i), trip{})
		s.Equal(c.want, c.script.made())
		s.Equal(slices.Compact(slices.Clone(state.Calls)), state.Calls, "an attempt that fails leaves nothing in the state")
		if c.cause == "" {
			s.NoError(err)
			s.Equal(slices.Compact(strings.Split(c.want, ", ")), state.Calls)
		} else {
			s.ErrorIs(err, saga.ErrAborted)
			s.ErrorContains(err, c.cause)
		}
	}
}

func (s *Suite) TestAStepThatTimesOutButSucceededIsUndone() {
	keys := make(chan string, 10)
	note := func(ctx context.Context, c *sagaCall) error {
		keys <- c.Key
		if c.State.Calls[len(c.State.Calls)-1] == "do b" {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	steps := new(script).on("do a", note).on("do b", note).on("undo b", note).steps("a", "b")
	steps[1].Timeout, steps[1].Backoff = 200*time.Millisecond, []time.Duration{}
	sg := s.saga(s.b, steps, saga.KeepFor(time.Hour))
	var all []string
	for range 2 {
		_, err := sg.Run(s.ctx, "1", trip{})
		s.ErrorContains(err, "deadline")
		all = append(all, s.next(keys, 3)...)
		s.advance(2*time.Hour, s.b)
		s.reap()
	}
	s.Regexp(`^[!-~]{1,64}$`, all[0])
	s.Equal(all[1], all[2])
	s.Len(slices.Compact(slices.Sorted(slices.Values(all))), 4, "each step of each start has a key of its own")
}

func (s *Suite) TestAnIDStartsOnce() {
	sc := new(script)
	a, b := s.saga(s.a, sc.steps("a", "b")), s.saga(s.b, sc.steps("a", "b"))
	s.NoError(together(12, func(i int) error {
		state, err := []*saga.Saga[trip]{a, b}[i%2].Run(s.ctx, "1", trip{})
		if len(state.Calls) != 2 {
			return fmt.Errorf("the state is %v: %w", state, err)
		}
		return err
	}))
	s.startSaga(b, "1")
	s.Equal("do a, do b", sc.made())
	other := trip{Calls: []string{"other"}}
	_, err := a.Run(s.ctx, "1", other)
	s.ErrorIs(err, dblock.ErrConflict)
	tx := s.begin()
	s.ErrorIs(a.Start(s.ctx, tx, "1", other), dblock.ErrConflict)
	s.ErrorIs(tx.Commit(), sql.ErrTxDone)

	s.ErrorIs(s.transact(func(tx *sql.Tx) error { return errors.Join(a.Start(s.ctx, tx, "2", trip{}), errBoom) }), errBoom)
	_, err = a.Wait(s.ctx, "2")
	s.ErrorIs(err, dblock.ErrNotFound)
	s.NoError(together(4, func(int) error { return s.transact(func(tx *sql.Tx) error { return a.Start(s.ctx, tx, "2", other) }) }))
	s.worker(b.Work)
	state, err := a.Wait(s.ctx, "2")
	s.NoError(err)
	s.Equal([]string{"other", "do a", "do b"}, state.Calls)
}

func (s *Suite) TestRunsContextBoundsOnlyTheWait() {
	type key struct{}
	ctx, leave := context.WithCancel(context.WithValue(s.ctx, key{}, "value"))
	left := make(chan struct{})
	sc := new(script).on("do a", func(ctx context.Context, _ *sagaCall) error {
		leave()
		<-left
		if ctx.Value(key{}) != "value" {
			return errNo
		}
		return ctx.Err()
	})
	sg := s.saga(s.a, sc.steps("a", "b await"))
	_, err := sg.Run(ctx, "1", trip{})
	s.ErrorIs(err, context.Canceled)
	close(left)
	s.parked(1)
	s.worker(s.saga(s.b, sc.steps("a", "b await")).Work)
	s.NoError(sg.Signal(s.ctx, "1", "b", nil))
	_, err = sg.Wait(s.ctx, "1")
	s.NoError(err)
	s.Equal("do a, do b", sc.made())
}

func (s *Suite) TestASignalIsKeptAndComesOnce() {
	sc, i := new(script).fails("do c", errNo), s.inspector(s.b)
	sg := s.saga(s.b, sc.steps("a await", "b await", "c"), saga.KeepFor(time.Hour))
	s.ErrorIs(sg.Signal(s.ctx, "1", "a", nil), dblock.ErrNotFound)
	ended := make(chan []string, 1)
	go func() {
		state, _ := s.saga(s.a, sc.steps("a await", "b await", "c"), saga.KeepFor(time.Hour)).Run(s.ctx, "1", trip{})
		ended <- state.Calls
	}()
	info := s.stands(i, "1", saga.Waiting, 0)
	s.Equal("a await", fmt.Sprint(info.Step, " ", info.Action))
	for _, step := range []string{"c", "unknown", ""} {
		s.ErrorIs(sg.Signal(s.ctx, "1", step, nil), dblock.ErrInvalid)
	}
	s.ErrorIs(sg.Signal(s.ctx, "1", "a", make([]byte, 1<<20+1)), dblock.ErrInvalid)
	for _, signal := range [][2]string{{"b", " early"}, {"b", " early"}, {"a", " late"}} {
		s.NoError(sg.Signal(s.ctx, "1", signal[0], []byte(signal[1])))
	}
	s.Equal([]string{"do a late", "do b early", "undo b early", "undo a late"}, await(s, ended))
	s.NoError(sg.Signal(s.ctx, "1", "a", []byte(" late")))
	s.advance(2*time.Hour, s.b)
	s.reap()
	s.Zero(s.rows("dblock_sagas") + s.rows("dblock_saga_signals"))
}

func (s *Suite) TestTimeAndAbortRollBackOnlyASagaThatStillCan() {
	i := s.inspector(s.b)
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
		sc := new(script)
		sg := s.saga(s.a, sc.steps(c.steps...), saga.Deadline(c.deadline))
		stop := s.worker(sg.Work)
		s.startSaga(sg, c.id)
		s.stands(i, c.id, saga.Waiting, 0)
		if s.advance(61*time.Minute, s.a); c.id == "abort" {
			s.NoError(i.Abort(s.ctx, "trip", c.id))
		}
		s.Contains(s.stands(i, c.id, c.want, 0).Error, c.says)
		if c.want == saga.Aborted {
			s.Equal("do a, undo a", sc.made())
			s.ErrorIs(sg.Signal(s.ctx, c.id, "b", nil), dblock.ErrConflict)
			s.NoError(sg.Abort(s.ctx, c.id))
		} else {
			s.ErrorIs(sg.Abort(s.ctx, c.id), dblock.ErrConflict)
			s.NoError(sg.Signal(s.ctx, c.id, "b", nil))
			s.stands(i, c.id, saga.Done, 0)
		}
		s.ErrorIs(stop(), context.Canceled)
	}
}

func (s *Suite) TestAbortIsHeededUntilAPivotOrAConfirmIsCalled() {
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
		sc := new(script).on(c.during, func(ctx context.Context, _ *sagaCall) error {
			refusal = s.inspector(s.b).Abort(ctx, "trip", id)
			return nil
		})
		_, err := s.saga(s.a, sc.steps(c.steps...)).Run(s.ctx, id, trip{})
		s.ErrorIs(refusal, c.refusal)
		s.Equal(c.refusal == nil, errors.Is(err, saga.ErrAborted))
		s.Equal(c.want, sc.made())
	}
}

func (s *Suite) TestLoadASignalATimeoutAndAnAbortHaveOneOutcome() {
	steps := new(script).steps("a", "b await confirm")
	steps[1].AwaitTimeout = 30 * time.Millisecond
	a, b := s.saga(s.a, steps), s.saga(s.b, steps)
	s.worker(a.Work)
	s.worker(b.Work)
	s.NoError(together(24, func(n int) error {
		id := fmt.Sprint(n)
		if err := s.transact(func(tx *sql.Tx) error { return a.Start(s.ctx, tx, id, trip{}) }); err != nil {
			return err
		}
		time.Sleep(time.Duration(n) * 4 * time.Millisecond)
		signalled := background(func() error { return a.Signal(s.ctx, id, "b", nil) })
		time.Sleep(time.Duration(n%4) * 5 * time.Millisecond)
		aborted, signal := b.Abort(s.ctx, id), <-signalled
		state, err := b.Wait(s.ctx, id)
		switch got := strings.Join(state.Calls, ", "); {
		case err == nil && signal == nil && errors.Is(aborted, dblock.ErrConflict) && got == "do a, do b, confirm b":
		case errors.Is(err, saga.ErrAborted) && aborted == nil && slices.Contains([]string{"", "do a, undo a", "do a, do b, undo b, undo a"}, got):
		default:
			return fmt.Errorf("%q: %w", got, errors.Join(err, signal, aborted))
		}
		return nil
	}))
}

func (s *Suite) TestAnUndoThatFailsForHoursIsStuckUntilItIsMended() {
	events := make(chan dblock.Event, 100)
	store := s.store(dblock.WithObserver(func(e dblock.Event) {
		if e.Kind == dblock.EventSaga && e.Run == "mends" {
			events <- e
		}
	}))
	sc, i := new(script).fails("do b", errNo).fails("undo a", errBoom), s.inspector(s.b)
	sg := s.saga(store, sc.steps("a slow", "b"))
	s.worker(sg.Work)
	for _, id := range []string{"mends", "retried", "by hand"} {
		s.startSaga(sg, id)
	}
	for attempts, standing := range []saga.Standing{saga.Undoing, saga.Undoing, saga.Stuck, saga.Stuck} {
		s.advance(min(time.Duration(attempts), 1)*time.Hour, store, s.b)
		for _, id := range []string{"mends", "retried", "by hand"} {
			s.Equal(attempts+1, s.stands(i, id, standing, attempts+1).Attempts)
		}
	}
	s.Equal(dblock.RunRetrying, await(s, events).State)
	s.logged("a saga is stuck")
	s.startSaga(s.saga(s.a, sc.steps("b await")), "waits")
	s.parked(1)
	infos, err := i.List(s.ctx, "", "", 10)
	s.NoError(err)
	s.Len(infos, 4)
	s.WithinDuration(time.Now().Add(4*time.Hour), infos[0].Next, time.Minute)
	s.Equal(saga.Info{Name: "trip", ID: "mends", Standing: saga.Stuck, Step: "a", Action: saga.Undo, Attempts: 4, Error: `step "a": boom`, Started: infos[0].Started, Next: infos[0].Next}, infos[0])
	s.Equal(saga.Waiting, infos[3].Standing)
	stats, err := i.Stats(s.ctx)
	s.NoError(err)
	s.Equal([]saga.Stats{{Name: "trip", Standing: saga.Stuck, Count: 3, Oldest: infos[0].Started}, {Name: "trip", Standing: saga.Waiting, Count: 1, Oldest: infos[3].Started}}, stats)

	s.ErrorIs(i.MarkDone(s.ctx, "trip", "by hand", "a", saga.Do), dblock.ErrConflict)
	s.NoError(i.MarkDone(s.ctx, "trip", "by hand", "a", saga.Undo))
	s.stands(i, "by hand", saga.Aborted, 0)
	_, history, err := i.History(s.ctx, "trip", "by hand")
	s.NoError(err)
	var timeline string
	for _, e := range history {
		timeline += fmt.Sprintf("%s|%s|%s|%d|%s\n", e.Action, e.Step, e.Outcome, e.Attempts, e.Detail)
	}
	s.Equal("do|a|succeeded|1|\ndo|b|refused|1|no\n||rolling back|0|step \"b\": no\nundo|a|failed|4|boom\nundo|a|marked done|1|b\n||rolled back|0|\n", timeline)

	sc.on("undo a", nil)
	s.NoError(i.Retry(s.ctx, "trip", "retried"))
	s.stands(i, "retried", saga.Aborted, 0)
	s.ErrorIs(i.Retry(s.ctx, "trip", "retried"), dblock.ErrConflict)
	s.advance(time.Hour, store)
	s.ErrorIs(await(s, events).Err, saga.ErrAborted)
}

// saga starts one, and never returns from its second step.
func (a *actor) saga() error {
	sg, err := saga.Open(a.ctx, a.store, "trip", new(script).on("do b", func(context.Context, *sagaCall) error {
		fmt.Println("in b")
		a.cues.Scan()
		return errBoom
	}).steps("a", "b"), saga.TTL(time.Second))
	if err == nil {
		_, err = sg.Run(a.ctx, a.args[0], trip{})
	}
	return err
}

func (s *Suite) TestAnotherProcessFinishesASagaWhoseOwnHasDied() {
	sc := new(script).on("do b", func(_ context.Context, c *sagaCall) error { return saga.Refuse(fmt.Errorf("attempt %d", c.Attempt)) })
	sg := s.saga(s.a, sc.steps("a", "b"))
	for _, id := range []string{"run", "work"} {
		c := s.spawn("saga", id)
		s.Equal("in b", c.line())
		c.kill()
		finish := func() (trip, error) { return sg.Run(s.ctx, id, trip{}) }
		if id == "work" {
			s.worker(sg.Work)
			finish = func() (trip, error) { return sg.Wait(s.ctx, id) }
		}
		state, err := finish()
		s.ErrorContains(err, "attempt 2")
		s.Equal([]string{"do a", "undo b", "undo a"}, state.Calls, "the first attempt's outcome is unknown")
	}
}

func (s *Suite) TestALateWriteFromAnEarlierDriverChangesNothing() {
	store, tap := s.tapped()
	entered, wake := make(chan context.Context, 1), make(chan struct{})
	slow := new(script).on("do a", func(ctx context.Context, _ *sagaCall) error {
		entered <- ctx
		<-wake
		return errNo
	})
	old := s.saga(store, slow.steps("a", "b await"), saga.TTL(time.Second))
	s.startSaga(old, "1")
	stop := s.worker(old.Work)
	first := await(s, entered)
	tap.Intercept(faults.DropRequest)
	sg := s.saga(s.b, new(script).on("do a", func(context.Context, *sagaCall) error {
		if first.Err() == nil {
			return saga.Refuse(errors.New("two drivers"))
		}
		tap.Intercept(nil)
		close(wake)
		_ = stop()
		return nil
	}).steps("a", "b await"))
	s.worker(sg.Work)
	s.parked(1)
	s.NoError(sg.Signal(s.ctx, "1", "b", nil))
	state, err := sg.Wait(s.ctx, "1")
	s.NoError(err)
	s.Equal([]string{"do a", "do b"}, state.Calls)
}

func (s *Suite) TestALocalStepHasItsEffectOnceWhateverIsLost() {
	s.exec(`CREATE TABLE effects (n BIGINT)`)
	store, tap := s.tapped()
	write := func(ctx context.Context, c *sagaCall) error {
		_, err := c.Tx.ExecContext(ctx, `INSERT INTO effects VALUES (1)`)
		return err
	}
	sc := new(script).on("do a", write).on("do c", write).on("do d", func(ctx context.Context, c *sagaCall) error { return errors.Join(write(ctx, c), errNo) })
	sg := s.saga(store, sc.on("undo a", write).steps("a local", "b", "c local", "d local"))
	var commits atomic.Int64
	tap.Intercept(func(st faults.Statement) error {
		if !st.Commits || !strings.Contains(st.SQL, "dblock_sagas") {
			return st.Run()
		}
		return []func(faults.Statement) error{faults.DropReply, faults.DropRequest, func(st faults.Statement) error { return st.Run() }}[commits.Add(1)%3](st)
	})
	for n := range 3 {
		state, err := sg.Run(s.ctx, fmt.Sprint(n), trip{})
		s.ErrorIs(err, saga.ErrAborted)
		s.Equal([]string{"do a", "do b", "do c", "undo c", "undo b", "undo a"}, state.Calls)
		s.Equal(3*(n+1), s.rows("effects"))
	}
	s.Equal(3, strings.Count(strings.ReplaceAll(sc.made(), "undo b", ""), "do b"), "a lost reply repeats no call: %s", sc.made())
}

func (s *Suite) TestADeployRunsNoStepUnderAnothersName() {
	old, changed, i := new(script), new(script), s.inspector(s.a)
	before := s.saga(s.a, old.steps("a", "b", "c"))
	s.startSaga(before, "reordered")
	stop := s.worker(s.saga(s.b, changed.steps("added", "c await", "b pivot", "a")).Work)
	s.Contains(s.stands(i, "reordered", saga.Stuck, 0).Error, `the Undo or the Confirm of the step "b"`)
	s.ErrorIs(stop(), context.Canceled)
	stop = s.worker(s.saga(s.b, changed.steps("added", "c await", "b confirm", "a")).Work)
	s.stands(i, "reordered", saga.Done, 0)
	s.Equal("do a, do b, do c", changed.made())
	s.ErrorIs(stop(), context.Canceled)

	renamed := new(script)
	s.worker(s.saga(s.b, renamed.steps("a", "B", "c")).Work)
	s.startSaga(before, "renamed")
	s.Contains(s.stands(i, "renamed", saga.Stuck, 0).Error, `does not have the step "b"`)
	s.worker(before.Work)
	s.stands(i, "renamed", saga.Done, 0)
	s.Empty(renamed.made())
}

func (s *Suite) TestAStateThatNoLongerDecodesStopsOnlyItsSaga() {
	earlier, err := saga.Open(s.ctx, s.a, "trip", []saga.Step[map[string]int]{{Name: "a", Do: func(context.Context, *saga.Call[map[string]int]) error { return nil }}})
	s.NoError(err)
	s.NoError(s.transact(func(tx *sql.Tx) error { return earlier.Start(s.ctx, tx, "old", map[string]int{"Calls": 7654321}) }))
	sg, i := s.saga(s.b, new(script).steps("a")), s.inspector(s.a)
	s.startSaga(sg, "new")
	s.worker(sg.Work)
	s.Contains(s.stands(i, "old", saga.Stuck, 0).Error, "does not decode")
	s.stands(i, "new", saga.Done, 0)
	state, err := earlier.Run(s.ctx, "old", map[string]int{"Calls": 7654321})
	s.NoError(err)
	s.Equal(7654321, state["Calls"])
	s.NotContains(s.log.String(), "7654321")
}

func (s *Suite) TestShutdownLetsASagasCallFinishAndStartsNoOther() {
	entered, finish := make(chan struct{}), make(chan struct{})
	sc := new(script).on("do a", func(ctx context.Context, _ *sagaCall) error {
		close(entered)
		<-finish
		return ctx.Err()
	})
	sg := s.saga(s.a, sc.steps("a", "b"))
	ran := background(func() error { _, err := sg.Run(s.ctx, "1", trip{}); return err })
	await(s, entered)
	stopped := background(func() error { return s.a.Shutdown(s.ctx) })
	s.until("it is stopping", func() bool { return errors.Is(s.a.Do(s.ctx, "x", nothing), dblock.ErrClosed) })
	close(finish)
	s.NoError(await(s, stopped))
	s.ErrorIs(await(s, ran), dblock.ErrClosed)
	s.Equal("do a", sc.made())
	state, err := s.saga(s.b, sc.fails("do b", errNo).steps("a", "b")).Run(s.ctx, "1", trip{})
	s.ErrorIs(err, saga.ErrAborted)
	s.Equal([]string{"do a", "undo a"}, state.Calls)
}

func (s *Suite) TestLoadSagasShareCommitsAndWaitForFree() {
	store, tap := s.tapped()
	n := s.scaled(400)
	sg := s.saga(store, new(script).steps("a", "b", "c await"))
	tap.Intercept(func(st faults.Statement) error {
		if st.Commits {
			time.Sleep(5 * time.Millisecond) // as on a real disk
		}
		return st.Run()
	})
	tap.Writes.Store(0)
	ctx, leave := context.WithCancel(s.ctx)
	ran := background(func() error {
		return together(n, func(i int) error { _, err := sg.Run(ctx, fmt.Sprint(i), trip{}); return err })
	})
	s.parked(n)
	s.Less(tap.Writes.Load(), int64(n), "alone, each takes three")
	leave()
	s.ErrorIs(await(s, ran), context.Canceled)
	s.Zero(s.number(`SELECT COUNT(*) FROM dblock_sagas WHERE holder <> 0`))
}

func (s *Suite) TestBadSagasAreRefusedByName() {
	good := new(script).steps("a")[0]
	for cause, spoil := range map[string]func(*saga.Step[trip]){
		"an earlier step": func(st *saga.Step[trip]) { st.Name = "a" }, "name is empty": func(st *saga.Step[trip]) { st.Name = "" },
		"no Do": func(st *saga.Step[trip]) { st.Do = nil }, "Pivot": func(st *saga.Step[trip]) { st.Pivot = true },
		"no Await": func(st *saga.Step[trip]) { st.AwaitTimeout = 1 }, "Timeout": func(st *saga.Step[trip]) { st.Timeout = -1 },
		"Backoff": func(st *saga.Step[trip]) { st.Backoff = []time.Duration{-1} },
	} {
		bad := good
		bad.Name = "b"
		spoil(&bad)
		_, err := saga.Open(s.ctx, s.a, "trip", []saga.Step[trip]{good, bad})
		s.ErrorIs(err, dblock.ErrInvalid)
		s.ErrorContains(err, cause)
		s.ErrorContains(err, fmt.Sprintf("step 2, %q", bad.Name))
	}
	_, err := saga.Open[trip](s.ctx, s.a, "trip", nil)
	s.ErrorIs(err, dblock.ErrInvalid)
	for _, o := range []saga.Option{nil, saga.Deadline(0), saga.KeepFor(0), saga.Workers(0), saga.TTL(0)} {
		_, err := saga.Open(s.ctx, s.a, "trip", []saga.Step[trip]{good}, o)
		s.ErrorIs(err, dblock.ErrInvalid)
	}
	sg := s.saga(s.a, []saga.Step[trip]{good})
	_, err = sg.Run(s.ctx, "", trip{})
	s.ErrorIs(err, dblock.ErrInvalid)
	_, err = sg.Run(s.ctx, "1", trip{Calls: []string{strings.Repeat("x", 1<<20)}})
	s.ErrorIs(err, dblock.ErrInvalid)
	odd, err := saga.Open(s.ctx, s.a, "odd", []saga.Step[func()]{{Name: "a", Do: func(context.Context, *saga.Call[func()]) error { return nil }}})
	s.NoError(err)
	_, err = odd.Run(s.ctx, "1", func() {})
	s.ErrorContains(err, "does not encode")
	s.ErrorIs(sg.Abort(s.ctx, "1"), dblock.ErrNotFound)
	s.Zero(s.rows("dblock_sagas"))
}

// sagasUnderSession is a core of these tests, as messagesUnderSession is of those.
func (s *Suite) sagasUnderSession() {
	sg := s.saga(s.a, new(script).steps("a local", "b await"))
	stop := s.worker(sg.Work)
	s.NoError(together(4, func(i int) error {
		_, err := s.saga(s.a, new(script).steps("a", "b")).Run(s.ctx, fmt.Sprint(i), trip{})
		return err
	}))
	s.startSaga(sg, "id")
	s.startSaga(sg, "id")
	s.NoError(sg.Signal(s.ctx, "id", "b", nil))
	state, err := sg.Wait(s.ctx, "id")
	s.NoError(err)
	s.Equal([]string{"do a", "do b"}, state.Calls)
	s.ErrorIs(stop(), context.Canceled)
}

func (s *Suite) TestASignalOutlastsAReadOfItThatFails() {
	store, tap := s.tapped()
	sg := s.saga(store, new(script).steps("a await"))
	s.startSaga(sg, "1")
	s.NoError(sg.Signal(s.ctx, "1", "a", []byte("!")))
	var reads atomic.Int64
	tap.Intercept(func(st faults.Statement) error {
		if strings.Contains(st.SQL, "saga_signals") && reads.Add(1) < 10 {
			return faults.ErrCut
		}
		return st.Run()
	})
	state, err := sg.Run(s.ctx, "1", trip{})
	s.NoError(err)
	s.Equal([]string{"do a!"}, state.Calls)
}

func (s *Suite) TestALocalStepWhoseTransactionHasEndedIsNotTakenForDone() {
	i := s.inspector(s.b)
	sc := new(script).on("do a", func(_ context.Context, c *sagaCall) error { return c.Tx.Commit() })
	sg := s.saga(s.a, sc.steps("a local"))
	s.startSaga(sg, "committed")
	s.worker(sg.Work)
	s.Contains(s.stands(i, "committed", saga.Stuck, 1).Error, "ended Call.Tx")
	s.advance(1000*time.Hour, s.a)

	sc.on("do a", func(ctx context.Context, c *sagaCall) error {
		// Each leaves the transaction as an error that ends it would.
		_, _ = c.Tx.ExecContext(ctx, map[bool]string{true: `SELECT 1 / 0`, false: `ROLLBACK`}[s.engine == testdb.Postgres])
		return nil
	})
	_, err := sg.Run(s.ctx, "ignored", trip{})
	s.ErrorIs(err, saga.ErrAborted)
	s.Equal("do a, do a, do a", sc.made())
}
