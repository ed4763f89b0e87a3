package webhook_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/webhook"
)

// A silencer is a listener whose connections so far can be made to go silent, as when a middlebox forgets them.
type silencer struct {
	net.Listener
	accepted, silenced atomic.Int64
}

func (s *silencer) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return silenceable{Conn: conn, listener: s, number: s.accepted.Add(1)}, nil
}

func (s *silencer) silence() { s.silenced.Store(s.accepted.Load()) }

type silenceable struct {
	net.Conn
	listener *silencer
	number   int64
}

func (c silenceable) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if err != nil || c.number > c.listener.silenced.Load() {
			return n, err
		}
	}
}

func http2Receiver(t *testing.T, handle http.HandlerFunc) (*httptest.Server, *silencer) {
	server := httptest.NewUnstartedServer(handle)
	listener := &silencer{Listener: server.Listener}
	server.Listener = listener
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, listener
}

func TestASilentHTTP2ConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		server, listener := http2Receiver(env.T, accept)
		sender := open(env, env.Store())
		deliver(env, sender, pathsOf(server), webhook.Client(server.Client()), webhook.Timeout(2*time.Second), webhook.Backoff(0))
		send(env, sender, notice("e", "before"))
		env.True(awaitOutcome(env, sender, "e", "before").Delivered)

		listener.silence()
		send(env, sender, notice("e", "after"))
		env.Equal(webhook.Status{Delivered: true, Attempts: 2, Code: http.StatusOK}, awaitOutcome(env, sender, "e", "after"))
	})
}

func TestASilentHTTP2ConnectionThatIsNeverIdleIsReplaced(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		var answered atomic.Int64
		server, listener := http2Receiver(env.T, func(http.ResponseWriter, *http.Request) { answered.Add(1) })
		sender := open(env, env.Store())
		deliver(env, sender, pathsOf(server), webhook.Client(server.Client()), webhook.Timeout(time.Second),
			webhook.Backoff(0, 0, 0))
		send(env, sender, notice("e", "before"))
		env.True(awaitOutcome(env, sender, "e", "before").Delivered)

		listener.silence()
		before := answered.Load()
		env.Until("a notice gets through", func() bool {
			send(env, sender, notice(time.Now().Format("150405.000000"), "1"))
			return answered.Load() > before
		})
	})
}

func TestAnEndpointThatHangsDoesNotCutOffAnotherOnItsConnection(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		hanging := make(chan struct{})
		timedOut := make(chan struct{})
		server, _ := http2Receiver(env.T, func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/hangs" {
				close(hanging)
				<-r.Context().Done()
				close(timedOut)
				return
			}
			<-timedOut
			time.Sleep(50 * time.Millisecond)
		})

		sender := open(env, env.Store())
		deliver(env, sender, pathsOf(server), webhook.Client(server.Client()), webhook.Timeout(3*time.Second), webhook.Backoff())
		send(env, sender, notice("hangs", "1"))
		harness.Await(env, hanging)
		time.Sleep(1500 * time.Millisecond) // so that the next request has time left when the first has none
		send(env, sender, notice("slow", "1"))
		env.True(awaitOutcome(env, sender, "hangs", "1").Dead)
		env.True(awaitOutcome(env, sender, "slow", "1").Delivered)
	})
}
