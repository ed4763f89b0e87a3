package brokers

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/dblocktest"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

type broker struct {
	send        func(context.Context, []outbox.Message) error
	receive     func(context.Context, Inbox) error
	stop, start func()
}

// check relays one key's messages, with some batches repeated, and with the broker down for longer than all the pauses.
func (b broker) check(t *testing.T) {
	const n = 120
	ctx, cancel := context.WithCancel(t.Context())
	receiver := dblocktest.New(t)
	box, err := outbox.Open(ctx, dblocktest.New(t))
	require.NoError(t, err)
	in := Inbox{DB: dblocktest.DB(t, receiver), Handle: func(ctx context.Context, tx *sql.Tx, payload []byte) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO received VALUES (?)`, string(payload))
		return err
	}}
	in.Barrier, err = barrier.Open(ctx, receiver)
	require.NoError(t, err)
	_, err = in.DB.ExecContext(ctx, `CREATE TABLE received (payload TEXT)`)
	require.NoError(t, err)
	want := ""
	for i := range n {
		want += fmt.Sprint(i, ";")
		require.NoError(t, box.PublishNow(ctx, outbox.Message{Topic: "orders", Key: "k", Payload: fmt.Append(nil, i, ";")}))
	}

	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	var batches, failures atomic.Int64
	halfway := make(chan struct{})
	workers.Go(func() {
		_ = box.Relay(ctx, "orders", "broker", func(ctx context.Context, batch []outbox.Message) error { // it ends with ctx
			if err := b.send(ctx, batch); err != nil {
				failures.Add(1)
				return err
			}
			switch batches.Add(1) {
			case 2, 9:
				return errors.New("the relay has lost the acknowledgements")
			case 6:
				close(halfway)
				time.Sleep(2 * time.Millisecond)
			}
			return nil
		}, outbox.Workers(1), outbox.BatchSize(5), outbox.Backoff(10*time.Millisecond, 50*time.Millisecond), outbox.Timeout(time.Second))
	})
	workers.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			_ = b.receive(ctx, in) // it is started again
		}
	})
	<-halfway
	b.stop()
	require.NoError(t, box.PublishNow(ctx, outbox.Message{Topic: "orders", Key: "k", Payload: []byte("end")}))
	require.Eventually(t, func() bool { return failures.Load() > 3 }, time.Minute, 10*time.Millisecond)
	b.start()

	var got sql.NullString
	require.Eventually(t, func() bool {
		return in.DB.QueryRowContext(ctx, `SELECT group_concat(payload, '') FROM received`).Scan(&got) == nil && strings.HasSuffix(got.String, "end")
	}, 2*time.Minute, 20*time.Millisecond)
	require.Equal(t, want+"end", got.String)
}

// refuses checks that each message is a permanent failure, and that the next one still goes.
func (b broker) refuses(t *testing.T, messages map[string]outbox.Message) {
	box, err := outbox.Open(t.Context(), dblocktest.New(t))
	require.NoError(t, err)
	for name, m := range messages {
		m.Topic = cmp.Or(m.Topic, "orders")
		m.Key = name
		require.NoError(t, box.PublishNow(t.Context(), m))

		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- box.Relay(ctx, m.Topic, "broker", b.send, outbox.Workers(1)) }()
		assert.Eventually(t, func() bool {
			dead, _ := box.Dead(ctx, m.Topic, "broker", len(messages)) // the group may not have subscribed yet
			return slices.ContainsFunc(dead, func(f outbox.Failure) bool { return f.Key == name })
		}, 20*time.Second, 10*time.Millisecond, name)
		cancel()
		require.ErrorIs(t, <-ended, context.Canceled)
	}
	require.NoError(t, b.send(t.Context(), []outbox.Message{{Topic: "orders", ID: "good"}}))
}

func TestNATS(t *testing.T) {
	options := &server.Options{Host: "127.0.0.1", Port: freePort(t), JetStream: true, StoreDir: t.TempDir(), NoSigs: true}
	var s *server.Server
	b := broker{stop: func() { s.Shutdown(); s.WaitForShutdown() }, start: func() {
		var err error
		s, err = server.NewServer(options.Clone())
		require.NoError(t, err)
		s.Start()
		require.True(t, s.ReadyForConnections(time.Minute))
	}}
	b.start()
	defer b.stop()
	// With no buffer for the time of an outage, a publish that has failed is not sent later.
	connection, err := nats.Connect(s.ClientURL(), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.ReconnectBufSize(-1))
	require.NoError(t, err)
	defer connection.Close()
	js, err := jetstream.New(connection)
	require.NoError(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders"}, MaxMsgSize: 100_000})
	require.NoError(t, err)
	consumer, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "shop", MaxAckPending: 1, AckWait: time.Second})
	require.NoError(t, err)
	b.send, b.receive = ToNATS(js), func(ctx context.Context, in Inbox) error { return FromNATS(ctx, consumer, in) }
	b.check(t)
	b.refuses(t, map[string]outbox.Message{
		"a header's name":         {Headers: map[string]string{"user id": "7"}},
		"long headers":            {Headers: map[string]string{"a": strings.Repeat("x", 64<<10-1)}},
		"over the stream's limit": {Payload: make([]byte, 100_001)},
		"over the server's limit": {Payload: make([]byte, 1<<20)},
		"a subject":               {Topic: "new orders"},
		"an id that would change": {ID: "7 "},
	})
}

func freePort(t *testing.T) int {
	address, err := testdb.FreeAddress()
	require.NoError(t, err)
	return int(netip.MustParseAddrPort(address).Port())
}

func TestRabbitMQ(t *testing.T) {
	program, err := testdb.Find(nil, "/usr/lib/rabbitmq/bin/rabbitmq-server")
	testdb.Skip(t, err)
	// Erlang would start a name server that listens everywhere, and outlives the test.
	names, err := testdb.NewProcess()
	require.NoError(t, err)
	defer names.Close()
	require.NoError(t, names.Serve(func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", names.Address)
		if err != nil {
			return err
		}
		return conn.Close()
	}, "epmd", "-address", "127.0.0.1", "-port", names.Port))

	p, err := testdb.NewProcess()
	require.NoError(t, err)
	defer p.Close()
	url := "amqp://guest:guest@" + p.Address
	require.NoError(t, p.Serve(func() error {
		connection, err := amqp.Dial(url)
		if err != nil {
			return err
		}
		return connection.Close()
	}, "env", "HOME="+p.Dir, "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT="+names.Port, "RABBITMQ_NODENAME=test@localhost",
		"RABBITMQ_NODE_IP_ADDRESS=127.0.0.1", "RABBITMQ_NODE_PORT="+p.Port, "RABBITMQ_DIST_PORT="+strconv.Itoa(freePort(t)),
		"RABBITMQ_MNESIA_BASE="+p.Dir, "RABBITMQ_LOG_BASE="+p.Dir, "RABBITMQ_ENABLED_PLUGINS_FILE="+p.Dir+"/plugins",
		"RABBITMQ_CONFIG_FILE="+p.Dir+"/none", "RABBITMQ_CONF_ENV_FILE="+os.DevNull,
		"RABBITMQ_ALLOW_INPUT=1", // by which the script becomes the server, rather than its parent
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput -rabbit max_message_size 100000 -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}", program))

	sender := &Rabbit{URL: url, Queue: "orders"}
	defer sender.Close()
	b := broker{
		send: sender.Publish, receive: (&Rabbit{URL: url, Queue: "orders"}).Receive,
		stop: p.Kill, start: func() { require.NoError(t, p.Restart()) },
	}
	b.check(t)
	manyHeaders := map[string]string{}
	for n := range 20_000 {
		manyHeaders[strconv.FormatInt(int64(n), 36)] = ""
	}
	b.refuses(t, map[string]outbox.Message{
		"an id":                   {ID: strings.Repeat("x", 300)},
		"a topic":                 {Topic: strings.Repeat("x", 300)},
		"a header's name":         {Headers: map[string]string{strings.Repeat("x", 300): "7"}},
		"more than a frame":       {Headers: manyHeaders},
		"over the server's limit": {Payload: make([]byte, 100_001)},
	})
}
