package webhook_test

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/webhook"
)

// A queueingHost handles ten requests at a time, each in a tenth of a second, and has the others wait.
type queueingHost struct {
	handlers chan struct{}
	received atomic.Int64
}

func (h *queueingHost) handle(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	h.received.Add(1)
	h.handlers <- struct{}{}
	time.Sleep(100 * time.Millisecond)
	<-h.handlers
}

func TestAHostOfManyEndpointsIsSentNoMoreThanItAnswers(t *testing.T) {
	testdb.Slow(t)
	harness.Each(t, func(env *harness.Env) {
		const endpoints = 400 // four seconds of the host's work, which is twice the timeout
		sender := open(env, env.Store())
		send(env, sender, noticePerEndpoint(endpoints, 0, "1")...)
		host := queueingHost{handlers: make(chan struct{}, 10)}
		deliver(env, sender, receiver(env.T, host.handle), webhook.Timeout(2*time.Second), webhook.Backoff())

		var stats []webhook.Stats
		env.Until("nothing is pending", func() bool {
			var err error
			stats, err = sender.Stats(env.Ctx)
			env.NoError(err)
			return !slices.ContainsFunc(stats, func(s webhook.Stats) bool { return s.Pending > 0 })
		})
		env.Empty(stats, "no notice is dead")
		env.EqualValues(endpoints, host.received.Load())
	})
}

func TestShutdownHandsBackTheNoticesThatWaitForTheirHost(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const endpoints = 400
		store := env.Store()
		sender := open(env, store)
		send(env, sender, noticePerEndpoint(endpoints, 0, "1")...)
		host := queueingHost{handlers: make(chan struct{}, 10)}
		deliver(env, sender, receiver(env.T, host.handle))
		env.Until("notices wait for the host", func() bool {
			return env.Number(`SELECT COUNT(*) FROM dblock_webhooks WHERE state = 1`) > 50
		})

		env.NoError(store.Shutdown(env.Ctx))
		env.Less(host.received.Load(), int64(endpoints))
		env.Equal(endpoints-host.received.Load(),
			env.Number(`SELECT COUNT(*) FROM dblock_webhooks WHERE state = 0 AND attempts = 0`))
	})
}
