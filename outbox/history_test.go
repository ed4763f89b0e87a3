package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

// numberedIDs returns the ids from first up to before end, dealt out over so many keys.
func numberedIDs(first, end, keys int) []string {
	var ids []string
	for n := first; n < end; n++ {
		ids = append(ids, fmt.Sprint(n%keys, "/", n))
	}
	return ids
}

func byKey(ids []string) map[string][]string {
	keys := map[string][]string{}
	for _, id := range ids {
		key, _, _ := strings.Cut(id, "/")
		keys[key] = append(keys[key], id)
	}
	return keys
}

// relayIDs is received for a large backlog, which goes more quickly in batches.
func relayIDs(env *harness.Env, box *outbox.Box, group string) <-chan string {
	ids := make(chan string, 10_000)
	env.Start(func(ctx context.Context) error {
		return box.Relay(ctx, "t", group, func(_ context.Context, batch []outbox.Message) error {
			for _, message := range batch {
				ids <- message.ID
			}
			return nil
		})
	})
	return ids
}

func TestGroupsThatStartTogetherEachGetTheWaitingMessages(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		want := numberedIDs(0, 20, 2)
		publish(env, box, want...)

		billing := receiveIDs(env, box, "billing")
		env.Equal(byKey(want), byKey(harness.AwaitN(env, billing, 20)))
		env.NoError(box.Subscribe(env.Ctx, "t", "shipping"))
		env.Equal(20, statsOf(env, box, "shipping").Pending)

		for _, ids := range []<-chan string{
			receiveIDs(env, box, "shipping"),
			receiveIDs(env, box, "audit"),
			receiveIDs(env, box, "search"),
		} {
			env.Equal(byKey(want), byKey(harness.AwaitN(env, ids, 20)))
		}
		env.Empty(billing)
	})
}

func TestALateGroupGetsEverythingInOrderWhilePublishingGoesOn(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const before, total, keys = 1000, 1150, 5
		box := open(env, env.Store())
		late := open(env, env.Store())
		env.NoError(box.Subscribe(env.Ctx, "t", "first"))
		publish(env, box, numberedIDs(0, before, keys)...)
		first := relayIDs(env, box, "first")
		env.Advance(8 * time.Minute)

		publishing := env.Go(func() error {
			for n := before; n < total; n += keys {
				if err := box.PublishNow(env.Ctx, messages(numberedIDs(n, n+keys, keys)...)...); err != nil {
					return err
				}
			}
			return nil
		})

		rival := env.Go(func() error { return box.Subscribe(env.Ctx, "t", "late") })
		env.NoError(late.Subscribe(env.Ctx, "t", "late"))
		env.NoError(harness.Await(env, rival))
		env.NoError(harness.Await(env, publishing))
		env.Equal(total, statsOf(env, box, "late").Pending)

		want := byKey(numberedIDs(0, total, keys))
		env.Equal(want, byKey(harness.AwaitN(env, relayIDs(env, late, "late"), total)))
		env.Equal(want, byKey(harness.AwaitN(env, first, total)))
	})
}

func TestTheHistoryEndsAfterTenMinutes(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box := open(env, store)
		env.NoError(box.Subscribe(env.Ctx, "t", "first"))
		publish(env, box, "early")
		env.Advance(9 * time.Minute)
		_, err := store.Reap(env.Ctx)
		env.NoError(err)
		env.NoError(box.Subscribe(env.Ctx, "t", "in time"))
		env.Equal(1, statsOf(env, box, "in time").Pending)

		env.Advance(61 * time.Second)
		publish(env, box, "later")
		env.NoError(box.Subscribe(env.Ctx, "t", "too late"))
		env.Zero(statsOf(env, box, "too late").Pending)
		env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM dblock_outbox_history`))

		env.Advance(2 * time.Minute)
		_, err = store.Reap(env.Ctx)
		env.NoError(err)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_outbox_history`))
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_outbox_joins`))
		env.Equal(2, statsOf(env, box, "in time").Pending)
	})
}

func TestAGroupThatComesBackGetsNothingTwice(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		leave := func(group string) {
			_, err := box.Purge(env.Ctx, "t", group)
			env.NoError(err)
			env.NoError(box.Unsubscribe(env.Ctx, "t", group))
		}
		env.NoError(box.Subscribe(env.Ctx, "t", "a"))
		env.NoError(box.Subscribe(env.Ctx, "t", "b"))
		publish(env, box, "1", "2")
		for _, group := range []string{"a", "b"} {
			leave(group)
			env.NoError(box.Subscribe(env.Ctx, "t", group))
			env.Zero(statsOf(env, box, group).Pending)
		}

		// A topic that has lost all of its groups begins again.
		leave("a")
		leave("b")
		publish(env, box, "3")
		for _, group := range []string{"a", "b"} {
			env.NoError(box.Subscribe(env.Ctx, "t", group))
			env.Equal(1, statsOf(env, box, group).Pending)
		}
	})
}

func TestASubscriptionThatWasCutShortIsFinishedLater(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const total, keys = 1000, 5
		store := env.Store()
		box := open(env, store)
		env.NoError(box.Subscribe(env.Ctx, "t", "first"))
		publish(env, box, numberedIDs(0, total, keys)...)
		_, err := box.Purge(env.Ctx, "t", "first")
		env.NoError(err)
		env.NoError(store.Close())

		pool, tap := env.TappedPool()
		dying := open(env, env.StoreOn(pool))
		ctx, die := context.WithCancel(env.Ctx)
		defer die()
		var pages atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "INSERT") && strings.Contains(statement.SQL, "dblock_outbox_history") && pages.Add(1) > 1 {
				die()
				return errors.New("the process has died")
			}
			return statement.Run()
		})
		env.Error(dying.Subscribe(ctx, "t", "late"))

		env.Advance(time.Hour)
		store = env.Store()
		box = open(env, store)
		_, err = store.Reap(env.Ctx)
		env.NoError(err)
		publish(env, box, numberedIDs(total, total+keys, keys)...)
		env.Equal(byKey(numberedIDs(0, total+keys, keys)), byKey(harness.AwaitN(env, relayIDs(env, box, "late"), total+keys)))
		awaitBacklog(env, box, "late", 0, 0)
	})
}

func TestAGroupThatAsksInTimeGetsEverythingHoweverLongTheBacklogTakes(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const total = 2000
		publisher := env.Store()
		publish(env, open(env, publisher), numberedIDs(0, total, 5)...)
		env.NoError(publisher.Close()) // or it would give the messages out itself
		pool, tap := env.TappedPool()
		box := open(env, env.StoreOn(pool))
		env.NoError(box.Subscribe(env.Ctx, "t", "billing"))

		var pages atomic.Int64
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "INSERT") && strings.Contains(statement.SQL, "dblock_outbox_history") && pages.Add(1) == 2 {
				env.Advance(time.Hour)
			}
			return statement.Run()
		})
		env.NoError(box.Subscribe(env.Ctx, "t", "shipping"))
		env.GreaterOrEqual(pages.Load(), int64(2))
		env.Equal(total, statsOf(env, box, "billing").Pending)
		env.Equal(total, statsOf(env, box, "shipping").Pending)
	})
}
