package brokers

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/dblocktest"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

// A broker is a running server, with both ends of the relay through it.
type broker struct {
	send    func(context.Context, []outbox.Message) error
	receive func(context.Context, Inbox) error
	stop    func()
	start   func()
}

// newRecordingInbox returns an inbox that appends each payload to the table "received".
func newRecordingInbox(t *testing.T) Inbox {
	store := dblocktest.New(t)
	db := dblocktest.DB(t, store)
	seen, err := barrier.Open(t.Context(), store)
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), `CREATE TABLE received (payload TEXT)`)
	require.NoError(t, err)

	record := func(ctx context.Context, tx *sql.Tx, payload []byte) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO received VALUES (?)`, string(payload))
		return err
	}
	return Inbox{Store: store, Barrier: seen, Handle: record}
}

// A flakyRelay sends batches to a broker, and pretends that two of them were not acknowledged, so that those are sent again.
type flakyRelay struct {
	broker broker
	// underWay is closed once several batches have gone, and more are to come.
	underWay chan struct{}
	sent     atomic.Int64
	failures atomic.Int64
	// accepted has, as its keys, each payload that the broker has acknowledged.
	accepted sync.Map
}

func (r *flakyRelay) send(ctx context.Context, batch []outbox.Message) error {
	if err := r.broker.send(ctx, batch); err != nil {
		r.failures.Add(1)
		return err
	}
	for _, message := range batch {
		r.accepted.Store(string(message.Payload), true)
	}

	switch r.sent.Add(1) {
	case 2, 9:
		return errors.New("the relay has lost the acknowledgements")
	case 6:
		close(r.underWay)
		time.Sleep(2 * time.Millisecond)
	}
	return nil
}

// checkOnceAndInOrder relays one key's messages. Some batches are repeated,
// and the broker is down for longer than all the retry delays together.
func (b broker) checkOnceAndInOrder(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	inbox := newRecordingInbox(t)
	box, err := outbox.Open(ctx, dblocktest.New(t))
	require.NoError(t, err)

	var payloads []string
	publish := func(payload string) {
		payloads = append(payloads, payload)
		require.NoError(t, box.PublishNow(ctx, outbox.Message{Topic: "orders", Key: "k", Payload: []byte(payload)}))
	}
	for i := range 120 {
		publish(fmt.Sprint(i, ";"))
	}

	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	relay := &flakyRelay{broker: b, underWay: make(chan struct{})}
	workers.Go(func() {
		retryDelays := outbox.Backoff(10*time.Millisecond, 50*time.Millisecond)
		_ = box.Relay(ctx, "orders", "broker", relay.send,
			outbox.Workers(1), outbox.BatchSize(5), retryDelays, outbox.Timeout(time.Second))
	})
	workers.Go(func() {
		for ctx.Err() == nil {
			_ = b.receive(ctx, inbox) // The receiver fails while the broker is down, and is started again.
			time.Sleep(50 * time.Millisecond)
		}
	})

	<-relay.underWay
	b.stop()
	publish("end")
	require.Eventually(t, func() bool { return relay.failures.Load() > 3 }, time.Minute, 10*time.Millisecond)
	b.start()

	var got sql.NullString
	require.Eventually(t, func() bool {
		err := dblocktest.DB(t, inbox.Store).QueryRowContext(ctx, `SELECT group_concat(payload, '') FROM received`).Scan(&got)
		return err == nil && strings.HasSuffix(got.String, "end")
	}, 2*time.Minute, 20*time.Millisecond)

	// If a message is missing, the first of these checks tells a fault of the relay from one of the broker or the inbox.
	for _, payload := range payloads {
		_, ok := relay.accepted.Load(payload)
		require.True(t, ok, "the relay never gave %q to the broker", payload)
	}
	require.Equal(t, strings.Join(payloads, ""), got.String)
}

// checkRefuses checks that each of the messages becomes a dead letter, and that a good message still goes after them.
func (b broker) checkRefuses(t *testing.T, messagesByFault map[string]outbox.Message) {
	box, err := outbox.Open(t.Context(), dblocktest.New(t))
	require.NoError(t, err)
	for fault, message := range messagesByFault {
		message.Topic = cmp.Or(message.Topic, "orders")
		message.Key = fault
		require.NoError(t, box.PublishNow(t.Context(), message))

		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- box.Relay(ctx, message.Topic, "broker", b.send, outbox.Workers(1)) }()
		assert.Eventually(t, func() bool {
			dead, _ := box.Dead(ctx, message.Topic, "broker", len(messagesByFault)) // The group may not have subscribed yet.
			return slices.ContainsFunc(dead, func(failure outbox.Failure) bool { return failure.Key == fault })
		}, 20*time.Second, 10*time.Millisecond, fault)
		cancel()
		require.ErrorIs(t, <-ended, context.Canceled)
	}
	require.NoError(t, b.send(t.Context(), []outbox.Message{{Topic: "orders", ID: "good"}}))
}

func freePort(t *testing.T) int {
	address, err := testdb.FreeAddress()
	require.NoError(t, err)
	return int(netip.MustParseAddrPort(address).Port())
}
