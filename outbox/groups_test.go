package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestPurgeAndThenUnsubscribeRetireAGroupOfABusyTopic(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		env.NoError(box.Subscribe(env.Ctx, "t", "stays"))
		env.NoError(box.Subscribe(env.Ctx, "t", "retires"))
		publish(env, box, "1")
		env.ErrorIs(box.Unsubscribe(env.Ctx, "t", "retires"), dblock.ErrConflict)

		purged, err := box.Purge(env.Ctx, "t", "retires")
		env.NoError(err)
		env.Equal(1, purged)
		publish(env, box, "2")
		env.ErrorIs(box.Unsubscribe(env.Ctx, "t", "stays"), dblock.ErrConflict, "another group was purged")
		env.NoError(open(env, env.Store()).Unsubscribe(env.Ctx, "t", "retires"))
		env.Zero(statsOf(env, box, "retires"))
		env.Equal(2, statsOf(env, box, "stays").Pending)
		env.EqualValues(2, env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries`))

		env.NoError(box.Subscribe(env.Ctx, "t", "retires"))
		publish(env, box, "3")
		env.ErrorIs(box.Unsubscribe(env.Ctx, "t", "retires"), dblock.ErrConflict, "an earlier subscription was purged")
	})
}

func TestAnOldPurgeGivesAwayNoBacklog(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box := open(env, store)
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		_, err := box.Purge(env.Ctx, "t", "g")
		env.NoError(err)
		env.Advance(2 * time.Minute)
		publish(env, box, "1")
		env.ErrorIs(box.Unsubscribe(env.Ctx, "t", "g"), dblock.ErrConflict)

		_, err = store.Reap(env.Ctx)
		env.NoError(err)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_outbox_purges`))
	})
}

func TestADelayUntilATimeThatHasPassedIsNoDelay(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		env.NoError(box.PublishNow(env.Ctx,
			outbox.Message{Topic: "t", Key: "k", ID: "just", Delay: time.Until(time.Now().Add(-time.Millisecond))},
			outbox.Message{Topic: "t", Key: "k", ID: "long ago", Delay: time.Until(time.Time{})}))
		env.WithinDuration(time.Now(), statsOf(env, box, "").Oldest, time.Minute)
		env.Equal([]string{"just", "long ago"}, harness.AwaitN(env, receiveIDs(env, box, "g"), 2))
	})
}

func TestDiscardWithNoIDsDeletesNothing(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		publish(env, box, "1", "2")
		consume(env, box, "g", func(context.Context, *outbox.Delivery) error { return dblock.Permanent(errBoom) })
		awaitBacklog(env, box, "g", 0, 2)

		var selected []string
		_, err := box.Discard(env.Ctx, "t", "g", selected...)
		env.ErrorIs(err, dblock.ErrInvalid)
		env.ErrorContains(err, "DiscardAll")
		env.Equal(2, statsOf(env, box, "g").Dead)

		discarded, err := box.DiscardAll(env.Ctx, "t", "g")
		env.NoError(err)
		env.Equal(2, discarded)
		env.Zero(statsOf(env, box, "g").Dead)
	})
}

func TestAListingSaysWhichNameIsUnknown(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		env.NoError(box.Subscribe(env.Ctx, "orders", "mailer"))
		env.NoError(box.Subscribe(env.Ctx, "orders", "billing"))

		_, err := box.Dead(env.Ctx, "orders", "mialer", 1)
		env.ErrorIs(err, dblock.ErrNotFound)
		env.ErrorContains(err, `the topic "orders" has no group "mialer": its groups include ["billing" "mailer"]`)
		_, err = box.Dead(env.Ctx, "order", "mailer", 1)
		env.ErrorIs(err, dblock.ErrNotFound)
		env.ErrorContains(err, `no group has subscribed to a topic "order"`)
	})
}
