package dblockgauges_test

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockgauges"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

func TestMain(m *testing.M) { harness.Main(m) }

// An application has a periodic reader, and a gauge of its own named "orders".
// It also serves as the reader's exporter, so that a test can see what would be exported.
type application struct {
	env      *harness.Env
	provider *metric.MeterProvider

	mu       sync.Mutex
	exported map[string]float64
}

func newApplication(env *harness.Env, timeout time.Duration) *application {
	app := &application{env: env}
	reader := metric.NewPeriodicReader(app, metric.WithInterval(time.Hour), metric.WithTimeout(timeout))
	app.provider = metric.NewMeterProvider(metric.WithReader(reader))
	env.T.Cleanup(func() { _ = app.provider.Shutdown(context.Background()) })

	orders, err := app.provider.Meter("shop").Float64Gauge("orders")
	env.NoError(err)
	orders.Record(env.Ctx, 7)
	return app
}

// collect returns what the reader exports now, by each series' name and labels.
func (a *application) collect() map[string]float64 {
	a.env.NoError(a.provider.ForceFlush(context.Background()))
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.exported
}

func (a *application) Export(_ context.Context, data *metricdata.ResourceMetrics) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.exported = map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, gauge := range scope.Metrics {
			for _, point := range gauge.Data.(metricdata.Gauge[float64]).DataPoints {
				labels := point.Attributes.Encoded(attribute.DefaultEncoder())
				a.exported[strings.TrimSpace(gauge.Name+" "+labels)] = point.Value
			}
		}
	}
	return nil
}

func (*application) Temporality(kind metric.InstrumentKind) metricdata.Temporality {
	return metric.DefaultTemporalitySelector(kind)
}

func (*application) Aggregation(kind metric.InstrumentKind) metric.Aggregation {
	return metric.DefaultAggregationSelector(kind)
}

func (*application) ForceFlush(context.Context) error { return nil }

func (*application) Shutdown(context.Context) error { return nil }

// watchXAAndWebhooks registers two sources of store.
func (a *application) watchXAAndWebhooks(store *dblock.Store, participant *sql.DB) {
	coordinator, err := xa.Open(a.env.Ctx, store, map[string]*sql.DB{"bank": participant})
	a.env.NoError(err)
	sender, err := webhook.Open(a.env.Ctx, store)
	a.env.NoError(err)
	_, err = dblockgauges.XA(a.provider, coordinator)
	a.env.NoError(err)
	_, err = dblockgauges.Webhooks(a.provider, sender)
	a.env.NoError(err)
	a.env.Contains(a.collect(), "dblock.xa.in_doubt")
}

func TestAParticipantThatIsDownHidesNoOtherMetric(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		app := newApplication(env, time.Minute)
		participant := env.Engine.New(env.T).Open(env.T)
		app.watchXAAndWebhooks(env.Store(), participant)

		env.NoError(participant.Close())
		env.Equal(map[string]float64{
			"orders":                                  7,
			"dblock.gauges.unreadable source=xa":      1,
			"dblock.gauges.unreadable source=webhook": 0,
			"dblock.webhook.pending":                  0,
			"dblock.webhook.dead":                     0,
			"dblock.webhook.oldest":                   0,
		}, app.collect())
	})
}

func TestAClosedStoreHidesNoOtherMetric(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		app := newApplication(env, time.Minute)
		store := env.StoreOn(env.DB)
		app.watchXAAndWebhooks(store, env.DB)

		env.NoError(store.Close())
		env.Equal(map[string]float64{
			"orders":                                  7,
			"dblock.gauges.unreadable source=xa":      1,
			"dblock.gauges.unreadable source=webhook": 1,
		}, app.collect())
	})
}

func TestASourceThatHangsHidesNoOtherMetric(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		app := newApplication(env, 4*time.Second)
		pool := env.Pool(1)
		box, err := outbox.Open(env.Ctx, env.StoreOn(pool))
		env.NoError(err)
		_, err = dblockgauges.Outbox(app.provider, box)
		env.NoError(err)

		// The read hangs while the test has the pool's only connection.
		onlyConn, err := pool.Conn(env.Ctx)
		env.NoError(err)
		defer onlyConn.Close()
		env.Equal(map[string]float64{"orders": 7, "dblock.gauges.unreadable source=outbox": 1}, app.collect())

		env.NoError(onlyConn.Close())
		env.Until("the source is readable again", func() bool {
			value, ok := app.collect()["dblock.gauges.unreadable source=outbox"]
			return ok && value == 0
		})
	})
}

func TestASeriesThatEndsFallsToZero(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		app := newApplication(env, time.Minute)
		store := env.Store()
		order, err := saga.Open(env.Ctx, store, "order", oneStep)
		env.NoError(err)
		inspector, err := saga.Inspect(env.Ctx, store)
		env.NoError(err)
		_, err = dblockgauges.Sagas(app.provider, inspector)
		env.NoError(err)

		const open = "dblock.saga.open name=order,standing=running"
		env.NoError(env.Transact(func(tx *sql.Tx) error { return order.Start(env.Ctx, tx, "1", 0) }))
		env.EqualValues(1, app.collect()[open])

		_, err = order.Run(env.Ctx, "1", 0)
		env.NoError(err)
		env.Subset(app.collect(), map[string]float64{open: 0})
	})
}

func TestADelayedMessageHasNoAgeUntilItFallsDue(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		app := newApplication(env, time.Minute)
		box, err := outbox.Open(env.Ctx, env.Store())
		env.NoError(err)
		_, err = dblockgauges.Outbox(app.provider, box)
		env.NoError(err)
		env.NoError(box.Subscribe(env.Ctx, "reminders", "mail"))
		const pending = "dblock.outbox.pending group=mail,topic=reminders"
		const oldest = "dblock.outbox.oldest group=mail,topic=reminders"

		env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "reminders", Delay: 7 * 24 * time.Hour}))
		time.Sleep(10 * time.Millisecond) // An age that counted from now would then be above zero on any clock.
		env.Subset(app.collect(), map[string]float64{pending: 1, oldest: 0})

		env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "reminders"}))
		env.Until("the message that is due has an age", func() bool { return app.collect()[oldest] > 0 })
	})
}
