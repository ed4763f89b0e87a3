package outbox_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

var errBoom = errors.New("boom")

type handler = func(context.Context, *outbox.Delivery) error

func open(env *harness.Env, store *dblock.Store) *outbox.Box {
	env.T.Helper()
	box, err := outbox.Open(env.Ctx, store)
	env.NoError(err)
	return box
}

// messages are on the topic "t". Each is given as "ID" or as "KEY/N", which is also its ID.
func messages(ids ...string) []outbox.Message {
	var all []outbox.Message
	for _, id := range ids {
		message := outbox.Message{Topic: "t", ID: id}
		if key, _, keyed := strings.Cut(id, "/"); keyed {
			message.Key = key
		}
		all = append(all, message)
	}
	return all
}

func publish(env *harness.Env, box *outbox.Box, ids ...string) {
	env.T.Helper()
	for some := range slices.Chunk(messages(ids...), 50) { // SQLite is slow with many arguments under the race detector
		env.NoError(box.PublishNow(env.Ctx, some...))
	}
}

// consume serves a group of the topic "t".
func consume(env *harness.Env, box *outbox.Box, group string, fn handler, opts ...outbox.Option) (stop func() error) {
	return env.Start(func(ctx context.Context) error { return box.Consume(ctx, "t", group, fn, opts...) })
}

// receiveIDs consumes a group of the topic "t", and sends the id of each message to the channel that it returns.
func receiveIDs(env *harness.Env, box *outbox.Box, group string) <-chan string {
	ids := make(chan string, 10_000)
	consume(env, box, group, func(_ context.Context, delivery *outbox.Delivery) error {
		ids <- delivery.ID
		return nil
	})
	return ids
}

// statsOf returns the backlog of a group of the topic "t", which is zero if there is no such group.
func statsOf(env *harness.Env, box *outbox.Box, group string) outbox.Stats {
	env.T.Helper()
	all, err := box.Stats(env.Ctx)
	env.NoError(err)
	for _, stats := range all {
		if stats.Topic == "t" && stats.Group == group {
			return stats
		}
	}
	return outbox.Stats{}
}

// awaitBacklog waits until a group of the topic "t" has so many messages.
func awaitBacklog(env *harness.Env, box *outbox.Box, group string, pending, dead int) {
	env.T.Helper()
	env.Until("the group "+group+" has settled", func() bool {
		stats := statsOf(env, box, group)
		return stats.Group == group && stats.Pending == pending && stats.Dead == dead
	})
}

// subscribeAndConsume is consume for the group "g", which exists by the time that it returns.
func subscribeAndConsume(env *harness.Env, box *outbox.Box, fn handler, opts ...outbox.Option) (stop func() error) {
	env.T.Helper()
	env.NoError(box.Subscribe(env.Ctx, "t", "g"))
	return env.Start(func(ctx context.Context) error { return box.Consume(ctx, "t", "g", fn, opts...) })
}

// idsTo returns a handler that sends each message's ID to a channel.
func idsTo(c chan<- string) handler {
	return func(_ context.Context, delivery *outbox.Delivery) error {
		c <- delivery.ID
		return nil
	}
}

func allStats(env *harness.Env, box *outbox.Box) []outbox.Stats {
	env.T.Helper()
	stats, err := box.Stats(env.Ctx)
	env.NoError(err)
	return stats
}

// deadLetters returns the dead letters of the group "g", by ID.
func deadLetters(env *harness.Env, box *outbox.Box) map[string]outbox.Failure {
	failures, err := box.Dead(env.Ctx, "t", "g", 100)
	env.NoError(err)
	byID := map[string]outbox.Failure{}
	for _, failure := range failures {
		byID[failure.ID] = failure
	}
	return byID
}

func doNothing(context.Context, *dblock.Lock) error { return nil }
