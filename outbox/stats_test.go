package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

const week = 7 * 24 * time.Hour

func TestAMessageHasNoAgeUntilItFallsDue(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		all := messages("alone", "k/delayed", "k/behind")
		all[0].Delay = 2 * week
		all[1].Delay = week
		env.NoError(box.PublishNow(env.Ctx, all...))
		env.Equal(outbox.Stats{Topic: "t", Pending: 3}, statsOf(env, box, ""))

		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		env.NoError(box.Subscribe(env.Ctx, "t", "h")) // which gives the messages out
		env.Equal(outbox.Stats{Topic: "t", Group: "g", Pending: 3}, statsOf(env, box, "g"))

		// A store that closes at once leaves its messages to be given out later.
		brief := env.Store()
		publish(env, open(env, brief), "k/further behind")
		env.NoError(brief.Close())
		env.Equal(outbox.Stats{Topic: "t", Group: "g", Pending: 4}, statsOf(env, box, "g"))

		env.Advance(week + time.Hour)
		env.WithinDuration(time.Now().Add(week), statsOf(env, box, "g").Oldest, 5*time.Minute)
	})
}

func TestAMessageThatKeepsFailingAgesFromWhenItFirstFellDue(t *testing.T) {
	for name, delay := range map[string]time.Duration{"prompt": 0, "delayed": week} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(env *harness.Env) {
				store := env.Store()
				box := open(env, store)
				env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", Delay: delay}))
				consume(env, box, "g", func(context.Context, *outbox.Delivery) error {
					return errBoom
				}, outbox.Backoff(time.Hour, time.Hour, time.Hour))
				env.Advance(delay)
				for attempt := 1; attempt <= 3; attempt++ {
					env.Until("the attempt has failed", func() bool {
						return env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 0 AND attempts = ?`,
							attempt) == 1
					})
					_, err := store.Reap(env.Ctx)
					env.NoError(err)
					env.WithinDuration(time.Now().Add(delay), statsOf(env, box, "g").Oldest, 5*time.Minute)
					env.Advance(time.Hour)
				}

				awaitBacklog(env, box, "g", 0, 1)
				_, err := box.Purge(env.Ctx, "t", "g")
				env.NoError(err)
				_, err = store.Reap(env.Ctx)
				env.NoError(err)
				env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_outbox_delays`))
			})
		})
	}
}

func TestAMessageBehindADeadOneAges(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		publish(env, box, "k/dead", "k/behind")
		consume(env, box, "g", func(context.Context, *outbox.Delivery) error { return dblock.Permanent(errBoom) })
		awaitBacklog(env, box, "g", 1, 1)
		env.WithinDuration(time.Now(), statsOf(env, box, "g").Oldest, 5*time.Minute)
	})
}
