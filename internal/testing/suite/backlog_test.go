package suite

import (
	"context"
	"database/sql"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

// These tests are of messages that wait: what they cost, and that they last.

func (s *Suite) TestLoadABatchDoesNotReadTheMessagesThatWait() {
	meter := s.database.Meter(s.T())
	s.db = meter.DB
	box := s.box(s.storeOn(meter.DB))
	s.NoError(box.Subscribe(s.ctx, "t", "g"))
	// batch delivers 20 messages, and leaves those that are due later.
	batch := func(relay bool) int64 {
		return meter.Cost(func() {
			var n atomic.Int64
			count := func(ctx context.Context, m outbox.Message) error {
				if m.ID == "dead/head" {
					return dblock.Permanent(errBoom)
				}
				if n.Add(1) > 20 {
					<-ctx.Done()
				}
				return ctx.Err()
			}
			stop := s.worker(func(ctx context.Context) error {
				if relay {
					return box.Relay(ctx, "t", "g", func(ctx context.Context, ms []outbox.Message) error { return count(ctx, ms[0]) }, outbox.BatchSize(2), outbox.Workers(1))
				}
				return box.Consume(ctx, "t", "g", func(ctx context.Context, d *outbox.Delivery) error { return count(ctx, d.Message) }, outbox.Workers(1), outbox.BatchSize(2))
			})
			s.until("they have come", func() bool { return n.Load() > 20 })
			s.ErrorIs(stop(), context.Canceled)
		})
	}
	analyze := func() {
		s.exec(map[string]string{"sqlite": "ANALYZE", "postgres": "ANALYZE", "mysql": "ANALYZE TABLE dblock_outbox_deliveries"}[s.engine.Dialect().String()])
	}
	hot := func(n int) (ids []string) {
		for i := range n {
			ids = append(ids, fmt.Sprint("hot/", i))
		}
		return ids
	}
	s.publish(box, append([]string{"dead/head"}, hot(200)...)...)
	batch(false)
	analyze() // plans are now made for a table that is small
	small := max(batch(false), batch(true))

	// 10,000 each are behind a dead message, delayed, behind a key that is in use, and due.
	queue := s.number(`SELECT MIN(queue) FROM dblock_outbox_deliveries`)
	for _, kind := range []struct {
		key   string
		state int
		due   int64
	}{{"'dead'", 2, 1}, {"i", 0, 7e15}, {"'hot'", 2, 1}, {"i + 10000", 0, time.Now().UnixMicro()}} {
		s.exec(fmt.Sprintf(`INSERT INTO dblock_outbox_deliveries (queue, state, due, size, created, work_key, id, headers, payload)
			SELECT %d, %d, %d, 0, 1, %s, %s, %s, %[6]s FROM %s`, queue, kind.state, kind.due, s.engine.Bytes(kind.key), s.engine.Bytes("i"), s.engine.Bytes("'{}'"), testdb.Numbers(4)))
	}
	for range 2 {
		s.Less(batch(false), 3*small+2000, "Consume")
		s.Less(batch(true), 3*small+2000, "Relay")
		analyze()
	}
}

func (s *Suite) TestLoadMessagesBehindADeadOneAreMovedOutOfTheWay() {
	box, got := s.box(s.a), make(chan string, 10)
	ids := []string{"k/dead"}
	for i := range s.scaled(3000) {
		ids = append(ids, fmt.Sprint("k/", i))
	}
	s.publish(box, append(ids, "free")...)
	s.consume(box, func(_ context.Context, d *outbox.Delivery) error {
		if got <- d.ID; d.ID == "k/dead" {
			return dblock.Permanent(errBoom)
		}
		return nil
	}, outbox.Workers(1))
	s.Equal([]string{"k/dead", "free"}, s.next(got, 2))
	s.settles(box, len(ids)-1, 1)
	s.Zero(s.number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 0`))
	n, err := box.Purge(s.ctx, "t", "g")
	s.NoError(err)
	s.Equal(len(ids), n)
	s.Empty(got)
}

func (s *Suite) TestLoadAConsumerHoldsOnlySoManyBytes() {
	box := s.box(s.a)
	for range 40 {
		s.NoError(box.PublishNow(s.ctx, outbox.Message{Topic: "t", Payload: make([]byte, 1<<20)}))
	}
	var inside atomic.Int64
	finish := make(chan struct{})
	s.consume(box, func(context.Context, *outbox.Delivery) error {
		inside.Add(1)
		<-finish
		return nil
	}, outbox.Workers(1000))
	s.until("all are given out, and it is full", func() bool { return inside.Load() >= 32 && s.rows("dblock_outbox") == 0 })
	time.Sleep(500 * time.Millisecond)
	s.EqualValues(32, inside.Load())
	close(finish)
	s.settles(box, 0, 0)
}

func (s *Suite) TestLoadIdleGroupsShareOneRead() {
	const groups = 100
	store, tap := s.tapped()
	box := s.box(store)
	for i := range groups {
		s.worker(func(ctx context.Context) error { return box.Consume(ctx, fmt.Sprint(i/2), fmt.Sprint(i), idsTo(nil)) })
	}
	s.until("all are up", func() bool { return s.number(`SELECT COUNT(*) FROM dblock_locks WHERE state = 1`) == groups })
	var beats, others atomic.Int64
	tap.Intercept(func(st faults.Statement) error {
		if strings.Contains(st.SQL, "DISTINCT") {
			beats.Add(1)
		} else if strings.Contains(st.SQL, "dblock_outbox") {
			others.Add(1)
		}
		return st.Run()
	})
	s.until("four reads in a row are all that it does", func() bool {
		from, before := beats.Load(), others.Load()
		s.until("it has read", func() bool { return beats.Load() >= from+4 })
		return others.Load() == before
	})
}

func (s *Suite) TestLoadPendingMessagesSurviveADumpAndARestore() {
	box := s.box(s.a)
	stop := s.consume(box, func(context.Context, *outbox.Delivery) error { return outbox.RetryAfter(time.Hour, errBoom) })
	s.publish(box, "k/1", "k/2")
	s.logged("a delivery failed")
	s.ErrorIs(stop(), context.Canceled)
	s.NoError(s.a.Close())
	s.NoError(s.transact(func(tx *sql.Tx) error { return s.box(s.b).Publish(s.ctx, tx, messages("k/3")...) }))
	s.NoError(s.b.Close())

	var restored testdb.Database
	if s.onServer() {
		_, restored = s.engine.Private(s.T())
		program, err := s.engine.Program()
		s.NoError(err)
		client := func(name string, d testdb.Database) *exec.Cmd {
			path, err := testdb.Find(nil, filepath.Join(filepath.Dir(program), name), name)
			testdb.Skip(s.T(), err)
			if s.engine == testdb.Postgres {
				return exec.CommandContext(s.ctx, path, "-d", d.URL)
			}
			_, port, _ := strings.Cut(d.Address(), ":")
			return exec.CommandContext(s.ctx, path, "--no-defaults", "-h127.0.0.1", "-P"+port, "-uroot", d.Name())
		}
		names := map[testdb.Engine][2]string{testdb.Postgres: {"pg_dump", "psql"}, testdb.MySQL: {"mariadb-dump", "mariadb"}, testdb.MariaDB: {"mariadb-dump", "mariadb"}}[s.engine]
		dump, err := client(names[0], s.database).Output()
		s.NoError(err)
		restore := client(names[1], restored)
		restore.Stdin = strings.NewReader(string(dump))
		out, err := restore.CombinedOutput()
		s.NoError(err, string(out))
	} else {
		restored = s.engine.New(s.T())
		s.exec(`VACUUM INTO ?`, restored.Name())
	}
	s.use(restored)
	box, got := s.box(s.a), make(chan string, 10)
	s.publish(box, "k/4")
	s.advance(time.Hour, s.a)
	s.consume(box, idsTo(got))
	s.Equal([]string{"k/1", "k/2", "k/3", "k/4"}, s.next(got, 4))
}

// openers open each opt-in package.
var openers = map[string]func(context.Context, *dblock.Store) error{
	"outbox":  func(ctx context.Context, store *dblock.Store) error { _, err := outbox.Open(ctx, store); return err },
	"barrier": func(ctx context.Context, store *dblock.Store) error { _, err := barrier.Open(ctx, store); return err },
	"webhook": func(ctx context.Context, store *dblock.Store) error { _, err := webhook.Open(ctx, store); return err },
	"saga":    func(ctx context.Context, store *dblock.Store) error { _, err := saga.Inspect(ctx, store); return err },
	"xa": func(ctx context.Context, store *dblock.Store) error {
		databases := map[string]*sql.DB{"own": nil}
		if store != nil {
			databases["own"] = host.Of(store).DB().Pool()
		}
		_, err := xa.Open(ctx, store, databases)
		return err
	},
}

func (s *Suite) TestEachPackageHasTablesOfItsOwn() {
	strict, prefix := s.store(dblock.WithoutMigrations()), strings.Repeat("p", 40)
	long := s.stores(3, dblock.WithTablePrefix(prefix))
	for name, open := range openers {
		s.NotContains(strings.Join(s.database.Tables(s.T()), " "), "_"+name)
		s.ErrorIs(open(s.ctx, strict), dblock.ErrSchema)
		s.ErrorIs(open(s.ctx, nil), dblock.ErrInvalid)
		s.NoError(open(s.ctx, s.a))
		s.NoError(open(s.ctx, strict))
		s.NoError(together(len(long), func(i int) error { return open(s.ctx, long[i]) }))
		s.Contains(s.database.Tables(s.T()), prefix+name+"_migrations")
	}
}

// messagesUnderSession is a core of these tests, for the store a and the pool whose sessions are set in some way.
func (s *Suite) messagesUnderSession() {
	box, got := s.box(s.a), make(chan string, 10)
	gate := s.barrier(s.a)
	stop := s.consume(box, func(ctx context.Context, d *outbox.Delivery) error {
		if d.ID == "k/dead" {
			return dblock.Permanent(errBoom)
		}
		got <- d.ID + string(d.Payload)
		return s.transact(func(tx *sql.Tx) error { return d.Complete(ctx, tx) })
	})
	all := messages("k/dead", "k/1", "k/2")
	all[2].Payload = []byte("\xbf'\\\x00")
	s.NoError(s.transact(func(tx *sql.Tx) error { return box.Publish(s.ctx, tx, all...) }))
	s.settles(box, 2, 1)
	n, err := box.Discard(s.ctx, "t", "g", s.dead(box)["k/dead"].ID)
	s.NoError(err)
	s.Equal(1, n)
	s.Equal([]string{"k/1", "k/2\xbf'\\\x00"}, s.next(got, 2))
	s.settles(box, 0, 0)
	s.ErrorIs(stop(), context.Canceled)
	s.NoError(box.Subscribe(s.ctx, "t", "late"))
	s.Equal(3, s.stats(box)[1].Pending)
	_, err = box.Purge(s.ctx, "t", "late")
	s.NoError(err)
	s.NoError(box.Unsubscribe(s.ctx, "t", "late"))
	s.NoError(box.Unsubscribe(s.ctx, "t", "g"))

	s.Equal([]string{"true", "false", "true", "false", "dblock: the key has been confirmed"}, s.passes(gate, "key", "try", "try", "confirm", "confirm", "cancel"))
	sender := s.sender(s.a)
	s.notify(sender, "e", "1", "2", "1")
	stop = s.deliver(sender, s.receiver(nil))
	s.delivered(sender, "e", "2")
	s.ErrorIs(stop(), context.Canceled)
}
