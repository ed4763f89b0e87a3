package admin_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/webhook"
)

// deadIDs are those of the dead letters that each test starts with.
var deadIDs = []string{"1", "2", "3", "4"}

func allAreDead(env *harness.Env, dead admin.DeadLetters) func() bool {
	return func() bool {
		letters, err := dead.List(env.Ctx, 10)
		env.NoError(err)
		return len(letters) == len(deadIDs)
	}
}

// checkActions redrives the first two of the four dead letters, and discards the others.
func checkActions(env *harness.Env, dead admin.DeadLetters) {
	for _, action := range []func(context.Context, admin.Selection) (int, error){dead.Redrive, dead.Discard} {
		_, err := action(env.Ctx, admin.Selection{})
		env.ErrorIs(err, dblock.ErrInvalid)
		_, err = action(env.Ctx, admin.Selection{IDs: []string{"1"}, All: true})
		env.ErrorIs(err, dblock.ErrInvalid)
		_, err = action(env.Ctx, admin.Selection{IDs: []string{"unknown"}})
		env.ErrorIs(err, dblock.ErrNotFound)
	}

	changed := func(count int, err error) int {
		env.NoError(err)
		return count
	}
	env.Equal(2, changed(dead.Redrive(env.Ctx, admin.Selection{IDs: []string{"1", "2", "unknown"}})))
	env.Equal(1, changed(dead.Discard(env.Ctx, admin.Selection{IDs: []string{"3"}})))
	env.Equal(1, changed(dead.Discard(env.Ctx, admin.Selection{All: true})))
	env.Equal(0, changed(dead.Redrive(env.Ctx, admin.Selection{All: true})))
}

func TestDeadMessages(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		box, err := outbox.Open(env.Ctx, env.Store())
		env.NoError(err)
		env.NoError(box.Subscribe(env.Ctx, "orders", "mailer"))
		headers := map[string]string{"tenant": "7"}
		for _, id := range deadIDs {
			message := outbox.Message{Topic: "orders", ID: id, Key: "key " + id, Headers: headers, Payload: []byte("tea")}
			env.NoError(box.PublishNow(env.Ctx, message))
		}
		messages, err := openAdmin(env).Messages(env.Ctx)
		env.NoError(err)
		dead := messages.DeadLetters("orders", "mailer")
		consumer := func(ctx context.Context) error {
			fail := func(context.Context, *outbox.Delivery) error { return errBroken }
			return box.Consume(ctx, "orders", "mailer", fail, outbox.Backoff())
		}
		workUntil(env, consumer, "every message is dead", allAreDead(env, dead))

		letters, err := dead.List(env.Ctx, 1)
		env.NoError(err)
		env.Equal([]admin.DeadLetter{{
			ID:       "1",
			Key:      "key 1",
			Attempts: 1,
			Error:    "broken",
			Headers:  headers,
			Payload:  []byte("tea"),
		}}, letters)
		_, err = messages.DeadLetters("orders", "typo").List(env.Ctx, 1)
		env.ErrorIs(err, dblock.ErrNotFound)

		checkActions(env, dead)
		backlogs, err := messages.Backlogs(env.Ctx)
		env.NoError(err)
		env.Len(backlogs, 1)
		env.Equal(2, backlogs[0].Pending)
		env.Zero(backlogs[0].Dead)
	})
}

func TestDeadNotices(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		sender, err := webhook.Open(env.Ctx, env.Store())
		env.NoError(err)
		send := func(endpoint, id string) {
			notice := webhook.Notice{Endpoint: endpoint, ID: id, Body: []byte("{}")}
			env.NoError(env.Transact(func(tx *sql.Tx) error { return sender.Send(env.Ctx, tx, notice) }))
		}
		for _, id := range deadIDs {
			send("merchant", id)
		}
		webhooks, err := openAdmin(env).Webhooks(env.Ctx)
		env.NoError(err)
		dead, err := webhooks.DeadLetters(env.Ctx, "merchant")
		env.NoError(err)
		deliverer := func(ctx context.Context) error {
			fail := func(context.Context, string) (webhook.Endpoint, error) { return webhook.Endpoint{}, errBroken }
			return sender.Deliver(ctx, fail, webhook.Backoff())
		}
		workUntil(env, deliverer, "every notice is dead", allAreDead(env, dead))

		letters, err := dead.List(env.Ctx, 1)
		env.NoError(err)
		env.Len(letters, 1)
		env.Equal("{}", string(letters[0].Payload))
		env.Contains(letters[0].Error, "broken")
		_, err = webhooks.DeadLetters(env.Ctx, "typo")
		env.Equal(admin.UnknownEndpointError{Endpoint: "typo"}, err)
		env.ErrorIs(err, dblock.ErrNotFound)

		// The endpoint with the oldest notice is listed between one with a newer notice and one with only dead letters.
		send("b", "older")
		send("a", "newer")
		backlogs, err := webhooks.Backlogs(env.Ctx)
		env.NoError(err)
		env.Len(backlogs, 3)
		total, err := admin.TotalBacklogOf(env.Ctx, sender)
		env.NoError(err)
		env.Equal(admin.TotalBacklog{Pending: 2, Dead: 4, Oldest: backlogs[1].Oldest}, total)

		checkActions(env, dead)
	})
}
