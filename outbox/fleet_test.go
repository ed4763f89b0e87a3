package outbox_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

// These tests are of consumers whose transactions overlap.

// holdCommit keeps a transaction that has run such a statement from committing, until release is called. reached is closed when one waits.
func holdCommit(env *harness.Env, tap *faults.Tap, sql string) (reached <-chan struct{}, release func()) {
	waiting := make(chan struct{})
	released := make(chan struct{})
	noteWaiting := sync.OnceFunc(func() { close(waiting) })
	tap.Intercept(func(statement faults.Statement) error {
		if strings.HasPrefix(statement.SQL, "COMMIT") && strings.Contains(statement.SQL, sql) {
			noteWaiting()
			<-released
		}
		return statement.Run()
	})
	release = sync.OnceFunc(func() { close(released) })
	env.T.Cleanup(release)
	return waiting, release
}

// publishAndDispatch returns once the group "g" has the messages in its queue.
func publishAndDispatch(env *harness.Env, box *outbox.Box, ids ...string) {
	env.T.Helper()
	env.NoError(box.Subscribe(env.Ctx, "t", "g"))
	publish(env, box, ids...)
	env.Until("they have been dispatched", func() bool { return env.CountRows("dblock_outbox") == 0 })
}

func TestAConsumerClaimsWhileAnothersClaimIsOpen(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		// On Postgres a transaction is now and then exclusive, so the test gets several tries.
		for range 5 {
			if claimsSideBySide(env) {
				return
			}
		}
		env.Fail("the second consumer always waited for the first")
	})
}

func claimsSideBySide(env *harness.Env) bool {
	slowStore, tap := env.TappedStore()
	slowBox := open(env, slowStore)
	publishAndDispatch(env, slowBox, "k/1", "k/2", "other")
	claiming, release := holdCommit(env, tap, "claims = claims + 1")

	got := make(chan string, 10)
	stopSlow := consume(env, slowBox, "g", idsTo(got), outbox.Workers(1))
	harness.Await(env, claiming)
	stopQuick := consume(env, open(env, env.Store()), "g", idsTo(got))

	sideBySide := false
	select {
	case id := <-got:
		env.Equal("other", id, "k/1 has been claimed, and k/2 is behind it")
		sideBySide = true
	case <-time.After(5 * time.Second):
	}
	release()
	awaitBacklog(env, slowBox, "g", 0, 0)
	env.ErrorIs(stopSlow(), context.Canceled)
	env.ErrorIs(stopQuick(), context.Canceled)
	return sideBySide
}

func TestAMessageThatIsParkedAsItsKeyIsFreedIsNotForgotten(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		publishAndDispatch(env, box, "k/1", "k/2")
		got := make(chan string, 10)
		finish := make(chan struct{})
		consume(env, box, "g", func(_ context.Context, delivery *outbox.Delivery) error {
			got <- delivery.ID
			<-finish
			return nil
		}, outbox.Workers(1))
		env.Equal("k/1", harness.Await(env, got))

		parker, tap := env.TappedStore()
		parkersBox := open(env, parker)
		parking, release := holdCommit(env, tap, "SET state = 2")
		consume(env, parkersBox, "g", idsTo(got))
		harness.Await(env, parking)

		close(finish)
		time.Sleep(300 * time.Millisecond) // for k/1 to be deleted, if anything lets it
		release()
		env.Equal("k/2", harness.Await(env, got))
	})
}

func TestARelaysBatchStopsAtAMessageThatIsLocked(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		publishAndDispatch(env, box, "k/1", "k/2", "k/3", "k/4")
		third := env.Number(`SELECT MAX(seq) - 1 FROM dblock_outbox_deliveries`)
		locker := env.Begin()
		_, err := locker.ExecContext(env.Ctx, env.Engine.Rebind(`UPDATE dblock_outbox_deliveries SET size = 1 WHERE seq = ?`), third)
		env.NoError(err)

		got := make(chan string, 10)
		env.Start(func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
				for _, message := range batch {
					got <- message.ID
				}
				return nil
			})
		})
		env.Equal([]string{"k/1", "k/2"}, harness.AwaitN(env, got, 2))
		env.NoError(locker.Rollback())
		env.Equal([]string{"k/3", "k/4"}, harness.AwaitN(env, got, 2))
	})
}

// The last release claims rows without locking them, under a write to the queue's row.
func TestNoConsumerClaimsWhileAnOlderReleaseHasTheQueue(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		box := open(env, env.A)
		publishAndDispatch(env, box, "m")
		group := env.Number(`SELECT queue FROM dblock_outbox_deliveries`)
		older := env.Begin()
		_, err := older.ExecContext(env.Ctx, env.Engine.Rebind(`UPDATE dblock_outbox_groups SET turns = turns + 1 WHERE id = ?`), group)
		env.NoError(err)

		got := receiveIDs(env, box, "g")
		time.Sleep(500 * time.Millisecond)
		env.Empty(got)
		env.NoError(older.Commit())
		env.Equal("m", harness.Await(env, got))
	})
}
