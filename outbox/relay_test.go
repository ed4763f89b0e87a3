package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestOnlyTheKeyOfAMessageThatTheBrokerRejectsWaits(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		others := numbered(0, 9, 9)
		publish(env, box, slices.Concat([]string{"k/before", "k/bad", "k/after"}, others)...)
		var rejections atomic.Int64
		var mended atomic.Bool
		sent := make(chan string, 100)
		background(env, func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
				if !mended.Load() && slices.ContainsFunc(batch, func(m outbox.Message) bool { return m.ID == "k/bad" }) {
					rejections.Add(1)
					return errBoom
				}
				for _, m := range batch {
					sent <- m.ID
				}
				return nil
			}, outbox.Backoff(time.Millisecond))
		})
		env.Until("the broker has rejected it many times", func() bool { return rejections.Load() > 20 })
		env.Len(sent, 10)
		env.ElementsMatch(append(others, "k/before"), next(env, sent, 10))
		settle(env, box, "g", 2, 0)

		mended.Store(true)
		env.Equal([]string{"k/bad", "k/after"}, next(env, sent, 2))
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
		background(env, func(ctx context.Context) error {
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
		settle(env, box, "g", 0, 0)
		env.EqualValues(total, sent.Load())
		env.Less(calls.Load(), int64(total/2))
	})
}
