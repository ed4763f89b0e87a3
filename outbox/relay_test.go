package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestOnlyTheKeyOfAMessageThatTheBrokerRejectsWaits(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		others := numberedIDs(0, 9, 9)
		publish(env, box, slices.Concat([]string{"k/before", "k/bad", "k/after"}, others)...)
		var rejections atomic.Int64
		var repaired atomic.Bool
		sent := make(chan string, 100)
		env.Start(func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
				if !repaired.Load() && slices.ContainsFunc(batch, func(m outbox.Message) bool { return m.ID == "k/bad" }) {
					rejections.Add(1)
					return errBoom
				}
				for _, message := range batch {
					sent <- message.ID
				}
				return nil
			}, outbox.Backoff(time.Millisecond))
		})

		env.Until("the broker has rejected it many times", func() bool { return rejections.Load() > 20 })
		env.Len(sent, 10)
		env.ElementsMatch(append(others, "k/before"), harness.AwaitN(env, sent, 10))
		awaitBacklog(env, box, "g", 2, 0)

		repaired.Store(true)
		env.Equal([]string{"k/bad", "k/after"}, harness.AwaitN(env, sent, 2))
	})
}

func TestARelayGoesBackToBatchesAfterAnOutage(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const total = 400
		box := open(env, env.Store())
		var ids []string
		for n := range total {
			ids = append(ids, fmt.Sprint(n))
		}
		publish(env, box, ids...)
		var up atomic.Bool
		var calls, sent atomic.Int64
		env.Start(func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
				if !up.Load() {
					return errBoom
				}
				calls.Add(1)
				sent.Add(int64(len(batch)))
				return nil
			}, outbox.Backoff(time.Millisecond), outbox.Workers(1), outbox.BatchSize(50))
		})

		env.Until("every message has failed three times", func() bool {
			return env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE attempts > 3`) == total
		})
		up.Store(true)
		awaitBacklog(env, box, "g", 0, 0)
		env.EqualValues(total, sent.Load())
		env.Less(calls.Load(), int64(total/2))
	})
}

func TestARelayOutlastsItsBrokerAndKeepsOrder(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		var mu sync.Mutex
		down := true
		failures := 0
		widest := 0
		got := map[string][]string{}
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		want := map[string][]string{}
		for n := range 30 {
			for _, key := range []string{"a", "b", "c"} {
				want[key] = append(want[key], fmt.Sprint(key, "/", n))
				publish(env, box, want[key][n])
			}
		}

		env.Start(func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
				mu.Lock()
				defer mu.Unlock()
				widest = max(widest, len(batch))
				if down {
					failures++
					return errBoom
				}
				for _, message := range batch {
					got[message.Key] = append(got[message.Key], message.ID)
				}
				return nil
			}, outbox.Backoff(time.Millisecond, 2*time.Millisecond), outbox.BatchSize(8), outbox.Workers(2))
		})

		env.Until("the retry delays have run out", func() bool {
			mu.Lock()
			defer mu.Unlock()
			down = failures < 30
			return !down
		})
		awaitBacklog(env, box, "g", 0, 0)
		mu.Lock()
		defer mu.Unlock()
		env.Equal(want, got)
		env.True(widest > 3 && widest <= 8, "a batch has several of a key, up to its size: %d", widest)
	})
}

// One bad message fails its whole batch. The relay must find which one it was, so that only that one becomes a dead letter.
func TestARelayTriesARefusedBatchSingly(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 100)
		publish(env, box, "k/1", "k/bad", "k/3", "a", "b", "panic")
		env.Start(func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
				if slices.ContainsFunc(batch, func(m outbox.Message) bool { return m.ID == "panic" }) {
					panic("ouch")
				}
				if slices.ContainsFunc(batch, func(m outbox.Message) bool { return m.ID == "k/bad" }) {
					return dblock.Permanent(errBoom)
				}
				for _, message := range batch {
					got <- message.ID
				}
				return nil
			}, outbox.Backoff(0, 0))
		})
		env.ElementsMatch([]string{"k/1", "a", "b"}, harness.AwaitN(env, got, 3))
		awaitBacklog(env, box, "g", 1, 2)
		env.Contains(deadLetters(env, box), "k/bad")
		env.Empty(got)
	})
}
