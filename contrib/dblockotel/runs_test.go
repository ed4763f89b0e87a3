package dblockotel_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockotel"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// observed returns a store, and a function that gives the total of each of its counters.
func observed(env *harness.Env) (store *dblock.Store, totals func() map[string]int64) {
	reader := metric.NewManualReader()
	observe, err := dblockotel.Observer(metric.NewMeterProvider(metric.WithReader(reader)))
	env.NoError(err)
	return env.Store(dblock.WithObserver(observe)), func() map[string]int64 {
		var data metricdata.ResourceMetrics
		env.NoError(reader.Collect(env.Ctx, &data))
		sums := map[string]int64{}
		for _, scope := range data.ScopeMetrics {
			for _, m := range scope.Metrics {
				sum, _ := m.Data.(metricdata.Sum[int64])
				for _, point := range sum.DataPoints {
					sums[m.Name] += point.Value
				}
			}
		}
		return sums
	}
}

func TestIdempotentRequestsAreNotCountedAsRunsOfJobs(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, totals := observed(env)
		once, err := idempotency.Middleware(store, func(*http.Request) string { return "ada" })
		env.NoError(err)
		for _, key := range []string{"1", "2", "3"} {
			r := httptest.NewRequestWithContext(env.Ctx, http.MethodPost, "/", nil)
			r.Header.Set("Idempotency-Key", key)
			once(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(httptest.NewRecorder(), r)
		}
		env.Until("three are counted", func() bool { return totals()["dblock.idempotent.calls"]+totals()["dblock.runs"] == 3 })
		env.NotContains(totals(), "dblock.runs")
	})
}

func TestAReaperThatFailsIsCounted(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, totals := observed(env)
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
