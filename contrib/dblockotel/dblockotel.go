// Package dblockotel gives a store OpenTelemetry's traces and metrics. [Instrument] is the one option for both.
//
// Metrics have the topic, the group, the job, the saga and the step as labels, for up to 100 of each kind.
// Names of locks and endpoints are never labels, because there may be any number of them. docs/operations.md lists the metrics and the spans.
package dblockotel

import (
	"context"
	"errors"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/dblock/dblock"
)

const scope = "github.com/dblock/dblock"

// Observer returns a function for [dblock.WithObserver], which records the metrics alone. Make one for each store.
func Observer(provider metric.MeterProvider) (func(dblock.Event), error) {
	instruments, err := newInstruments(provider.Meter(scope))
	if err != nil {
		return nil, err
	}
	o := &observer{instruments: instruments}
	return o.observe, nil
}

// An observer records the events of one store.
type observer struct {
	instruments
	// lastHeld is the number of locks that the store held at its previous event.
	lastHeld atomic.Int64

	groups, jobs, sagaNames, steps labelBound
}

func (o *observer) observe(event dblock.Event) {
	ctx := context.Background()

	// Going by the store's own count keeps the metric right even if events are dropped.
	held := int64(event.Held)
	previouslyHeld := o.lastHeld.Swap(held)
	o.locksHeld.Add(ctx, held-previouslyHeld)

	switch event.Kind {
	case dblock.EventGranted, dblock.EventRefused:
		o.acquires.record(ctx, event.Duration, outcomeLabel(acquireOutcome(event.Err)))
	case dblock.EventLost:
		o.losses.Add(ctx, 1)
		o.holdDuration.Record(ctx, event.Duration.Seconds())
	case dblock.EventReleased:
		o.holdDuration.Record(ctx, event.Duration.Seconds())
	case dblock.EventRenewalFailed:
		o.renewalFailures.Add(ctx, 1)
	case dblock.EventConflict:
		o.conflicts.Add(ctx, 1)
	case dblock.EventReaped:
		o.observeReap(ctx, event)
	case dblock.EventRun:
		o.observeRun(ctx, event)
	case dblock.EventDelivery:
		topic, group := o.groups.admit(event.Name, event.Group)
		o.observeDelivery(ctx, event, kindLabel("outbox"), attribute.String("topic", topic), attribute.String("group", group))
	case dblock.EventNotice:
		o.observeDelivery(ctx, event, kindLabel("webhook"))
	case dblock.EventStep:
		saga, step := o.steps.admit(event.Name, event.Step)
		o.sagaCalls.record(ctx, event.Duration, attribute.String("saga", saga), attribute.String("step", step),
			attribute.String("action", event.Action), outcomeLabel(string(event.State)))
	case dblock.EventSaga:
		o.observeSaga(ctx, event)
	}
}

func (o *observer) observeReap(ctx context.Context, event dblock.Event) {
	o.reapedRows.Add(ctx, int64(event.Count))
	if event.Err != nil {
		o.reapFailures.Add(ctx, 1)
	}
}

// observeRun keeps idempotent calls apart from jobs, because their traffic would hide a job that has stopped.
func (o *observer) observeRun(ctx context.Context, event dblock.Event) {
	outcome := outcomeLabel(string(event.State))
	isIdempotentCall := event.Name == ""
	if isIdempotentCall {
		o.idempotentCalls.record(ctx, event.Duration, outcome)
	} else {
		job, _ := o.jobs.admit(event.Name, "")
		// Prometheus has a label "job" of its own.
		o.runs.record(ctx, event.Duration, attribute.String("job_name", job), outcome)
	}
}

func (o *observer) observeDelivery(ctx context.Context, event dblock.Event, labels ...attribute.KeyValue) {
	o.deliveryLag.Record(ctx, event.Lag.Seconds(), metric.WithAttributes(labels...))
	o.deliveries.record(ctx, event.Duration, append(labels, outcomeLabel(string(event.State)))...)
}

func kindLabel(kind string) attribute.KeyValue { return attribute.String("kind", kind) }

// sagaOutcomes names the states of an EventSaga in the words of package saga.
var sagaOutcomes = map[dblock.RunState]string{
	dblock.RunSucceeded: "done",
	dblock.RunFailed:    "aborted",
	dblock.RunRetrying:  "stuck",
}

func (o *observer) observeSaga(ctx context.Context, event dblock.Event) {
	saga, _ := o.sagaNames.admit(event.Name, "")
	labels := metric.WithAttributes(attribute.String("saga", saga), outcomeLabel(sagaOutcomes[event.State]))
	o.sagas.Add(ctx, 1, labels)

	// A saga that is stuck has not ended, so it has no duration yet.
	if event.State != dblock.RunRetrying {
		o.sagaDuration.Record(ctx, event.Duration.Seconds(), labels)
	}
}

func outcomeLabel(outcome string) attribute.KeyValue { return attribute.String("outcome", outcome) }

func acquireOutcome(err error) string {
	switch {
	case err == nil:
		return "granted"
	case errors.Is(err, dblock.ErrHeld):
		return "held"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, dblock.ErrClosed):
		return "cancelled"
	default:
		return "error"
	}
}
