package outbox_test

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
	"testing"
	"time"
	"unicode/utf8"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

// These tests are of what becomes of a delivery that fails, is completed, or is cut short.

// writeAndComplete writes a row and completes the delivery, in db.
func writeAndComplete(ctx context.Context, db *sql.DB, delivery *outbox.Delivery) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, `INSERT INTO effects VALUES (1)`); err != nil {
		return err
	}
	if err := delivery.Complete(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Each message's ID says how its handler fails.
func TestEveryKindOfFailureUsesAnAttemptAndIsRecorded(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		events := make(chan dblock.Event, 100)
		box := open(env, env.Store(dblock.WithObserver(func(event dblock.Event) {
			if event.Kind == dblock.EventDelivery && (event.Run == "error" || event.Run == "fine") {
				events <- event
			}
		})))

		subscribeAndConsume(env, box, func(ctx context.Context, delivery *outbox.Delivery) error {
			switch delivery.ID {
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

		all := messages("panic", "exit", "nil pointer", "timeout", "text", "fine")
		all = append(all, outbox.Message{Topic: "t", ID: "error", Payload: []byte("private")})
		env.NoError(box.PublishNow(env.Ctx, all...))
		awaitBacklog(env, box, "g", 0, 6)
		dead := deadLetters(env, box)
		for id, says := range map[string]string{
			"panic":       "ouch",
			"exit":        "goroutine",
			"nil pointer": "panicked",
			"timeout":     "deadline",
			"text":        `a\0bé`,
			"error":       "boom",
		} {
			env.Equal(3, dead[id].Attempts, id)
			env.Contains(dead[id].Error, says)
			env.True(utf8.ValidString(dead[id].Error) && len(dead[id].Error) <= 1024)
		}

		var seen []string
		for range 4 {
			event := harness.Await(env, events)
			seen = append(seen, fmt.Sprintln(event.Name, event.Group, event.Run, event.Attempt, event.State, event.Err))
		}
		env.ElementsMatch([]string{
			"t g fine 1 succeeded <nil>\n",
			"t g error 1 retrying boom\n",
			"t g error 2 retrying boom\n",
			"t g error 3 failed boom\n",
		}, seen)
		env.Logged("a message is dead")
		env.NotContains(env.Log(), "private")
	})
}

func TestTheDefaultPausesAddUpToAboutADay(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		attempts := make(chan int, 100)
		subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
			attempts <- delivery.Attempt
			return errBoom
		})
		publish(env, box, "1")
		var total time.Duration
		for {
			attempt := harness.Await(env, attempts)
			env.Until("the failure is recorded", func() bool {
				return env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 1 AND attempts = ?`, attempt) == 0
			})
			if len(deadLetters(env, box)) > 0 {
				break
			}
			due := time.UnixMicro(env.Number(`SELECT due FROM dblock_outbox_deliveries`))
			delay := max(time.Until(due)-total, 0)
			total += delay
			harness.AdvanceStores(delay+time.Millisecond, env.A)
		}
		env.InDelta(24, total.Hours(), 3)
	})
}

func TestAKeyWaitsForAHandlerThatHasTimedOut(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		finish := make(chan struct{})
		for _, consumerBox := range []*outbox.Box{box, open(env, env.B)} {
			subscribeAndConsume(env, consumerBox, func(ctx context.Context, delivery *outbox.Delivery) error {
				if delivery.ID == "k/1" && delivery.Attempt == 1 {
					<-ctx.Done()
					got <- "timed out"
					<-finish
					return ctx.Err()
				}
				got <- delivery.ID
				return nil
			}, outbox.Timeout(10*time.Millisecond), outbox.Backoff(0))
		}

		publish(env, box, "k/1", "k/2")
		env.Equal("timed out", harness.Await(env, got))
		publish(env, box, "free")
		env.Equal("free", harness.Await(env, got))
		close(finish)
		env.Equal([]string{"k/1", "k/2"}, harness.AwaitN(env, got, 2))
	})
}

func TestAHandlerMayTakeManyTTLs(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		const ttl = time.Second
		box := open(env, env.A)
		got := make(chan string, 100)
		finish := make(chan struct{})
		for _, consumerBox := range []*outbox.Box{box, open(env, env.B)} {
			subscribeAndConsume(env, consumerBox, func(ctx context.Context, delivery *outbox.Delivery) error {
				got <- delivery.ID
				if delivery.ID == "slow/1" {
					<-finish
				}
				return ctx.Err()
			}, outbox.TTL(ttl), outbox.Workers(1))
		}

		publish(env, box, "a", "b", "slow/1", "slow/2", "c", "d")
		env.ElementsMatch([]string{"a", "b", "slow/1", "c", "d"}, harness.AwaitN(env, got, 5),
			"what was taken ahead is handed back")
		for i := range 8 {
			time.Sleep(ttl / 2)
			publish(env, box, fmt.Sprint("other/", i))
			env.Equal(fmt.Sprint("other/", i), harness.Await(env, got))
		}
		close(finish)
		env.Equal("slow/2", harness.Await(env, got))
	})
}

func TestOneOfTenProcessesMakesARetry(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 100)
		stop := subscribeAndConsume(env, box, func(context.Context, *outbox.Delivery) error {
			return errBoom
		}, outbox.Backoff(time.Hour))
		publish(env, box, "1")
		env.Logged("a delivery failed")
		env.ErrorIs(stop(), context.Canceled)

		stores := env.Stores(10)
		harness.AdvanceStores(time.Hour, stores...)
		for _, store := range stores {
			consumerBox := open(env, store)
			env.Start(func(ctx context.Context) error { return consumerBox.Consume(ctx, "t", "g", idsTo(got)) })
		}
		awaitBacklog(env, box, "g", 0, 0)
		env.Len(got, 1)
	})
}

// Each message's ID says what happens to the transaction that calls Complete. Each must leave exactly one row.
func TestCompleteMakesAnEffectOnce(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		setting := "pool_max_conns=8"
		if env.Engine.Dialect() == dialect.MySQL {
			setting = "clientFoundRows=true"
		}
		box := open(env, env.StoreOn(env.Database.WithParameters(setting).Open(env.T)))
		lossy, tap := env.TappedPool()
		var starts sync.Map
		problems := make(chan error, 10)
		kept := make(chan *outbox.Delivery, 1)
		subscribeAndConsume(env, box, func(ctx context.Context, delivery *outbox.Delivery) error {
			starts.Store(delivery.ID, delivery.Attempt)
			switch {
			case delivery.ID == "k/twice":
				err := harness.Concurrently(4, func(int) error { return writeAndComplete(ctx, env.DB, delivery) })
				problems <- err
				return err
			case delivery.ID == "k/reply lost":
				tap.Once(faults.DropReply)
				return writeAndComplete(ctx, lossy, delivery)
			case delivery.ID == "k/rolled back" && delivery.Attempt == 1:
				kept <- delivery
				_ = env.Transact(func(tx *sql.Tx) error { return errors.Join(delivery.Complete(ctx, tx), errBoom) })
				return nil
			case delivery.ID == "k/rolled back":
				problems <- writeAndComplete(ctx, env.DB, <-kept)
			}
			return errors.Join(writeAndComplete(ctx, env.DB, delivery), dblock.Permanent(errBoom))
		}, outbox.Backoff(0))

		publish(env, box, "k/twice", "k/reply lost", "k/rolled back", "k/error after")
		env.ErrorIs(harness.Await(env, problems), dblock.ErrConflict)
		env.ErrorIs(harness.Await(env, problems), dblock.ErrLost, "an earlier attempt is too late")
		awaitBacklog(env, box, "g", 0, 0)
		env.Equal(4, env.CountRows("effects"))
		for id, want := range map[string]int{"k/twice": 1, "k/reply lost": 1, "k/rolled back": 2, "k/error after": 1} {
			attempts, _ := starts.Load(id)
			env.Equal(want, attempts, id)
		}
	})
}

// The handler calls Complete and returns with its transaction open. The key must wait for the commit or the rollback, and other
// keys must not.
func TestATransactionThatOutlivesItsHandlerDecides(t *testing.T) {
	t.Parallel()
	// SQLite has one writer.
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		open := make(chan *sql.Tx)
		subscribeAndConsume(env, box, func(ctx context.Context, delivery *outbox.Delivery) error {
			if !strings.HasSuffix(delivery.ID, "/open") || delivery.Attempt > 1 {
				got <- delivery.ID
				return nil
			}
			tx, err := env.DB.BeginTx(env.Ctx, nil)
			if err == nil {
				err = delivery.Complete(ctx, tx)
			}
			open <- tx
			return err
		}, outbox.Backoff(0))
		for _, key := range []string{"commit", "rollback"} {
			publish(env, box, key+"/open", key+"/next")
			tx := harness.Await(env, open)
			publish(env, box, "free")
			env.Equal("free", harness.Await(env, got))
			if key == "commit" {
				env.NoError(tx.Commit())
			} else {
				env.NoError(tx.Rollback())
				env.Equal("rollback/open", harness.Await(env, got))
			}
			env.Equal(key+"/next", harness.Await(env, got))
		}
	})
}

// The first consumer is cut off, and a second completes the message. The first handler then goes on, and must change nothing.
func TestDoneStaysDoneWhenAnEarlierHandlerWakes(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		store, tap := env.TappedStore()
		started := make(chan context.Context, 1)
		wake := make(chan struct{})
		late := make(chan error, 1)
		stop := subscribeAndConsume(env, open(env, store), func(ctx context.Context, delivery *outbox.Delivery) error {
			started <- ctx
			<-wake
			late <- writeAndComplete(env.Ctx, env.DB, delivery)
			return dblock.Permanent(errBoom)
		}, outbox.TTL(time.Second))

		box := open(env, env.B)
		publish(env, box, "1")
		first := harness.Await(env, started)
		tap.Intercept(faults.DropRequest)
		overlapped := make(chan bool, 1)
		subscribeAndConsume(env, box, func(ctx context.Context, delivery *outbox.Delivery) error {
			overlapped <- first.Err() == nil
			return writeAndComplete(ctx, env.DB, delivery)
		})
		env.False(harness.Await(env, overlapped), "a context ends before anybody else is given its work")
		awaitBacklog(env, box, "g", 0, 0)

		tap.Intercept(nil)
		close(wake)
		env.ErrorIs(harness.Await(env, late), dblock.ErrLost)
		env.ErrorIs(stop(), context.Canceled)
		awaitBacklog(env, box, "g", 0, 0)
		env.Equal(1, env.CountRows("effects"))
	})
}

// The reply to every third queue transaction is lost. What those claimed must be delivered, with no attempt spent.
func TestATurnWhoseReplyIsLostStrandsNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		box := open(env, store)
		attempts := make(chan int, 100)
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		var transactions atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if statement.Commits && strings.Contains(statement.SQL, "dblock_outbox") && transactions.Add(1)%3 == 1 {
				return faults.DropReply(statement)
			}
			return statement.Run()
		})

		publish(env, open(env, env.B), "k/1", "k/2", "k/3", "a", "b", "c")
		env.Start(func(ctx context.Context) error {
			return box.Consume(ctx, "t", "g", func(_ context.Context, delivery *outbox.Delivery) error {
				attempts <- delivery.Attempt
				return nil
			}, outbox.Workers(2))
		})
		awaitBacklog(env, open(env, env.B), "g", 0, 0)
		env.Len(attempts, 6)
		for range 6 {
			env.Equal(1, <-attempts)
		}
	})
}

func TestPublishNowSaysWhenItCannotTell(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, tap := env.TappedStore()
		box := open(env, store)
		tap.Once(faults.DropReply)
		env.ErrorIs(box.PublishNow(env.Ctx, messages("1")...), dblock.ErrUnknownOutcome)
		env.Equal(1, env.CountRows("dblock_outbox"), "it is not repeated")
	})
}

// consumerProgram prints what it is given, and exits at the message "poison".
var consumerProgram = harness.NewProgram("consume", func(child *harness.ChildEnv) error {
	box, err := outbox.Open(child.Ctx, child.Store)
	if err != nil {
		return err
	}
	go func() {
		for {
			stats, _ := box.Stats(child.Ctx)
			if len(stats) > 0 && stats[0].Pending == 0 {
				break
			}
			time.Sleep(50 * time.Millisecond)
		}
		fmt.Println("drained")
		os.Exit(0)
	}()
	return box.Consume(child.Ctx, "t", "g", func(_ context.Context, delivery *outbox.Delivery) error {
		if delivery.ID == "poison" {
			time.Sleep(20 * time.Millisecond)
			os.Exit(3)
		}
		time.Sleep(60 * time.Millisecond) // so that it dies with the poison, unless that runs alone
		fmt.Println(delivery.ID)
		return nil
	}, outbox.TTL(time.Second), outbox.Backoff())
})

// A consumer process is restarted for as long as the message "poison" kills it. The messages that ran beside it must not be
// blamed.
func TestAMessageThatKillsItsProcessEndsUpDeadAlone(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		publish(env, box, "a", "k/1", "poison", "k/2", "b")
		var got []string
		for restarts := 0; !slices.Contains(got, "drained"); restarts++ {
			env.Less(restarts, 6)
			child := env.StartChild(consumerProgram)
			for child.Output.Scan() {
				got = append(got, child.Output.Text())
			}
		}
		env.Subset(got, []string{"a", "k/1", "k/2", "b"})

		dead := deadLetters(env, box)
		env.Len(dead, 1)
		env.Contains(dead["poison"].Error, "died")
	})
}

func TestLoadConsumersSitOutTheDatabase(t *testing.T) {
	harness.LoadOn(t, func(env *harness.Env) {
		env.OpenStores()
		server, admin := env.Engine.Private(env.T)
		env.Use(admin)
		box := open(env, env.A)
		got := make(chan string, 100)
		_, limited := admin.WithoutDDL(env.T)
		subscribeAndConsume(env, open(env, env.StoreOn(limited.Open(env.T), dblock.WithoutMigrations())), idsTo(got),
			outbox.TTL(time.Second), outbox.Backoff())
		delayed := func(id string) {
			env.Until("it is published", func() bool {
				return box.PublishNow(env.Ctx, outbox.Message{Topic: "t", ID: id, Delay: 500 * time.Millisecond}) == nil
			})
		}

		arrives := func(id string) {
			env.Until(id+" has come", func() bool { return harness.Await(env, got) == id })
		}
		delayed("restart")
		server.Kill()
		time.Sleep(1500 * time.Millisecond)
		env.NoError(server.Restart())
		arrives("restart")

		delayed("read-only")
		env.NoError(admin.Exec(env.Engine.ReadOnly(true)...))
		time.Sleep(1500 * time.Millisecond)
		env.NoError(admin.Exec(env.Engine.ReadOnly(false)...))
		arrives("read-only")
	}, testdb.Postgres, testdb.MySQL, testdb.MariaDB)
}

func TestAConsumerReportsATableThatIsMissing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		env.Exec(`DROP TABLE dblock_outbox`)
		env.ErrorIs(box.Consume(env.Ctx, "t", "g", idsTo(nil)), dblock.ErrSchema)
	})
}

// The handler closes the store, so that its Complete fails, and then returns nil.
func TestAHandlerThatIgnoresACompleteThatFailedHasNotSucceeded(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.Exec(`CREATE TABLE effects (n BIGINT)`)
		store := env.Store()
		stop := subscribeAndConsume(env, open(env, store), func(_ context.Context, delivery *outbox.Delivery) error {
			_ = store.Close()
			env.Assert().ErrorIs(writeAndComplete(env.Ctx, env.DB, delivery), dblock.ErrLost)
			return nil
		})

		box := open(env, env.B)
		publish(env, box, "1")
		env.Logged("a delivery failed")
		env.Error(stop())
		awaitBacklog(env, box, "g", 1, 0)
	})
}
