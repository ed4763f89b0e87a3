// Package dblockotel turns a store's events into OpenTelemetry metrics.
//
// Every label has a few fixed values. Names of locks and jobs are never labels,
// because there may be any number of them. docs/operations.md lists the metrics.
package dblockotel

import (
	"context"
	"errors"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/dblock/dblock"
)

// Observer returns a function for [dblock.WithObserver]. Make one for each store.
func Observer(provider metric.MeterProvider) (func(dblock.Event), error) {
	meter := provider.Meter("github.com/dblock/dblock")
	var failure error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		failure = errors.Join(failure, err)
		return c
	}
	seconds := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .5, 1, 5, 30, 120, 600, 3600))
		failure = errors.Join(failure, err)
		return h
	}
	var (
		acquires  = counter("dblock.acquires", "{acquire}", "Acquires that have ended, by outcome.")
		losses    = counter("dblock.losses", "{lock}", "Locks lost.")
		renewals  = counter("dblock.renewal.failures", "{renewal}", "Renewals that failed.")
		conflicts = counter("dblock.conflicts", "{swap}", "Swaps that met a stale version.")
		reaped    = counter("dblock.reaped", "{row}", "Dead rows deleted.")
		unreaped  = counter("dblock.reap.failures", "{pass}", "Passes of the reaper that failed.")
		runs      = counter("dblock.runs", "{attempt}", "Attempts at jobs, by outcome.")
		waited    = seconds("dblock.wait.duration", "Time spent acquiring, by outcome.")
		held      = seconds("dblock.hold.duration", "Time from grant to release or loss.")
		ran       = seconds("dblock.run.duration", "Time that an attempt at a job took, by outcome.")

		calls   = counter("dblock.idempotent.calls", "{call}", "Calls of handlers under idempotency keys, by outcome. A replay is not one.")
		calling = seconds("dblock.idempotent.call.duration", "Time that such a call took, by outcome.")

		deliveries = counter("dblock.deliveries", "{attempt}", "Attempts at messages and notices, by kind and outcome.")
		delivering = seconds("dblock.delivery.duration", "Time that such an attempt took, by kind and outcome.")
		lag        = seconds("dblock.delivery.lag", "Time for which a message or a notice had been due when it was taken, by kind.")
		steps      = counter("dblock.saga.calls", "{call}", "Calls of sagas' steps, by action and outcome.")
		stepping   = seconds("dblock.saga.call.duration", "Time that such a call took, by action and outcome.")
		sagas      = counter("dblock.sagas", "{saga}", "Sagas that have ended or become stuck, by outcome.")
		lasted     = seconds("dblock.saga.duration", "Time from a saga's start to its end, by outcome.")
	)
	holding, err := meter.Int64UpDownCounter("dblock.held", metric.WithUnit("{lock}"), metric.WithDescription("Locks held."))
	if err := errors.Join(failure, err); err != nil {
		return nil, err
	}

	var last atomic.Int64
	return func(e dblock.Event) {
		ctx := context.Background()
		// Going by the store's own count keeps the gauge right if events are dropped.
		holding.Add(ctx, int64(e.Held)-last.Swap(int64(e.Held)))
		switch e.Kind {
		case dblock.EventGranted, dblock.EventRefused:
			label := outcome(acquireOutcome(e.Err))
			acquires.Add(ctx, 1, label)
			waited.Record(ctx, e.Duration.Seconds(), label)
		case dblock.EventLost:
			losses.Add(ctx, 1)
			held.Record(ctx, e.Duration.Seconds())
		case dblock.EventReleased:
			held.Record(ctx, e.Duration.Seconds())
		case dblock.EventRenewalFailed:
			renewals.Add(ctx, 1)
		case dblock.EventConflict:
			conflicts.Add(ctx, 1)
		case dblock.EventReaped:
			reaped.Add(ctx, int64(e.Count))
			if e.Err != nil {
				unreaped.Add(ctx, 1)
			}
		case dblock.EventRun:
			label := outcome(string(e.State))
			if e.Name == "" { // an idempotency key, whose traffic would hide a job that has stopped
				calls.Add(ctx, 1, label)
				calling.Record(ctx, e.Duration.Seconds(), label)
			} else {
				runs.Add(ctx, 1, label)
				ran.Record(ctx, e.Duration.Seconds(), label)
			}
		case dblock.EventDelivery, dblock.EventNotice:
			kind, label := metric.WithAttributes(attribute.String("kind", kinds[e.Kind])), outcome(string(e.State))
			deliveries.Add(ctx, 1, kind, label)
			delivering.Record(ctx, e.Duration.Seconds(), kind, label)
			lag.Record(ctx, e.Lag.Seconds(), kind)
		case dblock.EventStep:
			action, label := metric.WithAttributes(attribute.String("action", e.Action)), outcome(string(e.State))
			steps.Add(ctx, 1, action, label)
			stepping.Record(ctx, e.Duration.Seconds(), action, label)
		case dblock.EventSaga:
			label := outcome(sagaOutcomes[e.State])
			if sagas.Add(ctx, 1, label); e.State != dblock.RunRetrying {
				lasted.Record(ctx, e.Duration.Seconds(), label)
			}
		}
	}, nil
}

var (
	kinds        = map[dblock.EventKind]string{dblock.EventDelivery: "outbox", dblock.EventNotice: "webhook"}
	sagaOutcomes = map[dblock.RunState]string{dblock.RunSucceeded: "done", dblock.RunFailed: "aborted", dblock.RunRetrying: "stuck"}
)

func outcome(value string) metric.MeasurementOption {
	return metric.WithAttributes(attribute.String("outcome", value))
}

func acquireOutcome(err error) string {
	switch {
	case err == nil:
		return "granted"
	case errors.Is(err, dblock.ErrHeld):
		return "held"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, dblock.ErrClosed):
		return "cancelled"
	}
	return "error"
}
