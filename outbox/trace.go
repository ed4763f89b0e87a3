package outbox

import (
	"context"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/tracing"
)

// traced calls publish inside a span. The messages that it passes on carry that span's trace in their headers.
func (b *Box) traced(ctx context.Context, messages []Message, publish func(context.Context, []Message) error) error {
	tracer := b.host.Tracer()
	if !tracer.On() || len(messages) == 0 {
		return publish(ctx, messages)
	}

	span := tracing.Span{Kind: tracing.Publish, Count: len(messages)}
	if !slices.ContainsFunc(messages, func(m Message) bool { return m.Topic != messages[0].Topic }) {
		span.Name = messages[0].Topic
	}
	return tracer.Run(ctx, span, func(ctx context.Context) error {
		trace := tracer.Inject(ctx)
		carrying := make([]Message, len(messages))
		for i, message := range messages {
			carrying[i] = message.carrying(trace)
		}
		return publish(ctx, carrying)
	})
}

// carrying returns the message with a trace in its headers. It leaves the message as it is if that has a trace already, or no room for one.
func (m Message) carrying(trace tracing.Carrier) Message {
	if len(trace) == 0 || m.Headers[tracing.ParentKey] != "" {
		return m
	}
	traced := m
	traced.Headers = maps.Clone(trace)
	maps.Copy(traced.Headers, m.Headers)
	if traced.checkHeaders() != nil {
		return m
	}
	return traced
}
