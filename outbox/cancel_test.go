package outbox_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

// cancelMessage cancels a message that is given as for the function messages.
func cancelMessage(env *harness.Env, box *outbox.Box, id string) bool {
	env.T.Helper()
	cancelled, err := box.Cancel(env.Ctx, "t", messages(id)[0].Key, id)
	env.NoError(err)
	return cancelled
}

func TestCancelRemovesEveryCopyAndFreesTheKey(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		got := make(chan string, 10)
		subscribeAndConsume(env, open(env, env.B), idsTo(got))
		env.NoError(box.Subscribe(env.Ctx, "t", "idle"))
		env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", Key: "k", ID: "k/1", Delay: time.Hour}))
		publish(env, box, "k/2", "k/3")
		env.Until("the others are parked", func() bool {
			return env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 2`) == 2
		})

		env.True(cancelMessage(env, box, "k/2"))
		env.True(cancelMessage(env, box, "k/1"))
		env.False(cancelMessage(env, box, "k/1"))
		env.Equal("k/3", harness.Await(env, got))
		env.Equal("k/3", harness.Await(env, receiveIDs(env, box, "idle")))
		env.Equal("k/3", harness.Await(env, receiveIDs(env, box, "late")), "the history has lost them too")

		_, err := box.Cancel(env.Ctx, "t", "", "1")
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

func TestCancelRemovesNothingWhileAConsumerHasTheMessage(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		env.NoError(box.Subscribe(env.Ctx, "t", "idle"))
		taken := make(chan struct{}, 2)
		finish := make(chan struct{})
		subscribeAndConsume(env, box, func(context.Context, *outbox.Delivery) error {
			taken <- struct{}{}
			<-finish
			return nil
		})
		publish(env, box, "k/1")
		harness.Await(env, taken)

		env.False(cancelMessage(env, box, "k/1"))
		env.Equal(1, statsOf(env, box, "idle").Pending)
		close(finish)
		awaitBacklog(env, box, "g", 0, 0)
		env.True(cancelMessage(env, box, "k/1"), "one group has yet to get it")
		env.Zero(statsOf(env, box, "idle").Pending)
	})
}

func TestCancelBeforeTheFirstGroup(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box := open(env, env.Store())
		publish(env, box, "k/1", "k/2")
		env.True(cancelMessage(env, box, "k/1"))
		env.False(cancelMessage(env, box, "k/9"))
		env.Zero(env.CountRows("dblock_outbox_groups"))
		env.Equal("k/2", harness.Await(env, receiveIDs(env, box, "g")))
	})
}

func TestACancelWhoseReplyIsLostDoesNotSayFalse(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		box := open(env, store)
		env.NoError(box.Subscribe(env.Ctx, "t", "g"))
		for _, callerLeaves := range []bool{false, true} {
			publish(env, box, "k/1")
			ctx, leave := context.WithCancel(env.Ctx)
			var dropped atomic.Bool
			tap.Intercept(func(s faults.Statement) error {
				if !s.Commits || !strings.Contains(s.SQL, "DELETE") || dropped.Swap(true) {
					return s.Run()
				}
				if callerLeaves {
					defer leave()
				}
				return faults.DropReply(s)
			})
			_, err := box.Cancel(ctx, "t", "k", "k/1")
			leave()
			env.ErrorIs(err, dblock.ErrUnknownOutcome)
			env.Zero(statsOf(env, box, "g").Pending)
		}
	})
}
