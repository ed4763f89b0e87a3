package dblockotel_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockotel"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func TestMain(m *testing.M) { harness.Main(m) }

// observedStore returns a store, and a function that gives the total of each of its counters.
func observedStore(env *harness.Env) (store *dblock.Store, totals func() map[string]int64) {
	reader := metric.NewManualReader()
	observe, err := dblockotel.Observer(metric.NewMeterProvider(metric.WithReader(reader)))
	env.NoError(err)

	totals = func() map[string]int64 {
		var data metricdata.ResourceMetrics
		env.NoError(reader.Collect(env.Ctx, &data))
		sums := map[string]int64{}
		for _, scope := range data.ScopeMetrics {
			for _, collected := range scope.Metrics {
				sum, _ := collected.Data.(metricdata.Sum[int64])
				for _, point := range sum.DataPoints {
					sums[collected.Name] += point.Value
				}
			}
		}
		return sums
	}
	return env.Store(dblock.WithObserver(observe)), totals
}

func TestIdempotentRequestsAreNotCountedAsRunsOfJobs(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, totals := observedStore(env)
		once, err := idempotency.Middleware(store, func(*http.Request) string { return "ada" })
		env.NoError(err)
		handler := once(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

		for _, key := range []string{"1", "2", "3"} {
			request := httptest.NewRequestWithContext(env.Ctx, http.MethodPost, "/", nil)
			request.Header.Set("Idempotency-Key", key)
			handler.ServeHTTP(httptest.NewRecorder(), request)
		}
		env.Until("three are counted", func() bool { return totals()["dblock.idempotent.calls"]+totals()["dblock.runs"] == 3 })
		env.NotContains(totals(), "dblock.runs")
	})
}

func TestAReaperThatFailsIsCounted(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, totals := observedStore(env)
		env.Exec(`DROP TABLE dblock_runs`)
		_, err := store.Reap(env.Ctx)
		env.Error(err)
		env.Until("the pass is counted", func() bool {
			_, ok := totals()["dblock.reaped"]
			return ok
		})
		env.EqualValues(1, totals()["dblock.reap.failures"])
	})
}

func TestEachBranchOfASagaIsCounted(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, totals := observedStore(env)
		trips, err := saga.Open(env.Ctx, store, "trip", []saga.Step[int]{{
			Name:    "rooms",
			ForEach: func(*int) []string { return []string{"11", "12", "14"} },
			Do:      func(context.Context, *saga.Call[int]) error { return nil },
		}})
		env.NoError(err)
		_, err = trips.Run(env.Ctx, "1", 0)
		env.NoError(err)
		env.Until("the saga is counted", func() bool { return totals()["dblock.sagas"] == 1 })
		env.EqualValues(3, totals()["dblock.saga.calls"])
	})
}
