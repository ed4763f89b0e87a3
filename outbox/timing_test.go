package outbox_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func delayed(env *harness.Env, box *outbox.Box, group string) []outbox.Pending {
	env.T.Helper()
	listed, err := box.Delayed(env.Ctx, "t", group, 100)
	env.NoError(err)
	return listed
}

func idsOf(listed []outbox.Pending) []string {
	var ids []string
	for _, message := range listed {
		ids = append(ids, message.ID)
	}
	return ids
}

func TestAtGoesByTheDatabasesClock(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		got := make(chan string, 10)
		subscribeAndConsume(env, box, idsTo(got))
		env.Advance(24 * time.Hour)
		at := time.Now().Add(48 * time.Hour)
		env.NoError(box.PublishNow(env.Ctx,
			outbox.Message{Topic: "t", Key: "k", ID: "past", At: time.Now().Add(time.Hour)},
			outbox.Message{Topic: "t", Key: "k", ID: "ancient", At: time.Time{}.Add(1)},
			outbox.Message{Topic: "t", Key: "k", ID: "plain"},
			outbox.Message{Topic: "t", Key: "k", ID: "tomorrow", At: at},
		))

		env.Equal([]string{"past", "ancient", "plain"}, harness.AwaitN(env, got, 3))
		env.WithinDuration(at, delayed(env, box, "g")[0].Due, 2*time.Millisecond)
		env.Advance(24 * time.Hour)
		env.Equal("tomorrow", harness.Await(env, got))

		env.ErrorIs(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", At: at, Delay: time.Second}), dblock.ErrInvalid)
		env.ErrorIs(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", At: at.AddDate(300, 0, 0)}), dblock.ErrInvalid)
	})
}

func TestSnoozeUsesNoAttemptAndHoldsItsKey(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		got := make(chan string, 10)
		var calls atomic.Int64
		subscribeAndConsume(env, box, func(_ context.Context, delivery *outbox.Delivery) error {
			got <- fmt.Sprint(delivery.ID, " ", delivery.Attempt)
			if calls.Add(1) <= 2 {
				return fmt.Errorf("not yet: %w", outbox.Snooze(time.Hour))
			}
			return nil
		}, outbox.Backoff())
		publish(env, box, "k/1", "k/2")

		for range 2 {
			env.Equal("k/1 1", harness.Await(env, got))
			env.Until("it is snoozed", func() bool { return len(delayed(env, box, "g")) == 1 })
			env.Zero(statsOf(env, box, "g").Oldest, "a snoozed message is not late")
			env.Advance(time.Hour)
		}
		env.Equal([]string{"k/1 1", "k/2 1"}, harness.AwaitN(env, got, 2))
		env.Empty(env.Log())
	})
}

func TestARateIsSharedByAllProcesses(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		subscribeAndConsume(env, box, idsTo(got), outbox.Rate(1, time.Hour))
		subscribeAndConsume(env, open(env, env.B), idsTo(got), outbox.Rate(1, time.Hour))
		unlimited := receiveIDs(env, box, "other")
		publish(env, box, "1", "2", "3", "4")
		harness.AwaitN(env, unlimited, 4)

		for left := 3; left >= 0; left-- {
			harness.Await(env, got)
			awaitBacklog(env, box, "g", left, 0)
			waiting, err := box.Pending(env.Ctx, "t", "g", 10)
			env.NoError(err)
			env.Len(waiting, left)
			for _, message := range waiting {
				env.False(message.Taken)
			}
			env.Advance(time.Hour)
		}

		for _, bad := range []outbox.Option{outbox.Rate(0, time.Second), outbox.Rate(1, -1), outbox.Rate(2, 1)} {
			env.ErrorIs(box.Consume(env.Ctx, "t", "g", idsTo(got), bad), dblock.ErrInvalid)
		}
	})
}

func TestTimeThatMovesDuringAClaimEndsTheWaitForARate(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		box := open(env, store)
		publish(env, box, "1", "2")

		var once sync.Once
		tap.Intercept(func(statement faults.Statement) error {
			if strings.HasPrefix(statement.SQL, "COMMIT") && strings.Contains(statement.SQL, "outbox_rates") {
				once.Do(func() { env.Advance(time.Hour) })
			}
			return statement.Run()
		})
		got := make(chan string, 2)
		subscribeAndConsume(env, box, idsTo(got), outbox.Rate(1, time.Hour))
		env.ElementsMatch([]string{"1", "2"}, harness.AwaitN(env, got, 2))
	})
}

