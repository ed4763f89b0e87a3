package outbox_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestAStoredOutboxOpens(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "outbox1"))
		box := open(env, env.A)
		got := make(chan string, 10)
		env.Equal([]outbox.Stats{{Topic: "t", Group: "g", Pending: 5, Dead: 1, Oldest: harness.FixtureTime}}, allStats(env, box))
		env.Equal("boom", deadLetters(env, box)["dead"].Error)

		subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
			got <- fmt.Sprintf("%s %d %v %x", delivery.ID, delivery.Attempt, delivery.Headers, delivery.Payload)
			return nil
		})
		all := harness.AwaitN(env, got, 4)
		env.ElementsMatch([]string{"retrying 3 map[] ", "crashed 2 map[] ", "parked 1 map[a:é] 00ff", "unsent 1 map[] "}, all)
		env.Equal("unsent 1 map[] ", all[3])
		awaitBacklog(env, box, "g", 1, 1)
	})
}

func TestAStoredOutboxWithAHistoryOpens(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "outbox2"))
		box := open(env, env.B)
		got := make(chan string, 10)
		env.Reap()
		env.Equal([]outbox.Stats{
			{Topic: "t", Group: "g", Pending: 1, Oldest: harness.FixtureTime.Add(time.Second)},
		}, allStats(env, box))
		env.Start(func(ctx context.Context) error { return box.Consume(ctx, "t", "late", idsTo(got)) })
		env.Equal([]string{"copied", "delayed"}, harness.AwaitN(env, got, 2))
	})
}

func TestAStoredOutboxWithAPauseAndARateOpens(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "outbox3"))
		box := open(env, env.B)
		env.Reap()
		env.True(statsOf(env, box, "g").Paused)
		env.Equal(1, env.CountRows("dblock_outbox_rates"), "the bucket is not full yet")

		got := make(chan string, 1)
		subscribeAndConsume(env, box, idsTo(got), outbox.Rate(1, time.Second))
		env.NoError(box.Resume(env.Ctx, "t", "g"))
		env.Advance(50 * 365 * 24 * time.Hour)
		env.Equal("waiting", harness.Await(env, got))
	})
}
