package suite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/outbox"
)

// These tests are of what becomes of a delivery that fails, is completed, or is cut short.

// effect writes a row and completes the delivery, in db.
func (s *Suite) effect(ctx context.Context, db *sql.DB, d *outbox.Delivery) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, `INSERT INTO effects VALUES (1)`); err != nil {
		return err
	}
	if err := d.Complete(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (s *Suite) dead(box *outbox.Box) map[string]outbox.Failure {
	failures, err := box.Dead(s.ctx, "t", "g", 100)
	s.NoError(err)
	byID := map[string]outbox.Failure{}
	for _, f := range failures {
		byID[f.ID] = f
	}
	return byID
}

func (s *Suite) TestEveryKindOfFailureUsesAnAttemptAndIsRecorded() {
	events := make(chan dblock.Event, 100)
	box := s.box(s.store(dblock.WithObserver(func(e dblock.Event) {
		if e.Kind == dblock.EventDelivery && (e.Run == "error" || e.Run == "fine") {
			events <- e
		}
	})))
	s.consume(box, func(ctx context.Context, d *outbox.Delivery) error {
		switch d.ID {
		case "panic":
			panic("ouch")
		case "exit":
			runtime.Goexit()
		case "nil pointer":
			return fmt.Errorf("wrapped: %w", (*os.PathError)(nil))
		case "timeout":
			<-ctx.Done()
			return ctx.Err()
		case "text":
			return errors.New("a\x00b\xff" + strings.Repeat("é", 1<<19))
		case "error":
			return errBoom
		}
		return nil
	}, outbox.Backoff(0, time.Millisecond), outbox.Timeout(20*time.Millisecond), outbox.Workers(2))
	s.NoError(box.PublishNow(s.ctx, append(messages("panic", "exit", "nil pointer", "timeout", "text", "fine"), outbox.Message{Topic: "t", ID: "error", Payload: []byte("private")})...))
	s.settles(box, 0, 6)
	dead := s.dead(box)
	for id, says := range map[string]string{"panic": "ouch", "exit": "goroutine", "nil pointer": "panicked", "timeout": "deadline", "text": `a\0bé`, "error": "boom"} {
		s.Equal(3, dead[id].Attempts, id)
		s.Contains(dead[id].Error, says)
		s.True(utf8.ValidString(dead[id].Error) && len(dead[id].Error) <= 1024)
	}
	var seen []string
	for range 4 {
		e := await(s, events)
		seen = append(seen, fmt.Sprintln(e.Name, e.Group, e.Run, e.Attempt, e.State, e.Err))
	}
	s.ElementsMatch([]string{"t g fine 1 succeeded <nil>\n", "t g error 1 retrying boom\n", "t g error 2 retrying boom\n", "t g error 3 failed boom\n"}, seen)
	s.logged("a message is dead")
	s.NotContains(s.log.String(), "private")
}

func (s *Suite) TestTheDefaultPausesAddUpToAboutADay() {
	box, attempts := s.box(s.a), make(chan int, 100)
	s.consume(box, func(_ context.Context, d *outbox.Delivery) error {
		attempts <- d.Attempt
		return errBoom
	})
	s.publish(box, "1")
	var total time.Duration
	for n := await(s, attempts); ; n = await(s, attempts) {
		s.until("the failure is recorded", func() bool {
			return s.number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 1 AND attempts = ?`, n) == 0
		})
		if len(s.dead(box)) > 0 {
			break
		}
		due := time.UnixMicro(s.number(`SELECT due FROM dblock_outbox_deliveries`))
		pause := max(time.Until(due)-total, 0)
		total += pause
		s.advance(pause+time.Millisecond, s.a)
	}
	s.InDelta(24, total.Hours(), 3)
}

func (s *Suite) TestAKeyWaitsForAHandlerThatHasTimedOut() {
	box, got, finish := s.box(s.a), make(chan string, 10), make(chan struct{})
	for _, b := range []*outbox.Box{box, s.box(s.b)} {
		s.consume(b, func(ctx context.Context, d *outbox.Delivery) error {
			if d.ID == "k/1" && d.Attempt == 1 {
				<-ctx.Done()
				got <- "timed out"
				<-finish
				return ctx.Err()
			}
			got <- d.ID
			return nil
		}, outbox.Timeout(10*time.Millisecond), outbox.Backoff(0))
	}
	s.publish(box, "k/1", "k/2")
	s.Equal("timed out", await(s, got))
	s.publish(box, "free")
	s.Equal("free", await(s, got))
	close(finish)
	s.Equal([]string{"k/1", "k/2"}, s.next(got, 2))
}

func (s *Suite) TestAHandlerMayTakeManyTTLs() {
	const ttl = time.Second
	box, got, finish := s.box(s.a), make(chan string, 100), make(chan struct{})
	for _, b := range []*outbox.Box{box, s.box(s.b)} {
		s.consume(b, func(ctx context.Context, d *outbox.Delivery) error {
			if got <- d.ID; d.ID == "slow/1" {
				<-finish
			}
			return ctx.Err()
		}, outbox.TTL(ttl), outbox.Workers(1))
	}
	s.publish(box, "a", "b", "slow/1", "slow/2", "c", "d")
	s.ElementsMatch([]string{"a", "b", "slow/1", "c", "d"}, s.next(got, 5), "what was taken ahead is handed back")
	for i := range 8 {
		time.Sleep(ttl / 2)
		s.publish(box, fmt.Sprint("other/", i))
		s.Equal(fmt.Sprint("other/", i), await(s, got))
	}
	close(finish)
	s.Equal("slow/2", await(s, got))
}

func (s *Suite) TestOneOfTenProcessesMakesARetry() {
	box, got := s.box(s.a), make(chan string, 100)
	stop := s.consume(box, func(context.Context, *outbox.Delivery) error { return errBoom }, outbox.Backoff(time.Hour))
	s.publish(box, "1")
	s.logged("a delivery failed")
	s.ErrorIs(stop(), context.Canceled)
	stores := s.stores(10)
	s.advance(time.Hour, stores...)
	for _, store := range stores {
		b := s.box(store)
		s.worker(func(ctx context.Context) error { return b.Consume(ctx, "t", "g", idsTo(got)) })
	}
	s.settles(box, 0, 0)
	s.Len(got, 1)
}

func (s *Suite) TestCompleteMakesAnEffectOnce() {
	s.exec(`CREATE TABLE effects (n BIGINT)`)
	box := s.box(s.storeOn(s.with(map[bool]string{true: "clientFoundRows=true", false: "pool_max_conns=8"}[s.engine.Dialect().String() == "mysql"]).Open(s.T())))
	lossy, tap := s.tappedDB()
	var starts sync.Map
	problems, kept := make(chan error, 10), make(chan *outbox.Delivery, 1)
	s.consume(box, func(ctx context.Context, d *outbox.Delivery) error {
		starts.Store(d.ID, d.Attempt)
		switch {
		case d.ID == "k/twice":
			err := together(4, func(int) error { return s.effect(ctx, s.db, d) })
			problems <- err
			return err
		case d.ID == "k/reply lost":
			tap.Once(faults.DropReply)
			return s.effect(ctx, lossy, d)
		case d.ID == "k/rolled back" && d.Attempt == 1:
			kept <- d
			_ = s.transact(func(tx *sql.Tx) error { return errors.Join(d.Complete(ctx, tx), errBoom) })
			return nil
		case d.ID == "k/rolled back":
			problems <- s.effect(ctx, s.db, <-kept)
		}
		return errors.Join(s.effect(ctx, s.db, d), dblock.Permanent(errBoom))
	}, outbox.Backoff(0))
	s.publish(box, "k/twice", "k/reply lost", "k/rolled back", "k/error after")
	s.ErrorIs(await(s, problems), dblock.ErrConflict)
	s.ErrorIs(await(s, problems), dblock.ErrLost, "an earlier attempt is too late")
	s.settles(box, 0, 0)
	s.Equal(4, s.rows("effects"))
	for id, want := range map[string]int{"k/twice": 1, "k/reply lost": 1, "k/rolled back": 2, "k/error after": 1} {
		attempts, _ := starts.Load(id)
		s.Equal(want, attempts, id)
	}
}

func (s *Suite) TestATransactionThatOutlivesItsHandlerDecides() {
	if !s.onServer() {
		s.T().Skip("SQLite has one writer")
	}
	box, got, open := s.box(s.a), make(chan string, 10), make(chan *sql.Tx)
	s.consume(box, func(ctx context.Context, d *outbox.Delivery) error {
		if !strings.HasSuffix(d.ID, "/open") || d.Attempt > 1 {
			got <- d.ID
			return nil
		}
		tx, err := s.db.BeginTx(s.ctx, nil)
		if err == nil {
			err = d.Complete(ctx, tx)
		}
		open <- tx
		return err
	}, outbox.Backoff(0))
	for _, key := range []string{"commit", "rollback"} {
		s.publish(box, key+"/open", key+"/next")
		tx := await(s, open)
		s.publish(box, "free")
		s.Equal("free", await(s, got))
		if key == "commit" {
			s.NoError(tx.Commit())
		} else {
			s.NoError(tx.Rollback())
			s.Equal("rollback/open", await(s, got))
		}
		s.Equal(key+"/next", await(s, got))
	}
}

func (s *Suite) TestDoneStaysDoneWhenAnEarlierHandlerWakes() {
	s.exec(`CREATE TABLE effects (n BIGINT)`)
	store, tap := s.tapped()
	started, wake, late := make(chan context.Context, 1), make(chan struct{}), make(chan error, 1)
	stop := s.consume(s.box(store), func(ctx context.Context, d *outbox.Delivery) error {
		started <- ctx
		<-wake
		late <- s.effect(s.ctx, s.db, d)
		return dblock.Permanent(errBoom)
	}, outbox.TTL(time.Second))
	box := s.box(s.b)
	s.publish(box, "1")
	first := await(s, started)
	tap.Intercept(faults.DropRequest)
	overlapped := make(chan bool, 1)
	s.consume(box, func(ctx context.Context, d *outbox.Delivery) error {
		overlapped <- first.Err() == nil
		return s.effect(ctx, s.db, d)
	})
	s.False(await(s, overlapped), "a context ends before anybody else is given its work")
	s.settles(box, 0, 0)
	tap.Intercept(nil)
	close(wake)
	s.ErrorIs(await(s, late), dblock.ErrLost)
	s.ErrorIs(stop(), context.Canceled)
	s.settles(box, 0, 0)
	s.Equal(1, s.rows("effects"))
}

func (s *Suite) TestATurnWhoseReplyIsLostStrandsNothing() {
	store, tap := s.tapped()
	box, attempts := s.box(store), make(chan int, 100)
	s.NoError(box.Subscribe(s.ctx, "t", "g"))
	var turns atomic.Int64
	tap.Intercept(func(st faults.Statement) error {
		if st.Commits && strings.Contains(st.SQL, "dblock_outbox") && turns.Add(1)%3 == 1 {
			return faults.DropReply(st)
		}
		return st.Run()
	})
	s.publish(s.box(s.b), "k/1", "k/2", "k/3", "a", "b", "c")
	s.worker(func(ctx context.Context) error {
		return box.Consume(ctx, "t", "g", func(_ context.Context, d *outbox.Delivery) error {
			attempts <- d.Attempt
			return nil
		}, outbox.Workers(2))
	})
	s.settles(s.box(s.b), 0, 0)
	s.Len(attempts, 6)
	for range 6 {
		s.Equal(1, <-attempts)
	}
}

func (s *Suite) TestPublishNowSaysWhenItCannotTell() {
	store, tap := s.tapped()
	box := s.box(store)
	tap.Once(faults.DropReply)
	s.ErrorIs(box.PublishNow(s.ctx, messages("1")...), dblock.ErrUnknownOutcome)
	s.Equal(1, s.rows("dblock_outbox"), "it is not repeated")
}

func (s *Suite) TestStoppingUsesNoAttempt() {
	box := s.box(s.b)
	for _, how := range []string{"cancel", "close", "shutdown", "shutdown, and a lock"} {
		store, started, finish := s.store(), make(chan string, 100), make(chan struct{})
		stop := s.consume(s.box(store), func(ctx context.Context, d *outbox.Delivery) error {
			if d.ID == "quick" {
				return nil
			}
			started <- d.ID
			select {
			case <-finish:
				if how == "shutdown, and a lock" {
					return store.Do(s.ctx, "x", nothing) // only the handler's own context would be let in
				}
			case <-ctx.Done():
			}
			return ctx.Err()
		}, outbox.Workers(1), outbox.Backoff())
		s.publish(box, "quick", "1", "2", "3")
		s.Equal("1", await(s, started))
		want := []string{"1", "2", "3"}
		switch how {
		case "close":
			s.NoError(store.Close())
		case "shutdown", "shutdown, and a lock":
			done := background(func() error { return store.Shutdown(s.ctx) })
			s.until("it is stopping", func() bool { return errors.Is(store.Do(s.ctx, "x", nothing), dblock.ErrClosed) })
			close(finish)
			s.NoError(await(s, done))
		}
		if how == "shutdown" {
			want = want[1:]
		}
		s.Error(stop())
		s.Empty(started)

		got := make(chan string, 10)
		stop = s.consume(box, func(_ context.Context, d *outbox.Delivery) error {
			got <- strings.Repeat(d.ID, d.Attempt)
			return nil
		})
		s.ElementsMatch(want, s.next(got, len(want)), how)
		s.settles(box, 0, 0)
		s.ErrorIs(stop(), context.Canceled)
	}
}

// consume prints what it is given, and exits at the message "poison".
func (a *actor) consume() error {
	box, err := outbox.Open(a.ctx, a.store)
	if err != nil {
		return err
	}
	go func() {
		for stats, _ := box.Stats(a.ctx); len(stats) == 0 || stats[0].Pending > 0; stats, _ = box.Stats(a.ctx) {
			time.Sleep(50 * time.Millisecond)
		}
		fmt.Println("drained")
		os.Exit(0)
	}()
	return box.Consume(a.ctx, "t", "g", func(_ context.Context, d *outbox.Delivery) error {
		if d.ID == "poison" {
			time.Sleep(20 * time.Millisecond)
			os.Exit(3)
		}
		time.Sleep(60 * time.Millisecond) // so that it dies with the poison, unless that runs alone
		fmt.Println(d.ID)
		return nil
	}, outbox.TTL(time.Second), outbox.Backoff())
}

func (s *Suite) TestAMessageThatKillsItsProcessEndsUpDeadAlone() {
	box := s.box(s.a)
	s.NoError(box.Subscribe(s.ctx, "t", "g"))
	s.publish(box, "a", "k/1", "poison", "k/2", "b")
	var got []string
	for lives := 0; !slices.Contains(got, "drained"); lives++ {
		s.Less(lives, 6)
		for c := s.spawn("consume"); c.lines.Scan(); {
			got = append(got, c.lines.Text())
		}
	}
	s.Subset(got, []string{"a", "k/1", "k/2", "b"})
	dead := s.dead(box)
	s.Len(dead, 1)
	s.Contains(dead["poison"].Error, "died")
}

func (s *Suite) TestLoadConsumersSitOutTheDatabase() {
	if !s.onServer() {
		s.T().Skip("this is for servers")
	}
	server, admin := s.engine.Private(s.T())
	s.use(admin)
	box, got := s.box(s.a), make(chan string, 100)
	_, limited := admin.WithoutDDL(s.T())
	s.consume(s.box(s.storeOn(limited.Open(s.T()), dblock.WithoutMigrations())), idsTo(got), outbox.TTL(time.Second), outbox.Backoff())
	delayed := func(id string) {
		s.until("it is published", func() bool {
			return box.PublishNow(s.ctx, outbox.Message{Topic: "t", ID: id, Delay: 500 * time.Millisecond}) == nil
		})
	}
	arrives := func(id string) {
		s.until(id+" has come", func() bool { return await(s, got) == id })
	}
	delayed("restart")
	server.Kill()
	time.Sleep(1500 * time.Millisecond)
	s.NoError(server.Restart())
	arrives("restart")

	delayed("read-only")
	s.NoError(admin.Exec(s.engine.ReadOnly(true)...))
	time.Sleep(1500 * time.Millisecond)
	s.NoError(admin.Exec(s.engine.ReadOnly(false)...))
	arrives("read-only")
}

func (s *Suite) TestARelayOutlastsItsBrokerAndKeepsOrder() {
	box := s.box(s.a)
	var mu sync.Mutex
	down, failures, widest := true, 0, 0
	got := map[string][]string{}
	s.NoError(box.Subscribe(s.ctx, "t", "g"))
	want := map[string][]string{}
	for n := range 30 {
		for _, key := range []string{"a", "b", "c"} {
			want[key] = append(want[key], fmt.Sprint(key, "/", n))
			s.publish(box, want[key][n])
		}
	}
	s.worker(func(ctx context.Context) error {
		return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
			mu.Lock()
			defer mu.Unlock()
			if widest = max(widest, len(batch)); down {
				failures++
				return errBoom
			}
			for _, m := range batch {
				got[m.Key] = append(got[m.Key], m.ID)
			}
			return nil
		}, outbox.Backoff(time.Millisecond, 2*time.Millisecond), outbox.BatchSize(8), outbox.Workers(2))
	})
	s.until("the pauses have run out", func() bool {
		mu.Lock()
		defer mu.Unlock()
		down = failures < 30
		return !down
	})
	s.settles(box, 0, 0)
	mu.Lock()
	defer mu.Unlock()
	s.Equal(want, got)
	s.True(widest > 3 && widest <= 8, "a batch has several of a key, up to its size: %d", widest)
}

func (s *Suite) TestARelayTriesARefusedBatchSingly() {
	box, got := s.box(s.a), make(chan string, 100)
	s.publish(box, "k/1", "k/bad", "k/3", "a", "b", "panic")
	s.worker(func(ctx context.Context) error {
		return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
			if slices.ContainsFunc(batch, func(m outbox.Message) bool { return m.ID == "panic" }) {
				panic("ouch")
			}
			if slices.ContainsFunc(batch, func(m outbox.Message) bool { return m.ID == "k/bad" }) {
				return dblock.Permanent(errBoom)
			}
			for _, m := range batch {
				got <- m.ID
			}
			return nil
		}, outbox.Backoff(0, 0))
	})
	s.ElementsMatch([]string{"k/1", "a", "b"}, s.next(got, 3))
	s.settles(box, 1, 2)
	s.Contains(s.dead(box), "k/bad")
	s.Empty(got)
}

func (s *Suite) TestAConsumerReportsATableThatIsMissing() {
	box := s.box(s.a)
	s.NoError(box.Subscribe(s.ctx, "t", "g"))
	s.exec(`DROP TABLE dblock_outbox`)
	s.ErrorIs(box.Consume(s.ctx, "t", "g", idsTo(nil)), dblock.ErrSchema)
}

func (s *Suite) TestAHandlerThatIgnoresACompleteThatFailedHasNotSucceeded() {
	s.exec(`CREATE TABLE effects (n BIGINT)`)
	store := s.store()
	stop := s.consume(s.box(store), func(_ context.Context, d *outbox.Delivery) error {
		_ = store.Close()
		s.Assert().ErrorIs(s.effect(s.ctx, s.db, d), dblock.ErrLost)
		return nil
	})
	box := s.box(s.b)
	s.publish(box, "1")
	s.logged("a delivery failed")
	s.Error(stop())
	s.settles(box, 1, 0)
}
