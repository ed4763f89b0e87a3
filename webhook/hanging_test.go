package webhook_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/webhook"
)

// A hangingReceiver is a receiver for many endpoints. Those whose names start with "hangs" never answer, until it has recovered.
type hangingReceiver struct {
	served, hung atomic.Int64
	recovered    atomic.Bool
}

func (c *hangingReceiver) handle(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // or the server would not notice when the client leaves
	if !strings.HasPrefix(r.URL.Path, "/hangs") || c.recovered.Load() {
		c.served.Add(1)
		return
	}
	c.hung.Add(1)
	<-r.Context().Done()
}

// noticePerEndpoint returns a notice for each of so many endpoints, with those that hang spread evenly among the others.
func noticePerEndpoint(endpoints, hanging int, id string) []webhook.Notice {
	var notices []webhook.Notice
	for n := range endpoints {
		name := fmt.Sprint("healthy", n)
		if n*hanging%endpoints < hanging {
			name = fmt.Sprint("hangs", n)
		}
		notices = append(notices, notice(name, id))
	}
	return notices
}

func TestHealthyEndpointsAreServedWhileHundredsHang(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const endpoints, hanging = 600, 200
		sender := open(env, env.Store())
		send(env, sender, noticePerEndpoint(endpoints, hanging, "1")...)
		var server hangingReceiver
		// With this timeout no request that hangs ever makes room for another.
		deliver(env, sender, receiver(env.T, server.handle), webhook.Timeout(time.Hour))
		env.Until("every endpoint has been tried", func() bool {
			return server.served.Load() == endpoints-hanging && server.hung.Load() == hanging
		})
	})
}

func TestLargeNoticesThatHangLeaveRoomForOthers(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		const hanging = 34 // MiB, which is more than a worker holds otherwise
		sender := open(env, env.Store())
		for _, item := range noticePerEndpoint(hanging, hanging, "1") {
			item.Body = make([]byte, 1<<20)
			item.ContentType = "text/plain"
			send(env, sender, item)
		}
		send(env, sender, notice("healthy", "1"))
		deliver(env, sender, receiver(env.T, new(hangingReceiver).handle), webhook.Timeout(time.Hour))
		env.True(awaitOutcome(env, sender, "healthy", "1").Delivered)
	}, testdb.SQLite)
}

func TestEndpointsThatAreKnownToHangShareHalfOfTheWorkers(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		const workers, hanging = 4, 4
		sender := open(env, env.Store())
		var server hangingReceiver
		find := receiver(env.T, server.handle)

		// The lookups of the second round wait at the gate, so that the test can count how many workers they have.
		var gated atomic.Bool
		var atGate atomic.Int64
		gate := make(chan struct{})
		openGate := sync.OnceFunc(func() { close(gate) })
		defer openGate()
		deliver(env, sender, func(ctx context.Context, endpoint string) (webhook.Endpoint, error) {
			if gated.Load() && strings.HasPrefix(endpoint, "hangs") {
				atGate.Add(1)
				<-gate
			}
			return find(ctx, endpoint)
		}, webhook.Workers(workers), webhook.Timeout(time.Second), webhook.Backoff(time.Hour, 0, 0, 0))

		send(env, sender, noticePerEndpoint(hanging, hanging, "1")...)
		env.Until("each has timed out", func() bool {
			return env.Number(`SELECT COUNT(*) FROM dblock_webhooks WHERE state = 0 AND attempts = 1`) == hanging
		})

		gated.Store(true)
		for _, id := range []string{"2", "3", "4"} {
			send(env, sender, noticePerEndpoint(hanging, hanging, id)...)
		}
		send(env, sender, noticePerEndpoint(20, 0, "1")...)
		env.Until("the healthy ones have been tried", func() bool {
			env.LessOrEqual(atGate.Load(), int64(workers/2))
			return env.Number(`SELECT COUNT(*) FROM dblock_webhooks WHERE attempts > 0`) == hanging+workers/2+20
		})

		server.recovered.Store(true)
		openGate()
		env.Until("no notice is left behind", func() bool {
			env.Advance(time.Hour)
			stats, err := sender.Stats(env.Ctx)
			env.NoError(err)
			return len(stats) == 0
		})
	})
}

// BenchmarkHealthyEndpoints measures the rate at which the healthy ones of 10,000 endpoints are served under the default settings.
func BenchmarkHealthyEndpoints(b *testing.B) {
	const endpoints = 10_000
	for _, engine := range testdb.Engines() {
		for _, hanging := range []int{0, 100, 1000} {
			b.Run(fmt.Sprintf("%s/hanging=%d", engine, hanging), func(b *testing.B) {
				var served int64
				var took time.Duration
				for b.Loop() {
					n, d := serveHealthy(b, engine, noticePerEndpoint(endpoints, hanging, "1"), int64(endpoints-hanging))
					served += n
					took += d
				}
				b.ReportMetric(float64(served)/took.Seconds(), "notices/s")
			})
		}
	}
}

// serveHealthy delivers until the healthy endpoints have been served, or for 20 seconds. It returns how many were, and in what time.
func serveHealthy(b *testing.B, engine testdb.Engine, notices []webhook.Notice, healthy int64) (int64, time.Duration) {
	pool := engine.New(b).Open(b)
	store, err := dblock.New(b.Context(), pool, dblock.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(b, err)
	defer store.Close()
	sender, err := webhook.Open(b.Context(), store)
	require.NoError(b, err)
	tx, err := pool.BeginTx(b.Context(), nil)
	require.NoError(b, err)
	require.NoError(b, sender.Send(b.Context(), tx, notices...))
	require.NoError(b, tx.Commit())

	ctx, stop := context.WithTimeout(b.Context(), 20*time.Second)
	defer stop()
	var server hangingReceiver
	find := receiver(b, func(w http.ResponseWriter, r *http.Request) {
		server.handle(w, r)
		if server.served.Load() >= healthy {
			stop()
		}
	})

	began := time.Now()
	err = sender.Deliver(ctx, find, webhook.AllowPrivate())
	require.ErrorIs(b, err, ctx.Err())
	return server.served.Load(), time.Since(began)
}
