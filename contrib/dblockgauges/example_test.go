package dblockgauges_test

import (
	"context"
	"database/sql"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/contrib/dblockgauges"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
)

// A gauge reports the messages that a consumer group has yet to handle. Here a manual reader stands in for an exporter.
func ExampleOutbox() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	box, err := outbox.Open(ctx, store)
	exampleCheck(err)

	reader := metric.NewManualReader()
	registration, err := dblockgauges.Outbox(metric.NewMeterProvider(metric.WithReader(reader)), box)
	exampleCheck(err)

	exampleCheck(box.Subscribe(ctx, "orders", "mailer"))
	exampleCheck(box.PublishNow(ctx, outbox.Message{Topic: "orders"}, outbox.Message{Topic: "orders"}))
	examplePrintGauge(reader, "dblock.outbox.pending")

	exampleCheck(registration.Unregister())
	// Output: dblock.outbox.pending{group=mailer,topic=orders} 2
}

// A gauge reports the sagas that have not ended, by name and standing.
func ExampleSagas() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()
	inspector, err := saga.Inspect(ctx, store)
	exampleCheck(err)

	reader := metric.NewManualReader()
	registration, err := dblockgauges.Sagas(metric.NewMeterProvider(metric.WithReader(reader)), inspector)
	exampleCheck(err)

	// No process calls Work, so this saga stays open.
	charge := func(context.Context, *saga.Call[int]) error { return nil }
	orders, err := saga.Open(ctx, store, "order", []saga.Step[int]{{Name: "charge", Do: charge}})
	exampleCheck(err)
	exampleCheck(store.Transact(ctx, func(tx *sql.Tx) error { return orders.Start(ctx, tx, "1042", 5) }))
	examplePrintGauge(reader, "dblock.saga.open")

	exampleCheck(registration.Unregister())
	// Output: dblock.saga.open{name=order,standing=running} 1
}

// examplePrintGauge collects the metrics, and prints the named gauge's values with their labels.
func examplePrintGauge(reader metric.Reader, name string) {
	var collected metricdata.ResourceMetrics
	exampleCheck(reader.Collect(context.Background(), &collected))

	for _, scope := range collected.ScopeMetrics {
		for _, instrument := range scope.Metrics {
			if instrument.Name != name {
				continue
			}
			for _, point := range instrument.Data.(metricdata.Gauge[float64]).DataPoints {
				fmt.Printf("%s{%s} %v\n", name, point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value)
			}
		}
	}
}

// exampleOpen returns a store on a new database in memory, after it has run the given statements there.
func exampleOpen(statements ...string) (*sql.DB, *dblock.Store) {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	exampleCheck(err)
	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		exampleCheck(err)
	}

	store, err := dblock.New(ctx, db)
	exampleCheck(err)
	return db, store
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
