package brokers

import (
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

func TestRabbitMQ(t *testing.T) {
	testdb.Slow(t)
	server, url := startRabbitMQ(t)
	sender := &Rabbit{URL: url, Queue: "orders"}
	defer sender.Close()
	receiver := &Rabbit{URL: url, Queue: "orders"}

	b := broker{
		send:    sender.Publish,
		receive: receiver.Receive,
		// After a SIGKILL, RabbitMQ 3.10 now and then loses messages that it has confirmed, which no relay can make up for.
		stop:  server.Terminate,
		start: func() { require.NoError(t, server.Restart()) },
	}
	b.checkOnceAndInOrder(t)

	manyHeaders := map[string]string{}
	for n := range 20_000 {
		manyHeaders[strconv.FormatInt(int64(n), 36)] = ""
	}
	b.checkRefuses(t, map[string]outbox.Message{
		"an id":                   {ID: strings.Repeat("x", 300)},
		"a topic":                 {Topic: strings.Repeat("x", 300)},
		"a header's name":         {Headers: map[string]string{strings.Repeat("x", 300): "7"}},
		"more than a frame":       {Headers: manyHeaders},
		"over the server's limit": {Payload: make([]byte, 100_001)},
	})
}

// startRabbitMQ starts a server on loopback, which ends with the test.
func startRabbitMQ(t *testing.T) (server *testdb.Process, url string) {
	program, err := testdb.Find(nil, "/usr/lib/rabbitmq/bin/rabbitmq-server")
	testdb.Skip(t, err)
	nameServerPort := startErlangNameServer(t)

	server, err = testdb.NewProcess()
	require.NoError(t, err)
	t.Cleanup(server.Close)
	url = "amqp://guest:guest@" + server.Address

	isReady := func() error {
		connection, err := amqp.Dial(url)
		if err != nil {
			return err
		}
		return connection.Close()
	}
	require.NoError(t, server.Serve(isReady, "env",
		"HOME="+server.Dir,
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT="+nameServerPort,
		"RABBITMQ_NODENAME=test@localhost",
		"RABBITMQ_NODE_IP_ADDRESS=127.0.0.1",
		"RABBITMQ_NODE_PORT="+server.Port,
		"RABBITMQ_DIST_PORT="+strconv.Itoa(freePort(t)),
		"RABBITMQ_MNESIA_BASE="+server.Dir,
		"RABBITMQ_LOG_BASE="+server.Dir,
		"RABBITMQ_ENABLED_PLUGINS_FILE="+server.Dir+"/plugins",
		"RABBITMQ_CONFIG_FILE="+server.Dir+"/none",
		"RABBITMQ_CONF_ENV_FILE="+os.DevNull,
		"RABBITMQ_ALLOW_INPUT=1", // With this, the script becomes the server rather than its parent.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput -rabbit max_message_size 100000 "+
			"-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		program,
	))
	return server, url
}

// startErlangNameServer starts epmd on loopback, and returns its port.
// Left to itself, Erlang would start one that listens everywhere, and outlives the test.
func startErlangNameServer(t *testing.T) string {
	epmd, err := testdb.NewProcess()
	require.NoError(t, err)
	t.Cleanup(epmd.Close)

	isReady := func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", epmd.Address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	require.NoError(t, epmd.Serve(isReady, "epmd", "-address", "127.0.0.1", "-port", epmd.Port))
	return epmd.Port
}
