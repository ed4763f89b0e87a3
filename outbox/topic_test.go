package outbox_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestATypedTopic(t *testing.T) {
	t.Parallel()
	type order struct {
		Amount int64
		secret string
	}
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		box := open(env, store)
		orders := outbox.NewTopic[order](box, "t")
		publishOrder := func(o order, opts ...outbox.PublishOption) error {
			return store.Transact(env.Ctx, func(tx *sql.Tx) error { return orders.Publish(env.Ctx, tx, "k", o, opts...) })
		}

		env.ErrorContains(publishOrder(order{secret: "lost"}), "secret")
		env.ErrorIs(publishOrder(order{}, outbox.Delay(time.Hour), outbox.At(time.Now())), dblock.ErrInvalid)
		env.ErrorIs(publishOrder(order{}, nil), dblock.ErrInvalid)
		env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", ID: "bad", Payload: []byte(`{"Amount": "private"}`)}))
		env.NoError(publishOrder(order{Amount: 1<<62 + 1}, outbox.ID("good"), outbox.Headers(map[string]string{"a": "b"})))

		got := make(chan order, 2)
		env.Start(func(ctx context.Context) error {
			return orders.Consume(ctx, "g", func(_ context.Context, o order, delivery *outbox.Delivery) error {
				env.Assert().Equal("good b", delivery.ID+" "+delivery.Headers["a"])
				got <- o
				return nil
			})
		})
		env.Equal(order{Amount: 1<<62 + 1}, harness.Await(env, got))
		awaitBacklog(env, box, "g", 0, 1)
		dead := deadLetters(env, box)["bad"]
		env.Equal(1, dead.Attempts)
		env.Contains(dead.Error, "does not decode")
		env.NotContains(dead.Error+env.Log(), "private")
	})
}
