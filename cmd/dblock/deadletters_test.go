//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/webhook"
)

func TestSeeingToDeadMessages(t *testing.T) {
	host := onSQLite(t)
	app := host.startApplication()
	box, err := outbox.Open(app.ctx, app.store)
	host.NoError(err)
	host.NoError(box.PublishNow(app.ctx,
		outbox.Message{Topic: "t", ID: "1", Key: "k", Payload: []byte("private")},
		outbox.Message{Topic: "t", ID: "2"},
		outbox.Message{Topic: "t", Key: "k"},
	))
	host.Regexp(`\nt +- +3 +0 +20`, host.stdout("outbox"))

	// Two messages die at their first attempts. The third waits behind the first, which has the same key.
	consumer := func(ctx context.Context) error {
		fail := func(context.Context, *outbox.Delivery) error { return errClearsScreen }
		return box.Consume(ctx, "t", "g", fail, outbox.Backoff())
	}
	app.workUntil(consumer, `"topic":"t","group":"g","pending":1,"dead":2,"oldest":"20`, "outbox", "--json")
	host.Equal("ID  KEY  ATTEMPTS  ERROR\n1   k    1         no\\x1b[2J\n", host.stdout("outbox", "dead", "t", "g", "--limit", "1"))
	host.Contains(host.stdout("outbox", "dead", "t", "g", "--json"), `"payload":"cHJpdmF0ZQ=="`)

	host.explains(host.run("outbox", "dead", "t", "typo"), 1, "no group")
	host.explains(host.run("outbox", "dead", "typo", "g"), 1, `subscribed to a topic "typo"`)
	host.explains(host.run("outbox", "discard", "t", "g"), 64, "--all")
	host.explains(host.run("outbox", "discard", "t", "g", "9"), 1, "none of those")

	host.prints("1 discarded.\n", "outbox", "discard", "t", "g", "1")
	host.prints(`{"count":1}`+"\n", "outbox", "redrive", "t", "g", "--all", "--json")
	host.Regexp(`\nt +g +2 +0`, host.stdout("outbox"))
	host.prints("0 discarded.\n", "outbox", "discard", "t", "g", "--all")
}

func TestSeeingToDeadNotices(t *testing.T) {
	host := onSQLite(t)
	app := host.startApplication()
	sender, err := webhook.Open(app.ctx, app.store)
	host.NoError(err)
	app.commit(func(tx *sql.Tx) error {
		return sender.Send(app.ctx, tx, webhook.Notice{Endpoint: "e", ID: "1"}, webhook.Notice{Endpoint: "e", ID: "2"})
	})

	deliverer := func(ctx context.Context) error {
		failLookup := func(context.Context, string) (webhook.Endpoint, error) { return webhook.Endpoint{}, errClearsScreen }
		return sender.Deliver(ctx, failLookup, webhook.Backoff())
	}
	app.workUntil(deliverer, `"endpoint":"e","pending":0,"dead":2`, "webhooks", "--json")
	host.Regexp(`\n2 +1 +looking up`, host.stdout("webhooks", "dead", "e"))

	host.explains(host.run("webhooks", "dead", "typo"), 1, `no notice for an endpoint "typo"`)
	host.explains(host.run("webhooks", "redrive", "typo", "--all"), 1, `no notice for an endpoint "typo"`)
	host.explains(host.run("webhooks", "discard", "e"), 64, "--all")

	host.prints("1 redriven.\n", "webhooks", "redrive", "e", "2")
	host.prints("1 discarded.\n", "webhooks", "discard", "e", "--all")
	host.Regexp(`\ne +1 +0`, host.stdout("webhooks"))
}

func TestPausingListingAndCancellingMessages(t *testing.T) {
	host := onSQLite(t)
	app := host.startApplication()
	box, err := outbox.Open(app.ctx, app.store)
	host.NoError(err)
	host.NoError(box.Subscribe(app.ctx, "t", "g"))
	host.NoError(box.PublishNow(app.ctx,
		outbox.Message{Topic: "t", ID: "now"},
		outbox.Message{Topic: "t", ID: "later", Key: "k", Delay: time.Hour},
	))

	host.prints("Paused.\n", "outbox", "pause", "t", "g")
	host.Contains(host.stdout("outbox", "--json"), `"paused":true`)
	host.prints("Resumed.\n", "outbox", "resume", "t", "g")
	host.NotContains(host.stdout("outbox", "--json"), "paused")
	host.explains(host.run("outbox", "pause", "t", "typo"), 1, "no group")

	host.Regexp(`^ID .*\nnow +- +20.* no +0 +-\n$`, host.stdout("outbox", "pending", "t", "g"))
	host.Contains(host.stdout("outbox", "delayed", "t", "g", "--json"), `[{"id":"later","key":"k","due":"20`)
	host.prints("Cancelled.\n", "outbox", "cancel", "t", "k", "later")
	host.explains(host.run("outbox", "cancel", "t", "k", "later"), 1, "nothing was cancelled")
	host.prints("[]\n", "outbox", "delayed", "t", "g", "--json")
}

func TestListingAttemptsAndResending(t *testing.T) {
	host := onSQLite(t)
	app := host.startApplication()
	sender, err := webhook.Open(app.ctx, app.store)
	host.NoError(err)
	app.commit(func(tx *sql.Tx) error { return sender.Send(app.ctx, tx, webhook.Notice{Endpoint: "e", ID: "1"}) })
	app.workUntil(func(ctx context.Context) error {
		failLookup := func(context.Context, string) (webhook.Endpoint, error) { return webhook.Endpoint{}, errClearsScreen }
		return sender.Deliver(ctx, failLookup, webhook.Backoff())
	}, `"dead":1`, "webhooks", "--json")

	host.Regexp(`\n1 +1 +20.* 0 +looking up the endpoint: no\\x1b`, host.stdout("webhooks", "attempts", "e"))
	host.explains(host.run("webhooks", "attempts", "typo"), 1, "no notice")
	host.prints("The notice is pending.\n", "webhooks", "resend", "e", "1")
	host.explains(host.run("webhooks", "resend", "e", "2"), 1, "no notice")
}
