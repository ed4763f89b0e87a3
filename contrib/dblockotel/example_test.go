package dblockotel_test

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/contrib/dblockotel"
)

// A store reports its events as metrics. Here a manual reader stands in for an exporter.
func ExampleInstrument() {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	exampleCheck(err)
	defer db.Close()

	openStore := func(ctx context.Context, db *sql.DB, provider *metric.MeterProvider) (*dblock.Store, error) {
		return dblock.New(ctx, db, dblockotel.Instrument(dblockotel.WithMeterProvider(provider)))
	}

	reader := metric.NewManualReader()
	store, err := openStore(ctx, db, metric.NewMeterProvider(metric.WithReader(reader)))
	exampleCheck(err)
	defer store.Close()

	_, err = store.Acquire(ctx, "invoices")
	exampleCheck(err)

	// An observer runs on a goroutine of its own, so the count can lag for a moment.
	for exampleCount(reader, "dblock.acquires") == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Println("dblock.acquires:", exampleCount(reader, "dblock.acquires"))
	// Output: dblock.acquires: 1
}

// exampleCount collects the metrics, and returns the named counter's first value, or 0 if it has none.
func exampleCount(reader metric.Reader, name string) int64 {
	var collected metricdata.ResourceMetrics
	exampleCheck(reader.Collect(context.Background(), &collected))

	for _, scope := range collected.ScopeMetrics {
		for _, instrument := range scope.Metrics {
			if instrument.Name == name {
				return instrument.Data.(metricdata.Sum[int64]).DataPoints[0].Value
			}
		}
	}
	return 0
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
