package dblockgauges_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/dblock/dblock/contrib/dblockgauges"
	"github.com/dblock/dblock/dblocktest"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

// anyAge stands for an age above zero, whose exact value no test can know.
const anyAge = 0.5

func TestGauges(t *testing.T) {
	ctx := t.Context()
	store := dblocktest.New(t)
	db := dblocktest.DB(t, store)
	reader := metric.NewManualReader()
	provider := metric.NewMeterProvider(metric.WithReader(reader))

	box, err := outbox.Open(ctx, store)
	require.NoError(t, err)
	require.NoError(t, box.Subscribe(ctx, "idle", "g"))
	_, err = dblockgauges.Outbox(provider, box)
	require.NoError(t, err)

	sender, err := webhook.Open(ctx, store)
	require.NoError(t, err)
	_, err = dblockgauges.Webhooks(provider, sender)
	require.NoError(t, err)

	orders, err := saga.Open(ctx, store, "order", oneStep)
	require.NoError(t, err)
	inspector, err := saga.Inspect(ctx, store)
	require.NoError(t, err)
	_, err = dblockgauges.Sagas(provider, inspector)
	require.NoError(t, err)

	coordinator, err := xa.Open(ctx, store, map[string]*sql.DB{"own": db})
	require.NoError(t, err)
	_, err = dblockgauges.XA(provider, coordinator)
	require.NoError(t, err)

	tx, err := db.BeginTx(ctx, nil)
	require.NoError(t, err)
	require.NoError(t, box.Publish(ctx, tx, outbox.Message{Topic: "t"}))
	require.NoError(t, orders.Start(ctx, tx, "1", 0))
	require.NoError(t, sender.Send(ctx, tx, webhook.Notice{Endpoint: "a", ID: "1"}, webhook.Notice{Endpoint: "b", ID: "1"}))
	require.NoError(t, tx.Commit())
	dblocktest.Advance(t, store, 0)

	require.Equal(t, map[string]float64{
		"dblock.outbox.pending group=,topic=t": 1,
		"dblock.outbox.dead group=,topic=t":    0,
		"dblock.outbox.oldest group=,topic=t":  anyAge,

		"dblock.outbox.pending group=g,topic=idle": 0,
		"dblock.outbox.dead group=g,topic=idle":    0,
		"dblock.outbox.oldest group=g,topic=idle":  0,

		"dblock.webhook.pending ": 2,
		"dblock.webhook.dead ":    0,
		"dblock.webhook.oldest ":  anyAge,

		"dblock.saga.open name=order,standing=running":   1,
		"dblock.saga.oldest name=order,standing=running": anyAge,

		"dblock.xa.in_doubt ": 0,
		"dblock.xa.oldest ":   0,

		"dblock.gauges.unreadable source=outbox":  0,
		"dblock.gauges.unreadable source=webhook": 0,
		"dblock.gauges.unreadable source=saga":    0,
		"dblock.gauges.unreadable source=xa":      0,
	}, collectGauges(t, reader))
}

// oneStep defines a saga that succeeds at once.
var oneStep = []saga.Step[int]{{Name: "a", Do: func(context.Context, *saga.Call[int]) error { return nil }}}

// collectGauges returns each series' value, by its name and labels.
func collectGauges(t *testing.T, reader metric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))

	values := map[string]float64{}
	for _, gauge := range data.ScopeMetrics[0].Metrics {
		for _, point := range gauge.Data.(metricdata.Gauge[float64]).DataPoints {
			if gauge.Unit == "s" && point.Value > 0 {
				point.Value = anyAge
			}
			values[gauge.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
		}
	}
	return values
}

func TestAContextTravelsInAMessagesHeaders(t *testing.T) {
	box, err := outbox.Open(t.Context(), dblocktest.New(t))
	require.NoError(t, err)
	bag, err := baggage.Parse("tenant=7")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(baggage.ContextWithBaggage(t.Context(), bag))
	propagator := propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

	m := outbox.Message{Topic: "orders", Headers: map[string]string{}}
	propagator.Inject(ctx, propagation.MapCarrier(m.Headers))
	require.NoError(t, box.PublishNow(ctx, m))

	var got string
	handle := func(ctx context.Context, d *outbox.Delivery) error {
		ctx = propagator.Extract(ctx, propagation.MapCarrier(d.Headers))
		got = baggage.FromContext(ctx).String()
		stop()
		return nil
	}
	require.ErrorIs(t, box.Consume(baggage.ContextWithoutBaggage(ctx), "orders", "g", handle), context.Canceled)
	require.Equal(t, "tenant=7", got)
}
