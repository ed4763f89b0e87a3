package dblockotel

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// instruments are all of this package's metrics. newInstruments gives each its name and its description.
type instruments struct {
	acquires        timedCounter
	locksHeld       metric.Int64UpDownCounter
	holdDuration    metric.Float64Histogram
	losses          metric.Int64Counter
	renewalFailures metric.Int64Counter
	conflicts       metric.Int64Counter

	reapedRows   metric.Int64Counter
	reapFailures metric.Int64Counter

	runs            timedCounter
	idempotentCalls timedCounter

	deliveries  timedCounter
	deliveryLag metric.Float64Histogram

	sagaCalls    timedCounter
	sagas        metric.Int64Counter
	sagaDuration metric.Float64Histogram
}

// A timedCounter counts operations, and records how long each took, under the same labels.
type timedCounter struct {
	count    metric.Int64Counter
	duration metric.Float64Histogram
}

func (c timedCounter) record(ctx context.Context, took time.Duration, labels ...attribute.KeyValue) {
	withLabels := metric.WithAttributes(labels...)
	c.count.Add(ctx, 1, withLabels)
	c.duration.Record(ctx, took.Seconds(), withLabels)
}

func newInstruments(meter metric.Meter) (instruments, error) {
	b := &builder{meter: meter}
	all := instruments{
		acquires: timedCounter{
			count:    b.counter("dblock.acquires", "{acquire}", "Acquires that have ended, by outcome."),
			duration: b.seconds("dblock.wait.duration", "Time spent acquiring, by outcome."),
		},
		locksHeld:       b.upDownCounter("dblock.held", "{lock}", "Locks held."),
		holdDuration:    b.seconds("dblock.hold.duration", "Time from grant to release or loss."),
		losses:          b.counter("dblock.losses", "{lock}", "Locks lost."),
		renewalFailures: b.counter("dblock.renewal.failures", "{renewal}", "Renewals that failed."),
		conflicts:       b.counter("dblock.conflicts", "{swap}", "Swaps that met a stale version."),

		reapedRows:   b.counter("dblock.reaped", "{row}", "Dead rows deleted."),
		reapFailures: b.counter("dblock.reap.failures", "{pass}", "Passes of the reaper that failed."),

		runs: timedCounter{
			count:    b.counter("dblock.runs", "{attempt}", "Attempts at jobs, by outcome."),
			duration: b.seconds("dblock.run.duration", "Time that an attempt at a job took, by outcome."),
		},
		idempotentCalls: timedCounter{
			count: b.counter("dblock.idempotent.calls", "{call}",
				"Calls of handlers under idempotency keys, by outcome. A replay is not one."),
			duration: b.seconds("dblock.idempotent.call.duration", "Time that such a call took, by outcome."),
		},

		deliveries: timedCounter{
			count:    b.counter("dblock.deliveries", "{attempt}", "Attempts at messages and notices, by kind and outcome."),
			duration: b.seconds("dblock.delivery.duration", "Time that such an attempt took, by kind and outcome."),
		},
		deliveryLag: b.seconds("dblock.delivery.lag",
			"Time for which a message or a notice had been due when it was taken, by kind."),

		sagaCalls: timedCounter{
			count:    b.counter("dblock.saga.calls", "{call}", "Calls of sagas' steps, by action and outcome."),
			duration: b.seconds("dblock.saga.call.duration", "Time that such a call took, by action and outcome."),
		},
		sagas:        b.counter("dblock.sagas", "{saga}", "Sagas that have ended or become stuck, by outcome."),
		sagaDuration: b.seconds("dblock.saga.duration", "Time from a saga's start to its end, by outcome."),
	}
	return all, b.err
}

// A builder creates instruments, and collects their errors so that the caller checks only once.
type builder struct {
	meter metric.Meter
	err   error
}

func (b *builder) counter(name, unit, description string) metric.Int64Counter {
	counter, err := b.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
	b.err = errors.Join(b.err, err)
	return counter
}

func (b *builder) upDownCounter(name, unit, description string) metric.Int64UpDownCounter {
	counter, err := b.meter.Int64UpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	b.err = errors.Join(b.err, err)
	return counter
}

// seconds creates a histogram of durations, with buckets from a millisecond to an hour.
func (b *builder) seconds(name, description string) metric.Float64Histogram {
	buckets := metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .5, 1, 5, 30, 120, 600, 3600)
	histogram, err := b.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), buckets)
	b.err = errors.Join(b.err, err)
	return histogram
}