func TestARateLetsItsBacklogThroughByItself(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		got := make(chan string, 100)
		began := time.Now()
		subscribeAndConsume(env, box, idsTo(got), outbox.Rate(20, 200*time.Millisecond))
		for i := range 41 {
			publish(env, box, fmt.Sprint("k", i%3, "/", i))
		}
		harness.AwaitN(env, got, 41)
		env.GreaterOrEqual(time.Since(began), 400*time.Millisecond, "a slow machine can only make this longer")
	})
}

func TestAPauseHoldsInEveryProcess(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		finish := make(chan struct{})
		subscribeAndConsume(env, open(env, env.B), func(_ context.Context, delivery *outbox.Delivery) error {
			got <- delivery.ID
			<-finish
			return nil
		})
		other := receiveIDs(env, box, "other")
		publish(env, box, "k/1", "k/2")
		env.Equal("k/1", harness.Await(env, got))

		env.NoError(box.Pause(env.Ctx, "t", "g"))
		env.NoError(box.Pause(env.Ctx, "t", "g"))
		publish(env, box, "3")
		close(finish)
		harness.AwaitN(env, other, 3)
		// The transaction that has recorded the first message would have taken the others.
		awaitBacklog(env, box, "g", 2, 0)
		waiting, err := box.Pending(env.Ctx, "t", "g", 10)
		env.NoError(err)
		env.Equal([]string{"k/2", "3"}, idsOf(waiting))
		env.Zero(waiting[0].Attempts + waiting[1].Attempts)
		env.True(statsOf(env, box, "g").Paused)

		env.NoError(box.Resume(env.Ctx, "t", "g"))
		env.ElementsMatch([]string{"k/2", "3"}, harness.AwaitN(env, got, 2))
		env.ErrorIs(box.Pause(env.Ctx, "t", "typo"), dblock.ErrNotFound)
	})
}

func TestMessagesAreListedInPages(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		stop := subscribeAndConsume(env, box, func(context.Context, *outbox.Delivery) error { return errBoom }, outbox.Backoff())
		publish(env, box, "a/1", "a/2", "a/3", "b/1", "c/1")
		later := func(id string, hours time.Duration) {
			env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", ID: id, Delay: hours * time.Hour}))
		}
		later("second", 2)
		later("first", 1)
		awaitBacklog(env, box, "g", 4, 3)
		env.Until("all are dispatched", func() bool { return env.CountRows("dblock_outbox") == 0 })
		env.ErrorIs(stop(), context.Canceled)
		publish(env, box, "undispatched")
		later("third", 3)

		pending, _ := harness.AllPages(env, func(c dblock.ListOption) ([]outbox.Pending, error) { return box.Pending(env.Ctx, "t", "g", 1, c) })
		env.ElementsMatch([]string{"a/2", "a/3", "undispatched"}, idsOf(pending))
		notDue, _ := harness.AllPages(env, func(c dblock.ListOption) ([]outbox.Pending, error) { return box.Delayed(env.Ctx, "t", "g", 1, c) })
		env.Equal([]string{"first", "second", "third"}, idsOf(notDue))
		dead, pages := harness.AllPages(env, func(c dblock.ListOption) ([]outbox.Failure, error) { return box.Dead(env.Ctx, "t", "g", 2, c) })
		env.Len(dead, 3)
		env.Equal(2, pages)
	})
}

func TestAFasterRateDoesNotWaitOutASlowerOne(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		got := make(chan string, 10)
		stop := subscribeAndConsume(env, box, idsTo(got), outbox.Rate(1, 24*time.Hour))
		publish(env, box, "1", "2", "3")
		harness.Await(env, got)
		env.ErrorIs(stop(), context.Canceled)

		subscribeAndConsume(env, box, idsTo(got), outbox.Rate(1000, time.Second))
		harness.AwaitN(env, got, 2)
	})
}
