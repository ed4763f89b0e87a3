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

// numbered returns count ids. They are spread over so many keys, or have no key if that is 0.
func numbered(count, keys int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprint(i)
		if keys > 0 {
			ids[i] = fmt.Sprint(i%keys, "/", i)
		}
	}
	return ids
}

// leaveAsAfterACrash publishes messages to the group "g", and leaves them running, with a holder that has no lease.
func leaveAsAfterACrash(env *harness.Env, box *outbox.Box, ids ...string) {
	env.T.Helper()
	publishAndDispatch(env, box, ids...)
	env.Exec(`UPDATE dblock_outbox_deliveries SET state = 1, holder = 12345, claims = 1, attempts = 1`)
}

func TestARelayGoesOnInBatchesAfterACrash(t *testing.T) {
	t.Parallel()
	for _, keys := range []int{0, 4} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			harness.Each(t, func(env *harness.Env) {
				env.OpenStores()
				box := open(env, env.A)
				leaveAsAfterACrash(env, box, numbered(400, keys)...)

				var calls, largest atomic.Int64
				env.Start(func(ctx context.Context) error {
					return box.Relay(ctx, "t", "g", func(_ context.Context, batch []outbox.Message) error {
						calls.Add(1)
						largest.Store(max(largest.Load(), int64(len(batch))))
						return nil
					}, outbox.Workers(1), outbox.Backoff(time.Second))
				})
				awaitBacklog(env, box, "g", 0, 0)
				env.EqualValues(50, largest.Load(), "half of a batch")
				env.LessOrEqual(calls.Load(), int64(16))
			})
		})
	}
}

// With no retries, each recovered message is on its last trial.
func TestARecoveredMessageThatHangsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]outbox.Option{"by default": nil, "with no retries": {outbox.Backoff()}} {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(env *harness.Env) {
				env.OpenStores()
				box := open(env, env.A)
				suspects := []string{"a", "b", "c"}
				leaveAsAfterACrash(env, box, slices.Concat([]string{"hangs"}, suspects)...)

				got := make(chan string, 100)
				consume(env, box, "g", func(ctx context.Context, delivery *outbox.Delivery) error {
					got <- delivery.ID
					if delivery.ID == "hangs" {
						<-ctx.Done()
					}
					return ctx.Err()
				}, options...)
				env.Equal("hangs", harness.Await(env, got))

				fresh := numbered(20, 20)
				publish(env, box, fresh...)
				env.ElementsMatch(slices.Concat(suspects, fresh), harness.AwaitN(env, got, 23))
				env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE solo = 2`), "no row says that it runs alone")
			})
		})
	}
}
