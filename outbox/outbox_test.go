package outbox_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestAMessageExistsExactlyWhenItsTransactionCommits(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan *outbox.Delivery, 10)
		subscribeAndConsume(env, open(env, env.B), func(_ context.Context, delivery *outbox.Delivery) error {
			got <- delivery
			return nil
		})
		env.ErrorIs(env.Transact(func(tx *sql.Tx) error {
			return errors.Join(box.Publish(env.Ctx, tx, messages("undone")...), errBoom)
		}), errBoom)

		whole := outbox.Message{
			Topic:   "t",
			Key:     `k'?\`,
			ID:      "ïd",
			Payload: bytes.Repeat([]byte("\x00\xff'?"), 1<<18),
			Headers: map[string]string{"traceparent": "00-<&>", "é": ""},
		}

		env.NoError(env.Transact(func(tx *sql.Tx) error {
			return box.Publish(env.Ctx, tx, whole, outbox.Message{Topic: "t", Key: whole.Key})
		}))
		first := harness.Await(env, got)
		second := harness.Await(env, got)
		env.True(bytes.Equal(whole.Payload, first.Payload))

		first.Payload = nil
		whole.Payload = nil
		env.Equal(whole, first.Message)
		env.Equal(1, first.Attempt)
		env.WithinDuration(time.Now(), first.Published, time.Minute)
		env.Regexp(`^[0-9a-f]{8}-[0-9a-f]{4}-7`, second.ID)
		awaitBacklog(env, box, "g", 0, 0)
		env.Empty(got)
		env.Zero(env.CountRows("dblock_outbox") + env.CountRows("dblock_outbox_deliveries"))
	})
}

// A message with a lower id commits an hour after those with higher ids. It must neither delay them nor be skipped.
func TestAnOpenTransactionDelaysNoOtherMessage(t *testing.T) {
	t.Parallel()
	// SQLite has one writer.
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		subscribeAndConsume(env, box, idsTo(got))
		env.Exec(`CREATE TABLE other (n BIGINT PRIMARY KEY)`)
		unrelated := env.Begin()
		late := env.Begin()
		_, err := unrelated.ExecContext(env.Ctx, `INSERT INTO other VALUES (1)`)
		env.NoError(err)
		env.NoError(box.Publish(env.Ctx, late, messages("k/lower")...))
		for i := range 3 {
			publish(env, open(env, env.B), fmt.Sprint("k/higher", i))
			env.Equal(fmt.Sprint("k/higher", i), harness.Await(env, got))
		}
		env.NoError(box.Subscribe(env.Ctx, "t", "second"))
		harness.AdvanceStores(time.Hour, env.A, env.B)
		env.NoError(late.Commit())
		env.Equal("k/lower", harness.Await(env, got))
	})
}

func TestALateCommitWaitsForItsKey(t *testing.T) {
	t.Parallel()
	// SQLite has one writer.
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		finish := make(chan struct{})
		subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
			got <- delivery.ID
			if delivery.ID == "k/higher" {
				<-finish
			}
			return nil
		})

		late := env.Begin()
		env.NoError(box.Publish(env.Ctx, late, messages("k/lower", "free")...))
		publish(env, box, "k/higher")
		env.Equal("k/higher", harness.Await(env, got))
		env.NoError(late.Commit())
		env.Equal("free", harness.Await(env, got))
		awaitBacklog(env, box, "g", 2, 0)
		env.Empty(got)
		close(finish)
		env.Equal("k/lower", harness.Await(env, got))
	})
}

func TestEachGroupGetsEachMessage(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		publish(env, box, "early")
		stats := allStats(env, box)
		env.WithinDuration(time.Now(), stats[0].Oldest, time.Minute)
		env.Equal([]outbox.Stats{{Topic: "t", Pending: 1, Oldest: stats[0].Oldest}}, stats)

		for _, group := range []string{"g", "h", "g"} {
			env.NoError(box.Subscribe(env.Ctx, "t", group))
			harness.AdvanceStores(11*time.Minute, env.A, env.B) // after which a new group gets only what comes after it
		}
		env.NoError(box.Subscribe(env.Ctx, "u", "g"))
		publish(env, box, "late")
		stats = allStats(env, open(env, env.B))
		env.Len(stats, 3)
		env.Equal([]int{2, 1}, []int{stats[0].Pending, stats[1].Pending})
		env.Equal(outbox.Stats{Topic: "u", Group: "g"}, stats[2])

		groupG := make(chan string, 10)
		groupH := make(chan string, 10)
		subscribeAndConsume(env, box, idsTo(groupG))
		env.ElementsMatch([]string{"early", "late"}, harness.AwaitN(env, groupG, 2))
		other := open(env, env.B)
		stop := env.Start(func(ctx context.Context) error { return other.Consume(ctx, "t", "h", idsTo(groupH)) })
		env.Equal("late", harness.Await(env, groupH))
		env.ErrorIs(stop(), context.Canceled)
		env.Equal(outbox.Stats{Topic: "t", Group: "h"}, allStats(env, box)[1])
	})
}

func TestUnsubscribingLosesNothingInSilence(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		_, err := box.Purge(env.Ctx, "t", "g")
		env.ErrorIs(err, dblock.ErrNotFound)
		env.NoError(box.Unsubscribe(env.Ctx, "t", "g"))
		stop := subscribeAndConsume(env, box, func(context.Context, *outbox.Delivery) error { return dblock.Permanent(errBoom) })
		publish(env, box, "k/1", "k/2", "k/3")
		awaitBacklog(env, box, "g", 2, 1)
		env.ErrorIs(stop(), context.Canceled)

		publish(env, box, "unsent")
		env.ErrorIs(box.Unsubscribe(env.Ctx, "t", "g"), dblock.ErrConflict)
		n, err := box.Purge(env.Ctx, "t", "g")
		env.NoError(err)
		env.Equal(4, n)

		got := make(chan string, 10)
		ended := env.Go(func() error { return box.Consume(env.Ctx, "t", "g", idsTo(got)) })
		publish(env, box, "k/4")
		env.Equal("k/4", harness.Await(env, got))
		awaitBacklog(env, box, "g", 0, 0)
		env.NoError(open(env, env.B).Unsubscribe(env.Ctx, "t", "g"))
		env.ErrorIs(harness.Await(env, ended), dblock.ErrNotFound)
		env.Empty(allStats(env, box))

		publish(env, box, "kept")
		subscribeAndConsume(env, box, idsTo(got))
		env.Equal("kept", harness.Await(env, got))
	})
}

func TestLoadKeysStayInOrderAcrossProcesses(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		const keys = 12
		each := max(env.Scaled(40), 10)
		var mu sync.Mutex
		seen := map[string][]string{}
		inside := map[string]bool{}
		workers := map[int]bool{}
		var overlaps atomic.Int64
		var box *outbox.Box
		for i, store := range env.Stores(3) {
			box = open(env, store)
			subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
				mu.Lock()
				if inside[delivery.Key] {
					overlaps.Add(1)
				}
				inside[delivery.Key] = true
				workers[i] = true
				mu.Unlock()
				time.Sleep(time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				inside[delivery.Key] = false
				if delivery.Attempt == 1 && strings.HasSuffix(delivery.ID, "7") {
					return errBoom
				}
				seen[delivery.Key] = append(seen[delivery.Key], delivery.ID)
				return nil
			}, outbox.Workers(3), outbox.Backoff(5*time.Millisecond))
		}

		want := map[string][]string{}
		for k := range keys {
			for n := range each {
				want[fmt.Sprint(k)] = append(want[fmt.Sprint(k)], fmt.Sprint(k, "/", n))
			}
		}
		env.NoError(harness.Concurrently(keys, func(k int) error {
			for pair := range slices.Chunk(want[fmt.Sprint(k)], 2) {
				if err := box.PublishNow(env.Ctx, messages(pair...)...); err != nil {
					return err
				}
			}
			return nil
		}))
		awaitBacklog(env, box, "g", 0, 0)

		mu.Lock()
		defer mu.Unlock()
		env.Equal(want, seen)
		env.Zero(overlaps.Load())
		env.Greater(len(workers), 1, "the processes share the work")
	})
}

func TestADelayedOrDeadMessageHoldsUpItsKeyAndNoOther(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		var repaired atomic.Bool
		subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
			switch {
			case delivery.ID == "retried/1" && delivery.Attempt == 1:
				return outbox.RetryAfter(2*time.Hour, nil)
			case delivery.ID == "dead/1" && !repaired.Load(), delivery.ID == "junk/1":
				return dblock.Permanent(errBoom)
			}
			got <- delivery.ID
			return nil
		})

		all := messages("delayed/1", "delayed/2", "retried/1", "retried/2", "dead/1", "dead/2", "junk/1", "junk/2", "free/1")
		all[0].Delay = time.Hour
		env.NoError(box.PublishNow(env.Ctx, all...))
		env.Equal("free/1", harness.Await(env, got))
		awaitBacklog(env, box, "g", 6, 2)
		env.Empty(got)

		dead, err := box.Dead(env.Ctx, "t", "g", 1)
		env.NoError(err)
		env.Len(dead, 1)
		env.Equal([]string{"t", "dead", "dead/1", "boom"}, []string{dead[0].Topic, dead[0].Key, dead[0].ID, dead[0].Error})
		env.Equal(1, dead[0].Attempts)

		other := open(env, env.B)
		n, err := other.Discard(env.Ctx, "t", "g", "junk/1", "delayed/1", "unknown")
		env.NoError(err)
		env.Equal(1, n, "only the dead can be discarded")
		env.Equal("junk/2", harness.Await(env, got))
		repaired.Store(true)
		n, err = other.Redrive(env.Ctx, "t", "g")
		env.NoError(err)
		env.Equal(1, n)
		env.Equal([]string{"dead/1", "dead/2"}, harness.AwaitN(env, got, 2))

		harness.AdvanceStores(time.Hour, env.A)
		env.Equal([]string{"delayed/1", "delayed/2"}, harness.AwaitN(env, got, 2))
		awaitBacklog(env, box, "g", 2, 0)
		harness.AdvanceStores(time.Hour, env.A)
		env.Equal([]string{"retried/1", "retried/2"}, harness.AwaitN(env, got, 2))
	})
}

func TestBadMessagesAndOptionsAreRefusedByName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		long := strings.Repeat("x", 513)
		for cause, message := range map[string]outbox.Message{
			"topic is empty":     {},
			"topic is 513":       {Topic: long},
			"key contains a NUL": {Topic: "t", Key: "\x00"},
			"ID is not valid":    {Topic: "t", ID: "\xff"},
			"payload is 1048577": {Topic: "t", Payload: make([]byte, 1<<20+1)},
			"Delay":              {Topic: "t", Delay: 101 * 366 * 24 * time.Hour},
			"header's value":     {Topic: "t", Headers: map[string]string{"a": "\xff"}},
			"headers are": {
				Topic:   "t",
				Headers: map[string]string{"a": strings.Repeat("x", 40<<10), "b": strings.Repeat("x", 40<<10)},
			},
		} {
			tx := env.Begin()
			err := box.Publish(env.Ctx, tx, outbox.Message{Topic: "t"}, message)
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, cause)
			env.ErrorIs(tx.Commit(), sql.ErrTxDone, "nothing commits without its message")
			env.ErrorIs(box.PublishNow(env.Ctx, outbox.Message{Topic: "t"}, message), dblock.ErrInvalid)
		}
		env.ErrorIs(box.Publish(env.Ctx, nil, messages("1")...), dblock.ErrInvalid)

		for _, option := range []outbox.Option{
			nil,
			outbox.Workers(0),
			outbox.BatchSize(-1),
			outbox.Backoff(-1),
			outbox.Timeout(0),
			outbox.TTL(time.Millisecond),
		} {
			env.ErrorIs(box.Consume(env.Ctx, "t", "g", idsTo(nil), option), dblock.ErrInvalid)
		}
		env.ErrorIs(box.Consume(env.Ctx, "t", "", idsTo(nil)), dblock.ErrInvalid)
		env.ErrorIs(box.Consume(env.Ctx, "t", "g", nil), dblock.ErrInvalid)
		env.ErrorIs(box.Relay(env.Ctx, "t", "g", nil), dblock.ErrInvalid)
		env.ErrorIs(new(outbox.Delivery).Complete(env.Ctx, env.Begin()), dblock.ErrInvalid)
		env.Empty(allStats(env, box))

		env.NoError(env.A.Close())
		env.ErrorIs(box.PublishNow(env.Ctx, messages("1")...), dblock.ErrClosed)
		env.ErrorIs(box.Consume(env.Ctx, "t", "g", idsTo(nil)), dblock.ErrClosed)
	})
}
