package outbox_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

// These tests are of messages that wait: what they cost, and that they last.

// The cost of delivering a few messages is measured on a small table, and again with 40,000 messages that wait.
func TestLoadABatchDoesNotReadTheMessagesThatWait(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		meter := env.Database.Meter(env.T)
		env.DB = meter.DB
		box := open(env, env.StoreOn(meter.DB))
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		// A reader runs a consumer that passes each message, or the first of each batch, to handle.
		type reader func(ctx context.Context, handle func(context.Context, outbox.Message) error) error
		options := []outbox.Option{outbox.Workers(1), outbox.BatchSize(2)}
		byConsume := func(ctx context.Context, handle func(context.Context, outbox.Message) error) error {
			return box.Consume(ctx, "t", "g", func(ctx context.Context, d *outbox.Delivery) error {
				return handle(ctx, d.Message)
			}, options...)
		}
		byRelay := func(ctx context.Context, handle func(context.Context, outbox.Message) error) error {
			return box.Relay(ctx, "t", "g", func(ctx context.Context, batch []outbox.Message) error {
				return handle(ctx, batch[0])
			}, options...)
		}

		// cost returns how much the database reads to deliver 20 messages. Those that are due later are left.
		cost := func(read reader) int64 {
			return meter.Cost(func() {
				var handled atomic.Int64
				handle := func(ctx context.Context, message outbox.Message) error {
					if message.ID == "dead/head" {
						return dblock.Permanent(errBoom)
					}
					if handled.Add(1) > 20 {
						<-ctx.Done()
					}
					return ctx.Err()
				}

				stop := env.Start(func(ctx context.Context) error { return read(ctx, handle) })
				env.Until("they have come", func() bool { return handled.Load() > 20 })
				env.ErrorIs(stop(), context.Canceled)
			})
		}

		analyze := func() {
			env.Exec(env.Engine.Analyze("dblock_outbox_deliveries"))
		}
		ids := []string{"dead/head"}
		for i := range 200 {
			ids = append(ids, fmt.Sprint("hot/", i))
		}
		env.NoError(box.PublishNow(env.Ctx, messages(ids...)...))
		cost(byConsume)
		analyze() // plans are now made for a table that is small
		small := max(cost(byConsume), cost(byRelay))

		// 10,000 each are behind a dead message, delayed, behind a key that is in use, and due.
		queue := env.Number(`SELECT MIN(queue) FROM dblock_outbox_deliveries`)
		for _, kind := range []struct {
			key   string
			state int
			due   int64
		}{
			{key: "'dead'", state: 2, due: 1},
			{key: "i", state: 0, due: 7e15},
			{key: "'hot'", state: 2, due: 1},
			{key: "i + 10000", state: 0, due: time.Now().UnixMicro()},
		} {
			env.Exec(fmt.Sprintf(`INSERT INTO dblock_outbox_deliveries (queue, state, due, size, created, work_key, id, headers, payload)
			SELECT %d, %d, %d, 0, 1, %s, %s, %s, %[6]s FROM %s`, queue, kind.state, kind.due, env.Engine.Bytes(kind.key),
				env.Engine.Bytes("i"), env.Engine.Bytes("'{}'"), testdb.Numbers(4)))
		}
		for range 2 {
			env.Less(cost(byConsume), 3*small+2000, "Consume")
			env.Less(cost(byRelay), 3*small+2000, "Relay")
			analyze()
		}
	})
}

func TestLoadAKeysBacklogIsNotReadForEachOfItsMessages(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		meter := env.Database.Meter(env.T)
		env.DB = meter.DB
		box := open(env, env.StoreOn(meter.DB))

		// cost returns how much the database reads to deliver 100 messages, once so many more of their key have come.
		cost := func(more int) int64 {
			env.NoError(box.Subscribe(env.Ctx, "t", "g"))
			env.NoError(box.PublishNow(env.Ctx, messages(numbered(more, 1)...)...))
			env.Until("they have been dispatched", func() bool { return env.CountRows("dblock_outbox") == 0 })
			return meter.Cost(func() {
				got := make(chan string, more+1000)
				stop := consume(env, box, "g", idsTo(got))
				harness.AwaitN(env, got, 100)
				env.ErrorIs(stop(), context.Canceled)
			})
		}
		short := cost(1000)
		// While a handler runs, the worker searches the backlog for other keys. So a handler that waits for a processor adds
		// reads, and the least of three is the cost of the deliveries themselves. Each has a backlog that has not been searched.
		long := min(cost(20_000), cost(20_000), cost(20_000))
		env.Less(long, 3*short)
	})
}

