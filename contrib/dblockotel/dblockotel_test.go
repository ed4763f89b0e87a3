package dblockotel_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockotel"
	"github.com/dblock/dblock/dblocktest"
)

func TestMetrics(t *testing.T) {
	ctx := t.Context()
	reader := metric.NewManualReader()
	observe, err := dblockotel.Observer(metric.NewMeterProvider(metric.WithReader(reader)))
	require.NoError(t, err)
	store := dblocktest.New(t, dblock.WithObserver(observe))

	lost, err := store.Acquire(ctx, "lost")
	require.NoError(t, err)
	_, err = store.TryAcquire(ctx, "lost")
	require.ErrorIs(t, err, dblock.ErrHeld)
	dblocktest.Lose(t, store, lost)
	_, err = store.Acquire(ctx, "kept", dblock.NoRenew())
	require.NoError(t, err)
	_, err = store.Once(ctx, "job", "1", func(context.Context, *dblock.Attempt) error { return errors.New("boom") })
	require.ErrorIs(t, err, dblock.ErrRunFailed)
	require.ErrorIs(t, store.CompareAndDelete(ctx, "record", 1), dblock.ErrConflict)
	require.NoError(t, store.Close())

	// These events would take long to bring about, so the test makes them up.
	observe(dblock.Event{Kind: dblock.EventReaped, Count: 7, Held: 1})
	observe(dblock.Event{Kind: dblock.EventRenewalFailed, Held: 1})
	observe(dblock.Event{Kind: dblock.EventNotice, State: dblock.RunFailed, Held: 1})
	observe(dblock.Event{Kind: dblock.EventStep, Name: "trip", Step: "pay", Action: "undo", State: dblock.RunRetrying, Held: 1})
	observe(dblock.Event{Kind: dblock.EventSaga, Name: "trip", State: dblock.RunRetrying, Held: 1})
	observe(dblock.Event{Kind: dblock.EventSaga, Name: "trip", State: dblock.RunSucceeded, Held: 1})

	require.Equal(t, map[string]int64{
		"dblock.acquires outcome=granted":      3,
		"dblock.acquires outcome=held":         1,
		"dblock.wait.duration outcome=granted": 3,
		"dblock.wait.duration outcome=held":    1,

		"dblock.held ":             1,
		"dblock.hold.duration ":    2,
		"dblock.losses ":           1,
		"dblock.renewal.failures ": 1,
		"dblock.conflicts ":        1,
		"dblock.reaped ":           7,

		"dblock.runs job_name=job,outcome=failed":         1,
		"dblock.run.duration job_name=job,outcome=failed": 1,

		"dblock.deliveries kind=webhook,outcome=failed":        1,
		"dblock.delivery.duration kind=webhook,outcome=failed": 1,
		"dblock.delivery.lag kind=webhook":                     1,

		"dblock.saga.calls action=undo,outcome=retrying,saga=trip,step=pay":         1,
		"dblock.saga.call.duration action=undo,outcome=retrying,saga=trip,step=pay": 1,
		"dblock.sagas outcome=stuck,saga=trip":                                      1,
		"dblock.sagas outcome=done,saga=trip":                                       1,
		"dblock.saga.duration outcome=done,saga=trip":                               1,
	}, collectCounts(t, reader))
}

func TestLabelsHaveABound(t *testing.T) {
	reader := metric.NewManualReader()
	observe, err := dblockotel.Observer(metric.NewMeterProvider(metric.WithReader(reader)))
	require.NoError(t, err)
	for i := range 300 {
		observe(dblock.Event{Kind: dblock.EventDelivery, Name: fmt.Sprint("t", i%150), Group: "g", State: dblock.RunSucceeded})
	}

	counts := collectCounts(t, reader)
	require.EqualValues(t, 2, counts["dblock.deliveries group=g,kind=outbox,outcome=succeeded,topic=t99"])
	require.EqualValues(t, 100, counts["dblock.deliveries group=_OTHER,kind=outbox,outcome=succeeded,topic=_OTHER"])
	require.Len(t, counts, 3*101+1, "three metrics for each pair of names, and the count of locks")
}

// collectCounts returns each counter's value and each histogram's count, by the series' name and labels.
func collectCounts(t *testing.T, reader metric.Reader) map[string]int64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))

	counts := map[string]int64{}
	for _, collected := range data.ScopeMetrics[0].Metrics {
		key := func(labels attribute.Set) string {
			return collected.Name + " " + labels.Encoded(attribute.DefaultEncoder())
		}
		switch data := collected.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				counts[key(point.Attributes)] = point.Value
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				counts[key(point.Attributes)] = int64(point.Count)
			}
		}
	}
	return counts
}
