package suite

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/outbox"
)

type handler = func(context.Context, *outbox.Delivery) error

func (s *Suite) box(store *dblock.Store) *outbox.Box {
	s.T().Helper()
	box, err := outbox.Open(s.ctx, store)
	s.NoError(err)
	return box
}

// worker runs fn until the test ends, or stop is called. stop returns its error.
func (s *Suite) worker(fn func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(s.ctx)
	done := background(func() error { return fn(ctx) })
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	s.T().Cleanup(func() { _ = stop() })
	return stop
}

// consume serves the group "g" of the topic "t".
func (s *Suite) consume(box *outbox.Box, fn handler, opts ...outbox.Option) (stop func() error) {
	s.T().Helper()
	s.NoError(box.Subscribe(s.ctx, "t", "g"))
	return s.worker(func(ctx context.Context) error { return box.Consume(ctx, "t", "g", fn, opts...) })
}

// messages are on the topic "t". Each is given as "ID" or "KEY/N", which is also its ID.
func messages(ids ...string) (all []outbox.Message) {
	for _, id := range ids {
		m := outbox.Message{Topic: "t", ID: id}
		if key, _, keyed := strings.Cut(id, "/"); keyed {
			m.Key = key
		}
		all = append(all, m)
	}
	return all
}

func (s *Suite) publish(box *outbox.Box, ids ...string) {
	s.T().Helper()
	s.NoError(box.PublishNow(s.ctx, messages(ids...)...))
}

func idsTo(c chan<- string) handler {
	return func(_ context.Context, d *outbox.Delivery) error {
		c <- d.ID
		return nil
	}
}

func (s *Suite) next(c <-chan string, n int) (ids []string) {
	s.T().Helper()
	for range n {
		ids = append(ids, await(s, c))
	}
	return ids
}

func (s *Suite) stats(box *outbox.Box) []outbox.Stats {
	s.T().Helper()
	stats, err := box.Stats(s.ctx)
	s.NoError(err)
	return stats
}

// settles waits until the first group has so many messages.
func (s *Suite) settles(box *outbox.Box, pending, dead int) {
	s.T().Helper()
	s.until(fmt.Sprint(pending, " are pending and ", dead, " dead"), func() bool {
		stats := s.stats(box)[0]
		return stats.Pending == pending && stats.Dead == dead
	})
}

func (s *Suite) advance(d time.Duration, stores ...*dblock.Store) {
	for _, store := range stores {
		host.Of(store).Advance(d)
	}
}