func TestLoadMessagesBehindADeadOneAreMovedOutOfTheWay(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		ids := []string{"k/dead"}
		for i := range env.Scaled(3000) {
			ids = append(ids, fmt.Sprint("k/", i))
		}
		env.NoError(box.PublishNow(env.Ctx, messages(append(ids, "free")...)...))
		subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
			got <- delivery.ID
			if delivery.ID == "k/dead" {
				return dblock.Permanent(errBoom)
			}
			return nil
		}, outbox.Workers(1))
		env.Equal([]string{"k/dead", "free"}, harness.AwaitN(env, got, 2))
		awaitBacklog(env, box, "g", len(ids)-1, 1)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 0`))

		n, err := box.Purge(env.Ctx, "t", "g")
		env.NoError(err)
		env.Equal(len(ids), n)
		env.Empty(got)
	})
}

// There are workers for all forty messages of 1 MiB, but a consumer takes only 32 MiB at a time.
func TestLoadAConsumerHoldsOnlySoManyBytes(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		for range 40 {
			env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", Payload: make([]byte, 1<<20)}))
		}
		var inside atomic.Int64
		finish := make(chan struct{})
		subscribeAndConsume(env, box, func(context.Context, *outbox.Delivery) error {
			inside.Add(1)
			<-finish
			return nil
		}, outbox.Workers(1000))

		env.Until("all are given out, and it is full", func() bool {
			return inside.Load() >= 32 && env.CountRows("dblock_outbox") == 0
		})
		time.Sleep(500 * time.Millisecond)
		env.EqualValues(32, inside.Load())
		close(finish)
		awaitBacklog(env, box, "g", 0, 0)
	})
}

func TestLoadIdleGroupsShareOneRead(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		const groups = 100
		store, tap := env.TappedStore()
		box := open(env, store)
		for i := range groups {
			env.Start(func(ctx context.Context) error { return box.Consume(ctx, fmt.Sprint(i/2), fmt.Sprint(i), idsTo(nil)) })
		}
		env.Until("all are up", func() bool { return env.Number(`SELECT COUNT(*) FROM dblock_locks WHERE state = 1`) == groups })
		var sharedReads, others atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "DISTINCT") {
				sharedReads.Add(1)
			} else if strings.Contains(statement.SQL, "dblock_outbox") {
				others.Add(1)
			}
			return statement.Run()
		})
		env.Until("four reads in a row are all that it does", func() bool {
			from := sharedReads.Load()
			before := others.Load()
			env.Until("it has read", func() bool { return sharedReads.Load() >= from+4 })
			return others.Load() == before
		})
	})
}

// dumpAndRestore copies the test's database with the engine's own tools, to a new server or file.
func dumpAndRestore(env *harness.Env) testdb.Database {
	if !env.OnServer() {
		restored := env.Engine.New(env.T)
		env.Exec(`VACUUM INTO ?`, restored.Name())
		return restored
	}

	_, restored := env.Engine.Private(env.T)
	dumper := "mariadb-dump"
	loader := "mariadb"
	if env.Engine == testdb.Postgres {
		dumper = "pg_dump"
		loader = "psql"
	}
	dump, err := clientCommand(env, dumper, env.Database).Output()
	env.NoError(err)

	restore := clientCommand(env, loader, restored)
	restore.Stdin = bytes.NewReader(dump)
	out, err := restore.CombinedOutput()
	env.NoError(err, string(out))
	return restored
}

// clientCommand returns a command that runs one of the engine's client programs on a database.
func clientCommand(env *harness.Env, name string, database testdb.Database) *exec.Cmd {
	server, err := env.Engine.Program()
	env.NoError(err)
	path, err := testdb.Find(nil, filepath.Join(filepath.Dir(server), name), name)
	testdb.Skip(env.T, err)
	if env.Engine == testdb.Postgres {
		return exec.CommandContext(env.Ctx, path, "-d", database.URL)
	}
	_, port, _ := strings.Cut(database.Address(), ":")
	return exec.CommandContext(env.Ctx, path, "--no-defaults", "-h127.0.0.1", "-P"+port, "-uroot", database.Name())
}

func TestLoadPendingMessagesSurviveADumpAndARestore(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		stop := subscribeAndConsume(env, box, func(context.Context, *outbox.Delivery) error {
			return outbox.RetryAfter(time.Hour, errBoom)
		})
		publish(env, box, "k/1", "k/2")
		env.Logged("a delivery failed")
		env.ErrorIs(stop(), context.Canceled)
		env.NoError(env.A.Close())
		env.NoError(env.Transact(func(tx *sql.Tx) error { return open(env, env.B).Publish(env.Ctx, tx, messages("k/3")...) }))
		env.NoError(env.B.Close())

		env.Use(dumpAndRestore(env))
		box = open(env, env.A)
		got := make(chan string, 10)
		publish(env, box, "k/4")
		harness.AdvanceStores(time.Hour, env.A)
		subscribeAndConsume(env, box, idsTo(got))
		env.Equal([]string{"k/1", "k/2", "k/3", "k/4"}, harness.AwaitN(env, got, 4))
	})
}

func TestLoadSessionsThatAreSetAnyWay(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.EachSessionSetting(func(env *harness.Env) {
			box := open(env, env.A)
			got := make(chan string, 10)
			stop := subscribeAndConsume(env, box, func(ctx context.Context, delivery *outbox.Delivery) error {
				if delivery.ID == "k/dead" {
					return dblock.Permanent(errBoom)
				}
				got <- delivery.ID + string(delivery.Payload)
				return env.Transact(func(tx *sql.Tx) error { return delivery.Complete(ctx, tx) })
			})

			all := messages("k/dead", "k/1", "k/2")
			all[2].Payload = []byte("\xbf'\\\x00")
			env.NoError(env.Transact(func(tx *sql.Tx) error { return box.Publish(env.Ctx, tx, all...) }))
			awaitBacklog(env, box, "g", 2, 1)
			n, err := box.Discard(env.Ctx, "t", "g", deadLetters(env, box)["k/dead"].ID)
			env.NoError(err)
			env.Equal(1, n)
			env.Equal([]string{"k/1", "k/2\xbf'\\\x00"}, harness.AwaitN(env, got, 2))
			awaitBacklog(env, box, "g", 0, 0)
			env.ErrorIs(stop(), context.Canceled)

			env.NoError(box.Subscribe(env.Ctx, "t", "late"))
			env.Equal(3, allStats(env, box)[1].Pending)
			_, err = box.Purge(env.Ctx, "t", "late")
			env.NoError(err)
			env.NoError(box.Unsubscribe(env.Ctx, "t", "late"))
			env.NoError(box.Unsubscribe(env.Ctx, "t", "g"))
		})
	})
}
