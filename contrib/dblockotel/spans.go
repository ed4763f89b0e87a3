package dblockotel

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/tracing"
)

// backend implements [tracing.Backend].
type backend struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

func (b backend) Fields() []string {
	var fields []string
	for _, field := range b.propagator.Fields() {
		fields = append(fields, strings.ToLower(field))
	}
	return fields
}

func (b backend) Inject(ctx context.Context) tracing.Carrier {
	carrier := tracing.Carrier{}
	b.propagator.Inject(ctx, lowerCase(carrier))
	return carrier
}

// lowerCase is a [propagation.TextMapCarrier] that ignores case, as the headers of HTTP do.
type lowerCase tracing.Carrier

func (c lowerCase) Get(key string) string { return c[strings.ToLower(key)] }

func (c lowerCase) Set(key, value string) { c[strings.ToLower(key)] = value }

func (c lowerCase) Keys() []string { return propagation.MapCarrier(c).Keys() }

func (b backend) Start(ctx context.Context, span tracing.Span) (context.Context, func(error)) {
	described := describe(span)
	opts := []trace.SpanStartOption{trace.WithSpanKind(described.kind), trace.WithAttributes(described.attributes...)}
	for _, carrier := range span.Links {
		if link := trace.LinkFromContext(b.propagator.Extract(context.Background(), lowerCase(carrier))); link.SpanContext.IsValid() {
			opts = append(opts, trace.WithLinks(link))
		}
	}

	ctx, started := b.tracer.Start(b.withParent(ctx, span), described.name, opts...) //nolint:spancheck // the caller ends the span
	return ctx, func(err error) {
		if err != nil && !queue.IsSnooze(err) {
			started.SetAttributes(attribute.String("error.type", otherName))
			started.SetStatus(codes.Error, optin.ErrorText(err))
		}
		started.End()
	}
}

// withParent returns a context that has the span's parent.
func (b backend) withParent(ctx context.Context, span tracing.Span) context.Context {
	switch span.Kind {
	case tracing.Consume, tracing.Relay, tracing.DeliverWebhook:
		// A span in a worker's context is that of the program's start, which has nothing to do with this work.
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	case tracing.ServeParticipant:
		// The service's own middleware may have continued the caller's trace already.
		sent := trace.SpanContextFromContext(b.propagator.Extract(context.Background(), lowerCase(span.Parent)))
		if sent.IsValid() && sent.TraceID() == trace.SpanContextFromContext(ctx).TraceID() {
			return ctx
		}
	default:
	}
	return b.propagator.Extract(ctx, lowerCase(span.Parent))
}

// A description is what a span is called, and what it is labelled with.
type description struct {
	name       string
	kind       trace.SpanKind
	attributes []attribute.KeyValue
}

func (d *description) text(key, value string) {
	if value != "" {
		d.attributes = append(d.attributes, attribute.String(key, value))
	}
}

func (d *description) number(key string, value int) {
	if value != 0 {
		d.attributes = append(d.attributes, attribute.Int(key, value))
	}
}

func describe(span tracing.Span) description {
	var d description
	switch span.Kind {
	case tracing.Publish:
		d = describeMessaging(span, "send", trace.SpanKindProducer)
	case tracing.Consume, tracing.Relay:
		d = describeMessaging(span, "process", trace.SpanKindConsumer)
	case tracing.StartSaga:
		d = description{name: "saga " + span.Name, kind: trace.SpanKindInternal}
		d.text("dblock.saga.name", span.Name)
		d.text("dblock.saga.id", span.ID)
	case tracing.SagaCall:
		d = description{name: span.Action + " " + span.Name + "/" + span.Step, kind: trace.SpanKindInternal}
		d.text("dblock.saga.name", span.Name)
		d.text("dblock.saga.id", span.ID)
		d.text("dblock.saga.step", span.Step)
		d.text("dblock.saga.item", span.Item)
	case tracing.CallParticipant:
		d = description{name: span.Action + " " + span.Name, kind: trace.SpanKindClient}
		d.text("dblock.saga.id", span.ID)
	case tracing.ServeParticipant:
		d = description{name: span.Action + " " + span.Name, kind: trace.SpanKindServer}
		d.text("dblock.saga.id", span.ID)
	case tracing.SendWebhook:
		d = description{name: "send webhook", kind: trace.SpanKindProducer}
		d.number("dblock.webhook.count", span.Count)
	case tracing.DeliverWebhook:
		d = description{name: "deliver webhook", kind: trace.SpanKindClient}
		d.text("dblock.webhook.endpoint", span.Name)
		d.text("dblock.webhook.id", span.ID)
	case tracing.Job:
		d = description{name: "run " + span.Name, kind: trace.SpanKindInternal}
		d.text("dblock.job.run", span.ID)
	}
	d.number("dblock.attempt", span.Attempt)
	return d
}

// describeMessaging follows OpenTelemetry's semantic conventions for messaging.
func describeMessaging(span tracing.Span, operation string, kind trace.SpanKind) description {
	d := description{name: strings.TrimSpace(operation + " " + span.Name), kind: kind}
	d.text("messaging.system", "dblock")
	d.text("messaging.operation.name", operation)
	d.text("messaging.operation.type", operation)
	d.text("messaging.destination.name", span.Name)
	d.text("messaging.consumer.group.name", span.Group)
	d.text("messaging.message.id", span.ID)
	if span.Count > 1 || span.Kind == tracing.Relay {
		d.number("messaging.batch.message_count", span.Count)
	}
	return d
}