func (s *Suite) transact(fn func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(s.ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (s *Suite) TestAMessageExistsExactlyWhenItsTransactionCommits() {
	box := s.box(s.a)
	got := make(chan *outbox.Delivery, 10)
	s.consume(s.box(s.b), func(_ context.Context, d *outbox.Delivery) error {
		got <- d
		return nil
	})
	s.ErrorIs(s.transact(func(tx *sql.Tx) error { return errors.Join(box.Publish(s.ctx, tx, messages("undone")...), errBoom) }), errBoom)
	whole := outbox.Message{
		Topic: "t", Key: `k'?\`, ID: "ïd", Payload: bytes.Repeat([]byte("\x00\xff'?"), 1<<18), Headers: map[string]string{"traceparent": "00-<&>", "é": ""},
	}
	s.NoError(s.transact(func(tx *sql.Tx) error {
		return box.Publish(s.ctx, tx, whole, outbox.Message{Topic: "t", Key: whole.Key})
	}))
	first, second := await(s, got), await(s, got)
	s.True(bytes.Equal(whole.Payload, first.Payload))
	first.Payload, whole.Payload = nil, nil
	s.Equal(whole, first.Message)
	s.Equal(1, first.Attempt)
	s.WithinDuration(time.Now(), first.Published, time.Minute)
	s.Regexp(`^[0-9a-f]{8}-[0-9a-f]{4}-7`, second.ID)
	s.settles(box, 0, 0)
	s.Empty(got)
	s.Zero(s.rows("dblock_outbox") + s.rows("dblock_outbox_deliveries"))
}

func (s *Suite) TestAnOpenTransactionDelaysNoOtherMessage() {
	if !s.onServer() {
		s.T().Skip("SQLite has one writer")
	}
	box, got := s.box(s.a), make(chan string, 10)
	s.consume(box, idsTo(got))
	s.exec(`CREATE TABLE other (n BIGINT PRIMARY KEY)`)
	unrelated, late := s.begin(), s.begin()
	_, err := unrelated.ExecContext(s.ctx, `INSERT INTO other VALUES (1)`)
	s.NoError(err)
	s.NoError(box.Publish(s.ctx, late, messages("k/lower")...))
	for i := range 3 {
		s.publish(s.box(s.b), fmt.Sprint("k/higher", i))
		s.Equal(fmt.Sprint("k/higher", i), await(s, got))
	}
	s.NoError(box.Subscribe(s.ctx, "t", "second"))
	s.advance(time.Hour, s.a, s.b)
	s.NoError(late.Commit())
	s.Equal("k/lower", await(s, got))
}

func (s *Suite) TestALateCommitWaitsForItsKey() {
	if !s.onServer() {
		s.T().Skip("SQLite has one writer")
	}
	box, got, finish := s.box(s.a), make(chan string, 10), make(chan struct{})
	s.consume(box, func(_ context.Context, d *outbox.Delivery) error {
		if got <- d.ID; d.ID == "k/higher" {
			<-finish
		}
		return nil
	})
	late := s.begin()
	s.NoError(box.Publish(s.ctx, late, messages("k/lower", "free")...))
	s.publish(box, "k/higher")
	s.Equal("k/higher", await(s, got))
	s.NoError(late.Commit())
	s.Equal("free", await(s, got))
	s.settles(box, 2, 0)
	s.Empty(got)
	close(finish)
	s.Equal("k/lower", await(s, got))
}

func (s *Suite) TestEachGroupGetsEachMessage() {
	box := s.box(s.a)
	s.publish(box, "early")
	stats := s.stats(box)
	s.WithinDuration(time.Now(), stats[0].Oldest, time.Minute)
	s.Equal([]outbox.Stats{{Topic: "t", Pending: 1, Oldest: stats[0].Oldest}}, stats)

	for _, group := range []string{"g", "h", "g"} {
		s.NoError(box.Subscribe(s.ctx, "t", group))
		s.advance(11*time.Minute, s.a, s.b) // after which a new group gets only what comes after it
	}
	s.NoError(box.Subscribe(s.ctx, "u", "g"))
	s.publish(box, "late")
	stats = s.stats(s.box(s.b))
	s.Len(stats, 3)
	s.Equal([]int{2, 1}, []int{stats[0].Pending, stats[1].Pending})
	s.Equal(outbox.Stats{Topic: "u", Group: "g"}, stats[2])

	g, h := make(chan string, 10), make(chan string, 10)
	s.consume(box, idsTo(g))
	s.ElementsMatch([]string{"early", "late"}, s.next(g, 2))
	other := s.box(s.b)
	stop := s.worker(func(ctx context.Context) error { return other.Consume(ctx, "t", "h", idsTo(h)) })
	s.Equal("late", await(s, h))
	s.ErrorIs(stop(), context.Canceled)
	s.Equal(outbox.Stats{Topic: "t", Group: "h"}, s.stats(box)[1])
}

func (s *Suite) TestUnsubscribingLosesNothingInSilence() {
	box := s.box(s.a)
	_, err := box.Purge(s.ctx, "t", "g")
	s.ErrorIs(err, dblock.ErrNotFound)
	s.NoError(box.Unsubscribe(s.ctx, "t", "g"))
	stop := s.consume(box, func(context.Context, *outbox.Delivery) error { return dblock.Permanent(errBoom) })
	s.publish(box, "k/1", "k/2", "k/3")
	s.settles(box, 2, 1)
	s.ErrorIs(stop(), context.Canceled)
	s.publish(box, "unsent")
	s.ErrorIs(box.Unsubscribe(s.ctx, "t", "g"), dblock.ErrConflict)
	n, err := box.Purge(s.ctx, "t", "g")
	s.NoError(err)
	s.Equal(4, n)

	got := make(chan string, 10)
	ended := background(func() error { return box.Consume(s.ctx, "t", "g", idsTo(got)) })
	s.publish(box, "k/4")
	s.Equal("k/4", await(s, got))
	s.settles(box, 0, 0)
	s.NoError(s.box(s.b).Unsubscribe(s.ctx, "t", "g"))
	s.ErrorIs(await(s, ended), dblock.ErrNotFound)
	s.Empty(s.stats(box))

	s.publish(box, "kept")
	s.consume(box, idsTo(got))
	s.Equal("kept", await(s, got))
}

func (s *Suite) TestLoadKeysStayInOrderAcrossProcesses() {
	const keys = 12
	each := max(s.scaled(40), 10)
	var mu sync.Mutex
	seen, inside, workers := map[string][]string{}, map[string]bool{}, map[int]bool{}
	var overlaps atomic.Int64
	var box *outbox.Box
	for i, store := range s.stores(3) {
		box = s.box(store)
		s.consume(box, func(_ context.Context, d *outbox.Delivery) error {
			mu.Lock()
			if inside[d.Key] {
				overlaps.Add(1)
			}
			inside[d.Key], workers[i] = true, true
			mu.Unlock()
			time.Sleep(time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			if inside[d.Key] = false; d.Attempt == 1 && strings.HasSuffix(d.ID, "7") {
				return errBoom
			}
			seen[d.Key] = append(seen[d.Key], d.ID)
			return nil
		}, outbox.Workers(3), outbox.Backoff(5*time.Millisecond))
	}
	want := map[string][]string{}
	for k := range keys {
		for n := range each {
			want[fmt.Sprint(k)] = append(want[fmt.Sprint(k)], fmt.Sprint(k, "/", n))
		}
	}
	s.NoError(together(keys, func(k int) (err error) {
		for n := 0; n < each && err == nil; n += 2 {
			err = box.PublishNow(s.ctx, messages(want[fmt.Sprint(k)][n:min(n+2, each)]...)...)
		}
		return err
	}))
	s.settles(box, 0, 0)
	mu.Lock()
	defer mu.Unlock()
	s.Equal(want, seen)
	s.Zero(overlaps.Load())
	s.Greater(len(workers), 1, "the processes share the work")
}

func (s *Suite) TestADelayedOrDeadMessageHoldsUpItsKeyAndNoOther() {
	box, got := s.box(s.a), make(chan string, 10)
	var mended atomic.Bool
	s.consume(box, func(_ context.Context, d *outbox.Delivery) error {
		switch {
		case d.ID == "retried/1" && d.Attempt == 1:
			return outbox.RetryAfter(2*time.Hour, nil)
		case d.ID == "dead/1" && !mended.Load(), d.ID == "junk/1":
			return dblock.Permanent(errBoom)
		}
		got <- d.ID
		return nil
	})
	all := messages("delayed/1", "delayed/2", "retried/1", "retried/2", "dead/1", "dead/2", "junk/1", "junk/2", "free/1")
	all[0].Delay = time.Hour
	s.NoError(box.PublishNow(s.ctx, all...))
	s.Equal("free/1", await(s, got))
	s.settles(box, 6, 2)
	s.Empty(got)

	dead, err := box.Dead(s.ctx, "t", "g", 1)
	s.NoError(err)
	s.Len(dead, 1)
	s.Equal([]string{"t", "dead", "dead/1", "boom"}, []string{dead[0].Topic, dead[0].Key, dead[0].ID, dead[0].Error})
	s.Equal(1, dead[0].Attempts)
	other := s.box(s.b)
	n, err := other.Discard(s.ctx, "t", "g", "junk/1", "delayed/1", "unknown")
	s.NoError(err)
	s.Equal(1, n, "only the dead can be discarded")
	s.Equal("junk/2", await(s, got))
	mended.Store(true)
	n, err = other.Redrive(s.ctx, "t", "g")
	s.NoError(err)
	s.Equal(1, n)
	s.Equal([]string{"dead/1", "dead/2"}, s.next(got, 2))

	s.advance(time.Hour, s.a)
	s.Equal([]string{"delayed/1", "delayed/2"}, s.next(got, 2))
	s.settles(box, 2, 0)
	s.advance(time.Hour, s.a)
	s.Equal([]string{"retried/1", "retried/2"}, s.next(got, 2))
}

func (s *Suite) TestBadMessagesAndOptionsAreRefusedByName() {
	box := s.box(s.a)
	long := strings.Repeat("x", 513)
	for cause, m := range map[string]outbox.Message{
		"topic is empty": {}, "topic is 513": {Topic: long}, "key contains a NUL": {Topic: "t", Key: "\x00"}, "ID is not valid": {Topic: "t", ID: "\xff"},
		"payload is 1048577": {Topic: "t", Payload: make([]byte, 1<<20+1)}, "Delay": {Topic: "t", Delay: 101 * 366 * 24 * time.Hour},
		"header's value": {Topic: "t", Headers: map[string]string{"a": "\xff"}},
		"headers are":    {Topic: "t", Headers: map[string]string{"a": strings.Repeat("x", 40<<10), "b": strings.Repeat("x", 40<<10)}},
	} {
		tx := s.begin()
		err := box.Publish(s.ctx, tx, outbox.Message{Topic: "t"}, m)
		s.ErrorIs(err, dblock.ErrInvalid)
		s.ErrorContains(err, cause)
		s.ErrorIs(tx.Commit(), sql.ErrTxDone, "nothing commits without its message")
		s.ErrorIs(box.PublishNow(s.ctx, outbox.Message{Topic: "t"}, m), dblock.ErrInvalid)
	}
	s.ErrorIs(box.Publish(s.ctx, nil, messages("1")...), dblock.ErrInvalid)
	for _, o := range []outbox.Option{nil, outbox.Workers(0), outbox.BatchSize(-1), outbox.Backoff(-1), outbox.Timeout(0), outbox.TTL(time.Millisecond)} {
		s.ErrorIs(box.Consume(s.ctx, "t", "g", idsTo(nil), o), dblock.ErrInvalid)
	}
	s.ErrorIs(box.Consume(s.ctx, "t", "", idsTo(nil)), dblock.ErrInvalid)
	s.ErrorIs(box.Consume(s.ctx, "t", "g", nil), dblock.ErrInvalid)
	s.ErrorIs(box.Relay(s.ctx, "t", "g", nil), dblock.ErrInvalid)
	s.ErrorIs(new(outbox.Delivery).Complete(s.ctx, s.begin()), dblock.ErrInvalid)
	s.Empty(s.stats(box))

	s.NoError(s.a.Close())
	s.ErrorIs(box.PublishNow(s.ctx, messages("1")...), dblock.ErrClosed)
	s.ErrorIs(box.Consume(s.ctx, "t", "g", idsTo(nil)), dblock.ErrClosed)
}
