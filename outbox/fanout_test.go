package outbox_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

// The publisher loses its database after one transaction, and another process finishes the copying.
func TestLoadALargeMessageGoesToManyGroupsAFewAtATime(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		const groups = 40
		env.OpenStores()
		box := open(env, env.A)
		for i := range groups {
			env.NoError(box.Subscribe(env.Ctx, "t", fmt.Sprint(i)))
		}

		publisher, tap := env.TappedStore()
		publishersBox := open(env, publisher)
		var dispatched atomic.Bool
		tap.Intercept(func(statement faults.Statement) error {
			if dispatched.Load() {
				return faults.ErrCut
			}
			err := statement.Run()
			dispatched.Store(statement.Commits && strings.Contains(statement.SQL, "outbox_deliveries"))
			return err
		})
		all := messages("k/before", "k/large", "k/after")
		all[1].Payload = bytes.Repeat([]byte("0123456789abcdef"), 1<<16)
		all[1].Headers = map[string]string{"kind": "large"}
		env.NoError(publishersBox.PublishNow(env.Ctx, all...))
		env.Until("one transaction has dispatched", dispatched.Load)

		env.LessOrEqual(env.Number(`SELECT SUM(length(payload)) FROM dblock_outbox_deliveries`), int64(9<<20))
		stats := allStats(env, box)
		env.Len(stats, groups)
		for _, group := range stats {
			env.Equal(3, group.Pending)
		}

		for i := range groups {
			got := make(chan outbox.Message, 3)
			stop := consume(env, box, fmt.Sprint(groups-1-i), func(_ context.Context, delivery *outbox.Delivery) error {
				got <- delivery.Message
				return nil
			})
			for n, message := range harness.AwaitN(env, got, 3) {
				env.Equal(all[n].ID, message.ID)
				env.Equal(all[n].Headers, message.Headers)
				env.True(bytes.Equal(all[n].Payload, message.Payload))
			}
			env.ErrorIs(stop(), context.Canceled)
		}
		env.Until("the original is gone", func() bool { return env.CountRows("dblock_outbox") == 0 })
	})
}
