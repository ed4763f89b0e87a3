package brokers

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/outbox"
)

func TestNATS(t *testing.T) {
	options := &server.Options{
		Host:      "127.0.0.1",
		Port:      freePort(t),
		JetStream: true,
		StoreDir:  t.TempDir(),
		NoSigs:    true,
	}
	var running *server.Server
	start := func() {
		var err error
		running, err = server.NewServer(options.Clone())
		require.NoError(t, err)
		running.Start()
		require.True(t, running.ReadyForConnections(time.Minute))
	}
	stop := func() {
		running.Shutdown()
		running.WaitForShutdown()
	}
	start()
	defer stop()

	// The client gets no buffer for the time of an outage, so that a publish which has failed is not sent later.
	connection, err := nats.Connect(running.ClientURL(),
		nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.ReconnectBufSize(-1))
	require.NoError(t, err)
	defer connection.Close()
	js, err := jetstream.New(connection)
	require.NoError(t, err)

	streamConfig := jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders"}, MaxMsgSize: 100_000}
	stream, err := js.CreateStream(t.Context(), streamConfig)
	require.NoError(t, err)
	consumerConfig := jetstream.ConsumerConfig{Durable: "shop", MaxAckPending: 1, AckWait: time.Second}
	consumer, err := stream.CreateConsumer(t.Context(), consumerConfig)
	require.NoError(t, err)

	b := broker{
		send:    ToNATS(js),
		receive: func(ctx context.Context, inbox Inbox) error { return FromNATS(ctx, consumer, inbox) },
		stop:    stop,
		start:   start,
	}
	b.checkOnceAndInOrder(t)
	b.checkRefuses(t, map[string]outbox.Message{
		"a header's name":         {Headers: map[string]string{"user id": "7"}},
		"long headers":            {Headers: map[string]string{"a": strings.Repeat("x", 64<<10-1)}},
		"over the stream's limit": {Payload: make([]byte, 100_001)},
		"over the server's limit": {Payload: make([]byte, 1<<20)},
		"a subject":               {Topic: "new orders"},
		"an id that would change": {ID: "7 "},
	})
}
