// Package tracing is where dblock's packages start spans and hand traces on, without linking a tracing library.
// contrib/dblockotel supplies the [Backend]. A store that has none does no work for tracing, and stores nothing for it.
package tracing

import (
	"context"
	"errors"
	"net/http"
	"net/url"
)

// A Kind is the operation that a span covers.
type Kind int

// The kinds of span.
const (
	Publish Kind = iota
	Consume
	Relay
	StartSaga
	SagaCall
	CallParticipant
	ServeParticipant
	SendWebhook
	DeliverWebhook
	Job
)

// A Span describes an operation. It has names and ids, and never a payload.
type Span struct {
	Kind Kind
	// Name is the topic, the saga, the participant, the endpoint or the job. ID is that of the message, the saga, the notice or the run.
	Name, ID string
	// Group is a consumer group. Step, Item and Action describe a saga's call.
	Group, Step, Item, Action string
	// Attempt counts from 1, and Count is the size of a batch. Either may be 0.
	Attempt, Count int
	// Parent is the trace that came with the work. Links are those of a batch.
	Parent Carrier
	Links  []Carrier
}

// A Carrier is a trace on its way to another process. Its keys are the names of headers, in lower case.
type Carrier map[string]string

// A Backend makes the spans.
type Backend interface {
	Start(ctx context.Context, span Span) (_ context.Context, end func(error))
	// Inject returns the trace of ctx.
	Inject(ctx context.Context) Carrier
	// Fields returns the keys that a Carrier may have.
	Fields() []string
}

// A Source is an option of the store that brings a Backend along.
type Source interface{ TracingBackend() Backend }

// A Tracer is a store's access to its Backend. In the zero value tracing is off.
type Tracer struct{ Backend Backend }

// On reports whether spans are made.
func (t Tracer) On() bool { return t.Backend != nil }

var errPanicked = errors.New("the function panicked")

// Run calls fn inside a span.
func (t Tracer) Run(ctx context.Context, span Span, fn func(context.Context) error) error {
	if !t.On() {
		return fn(ctx)
	}
	ctx, end := t.Backend.Start(ctx, span)
	err := errPanicked // this stands unless fn returns
	defer func() { end(err) }()
	err = fn(context.WithValue(ctx, tracerKey{}, t))
	return err
}

type tracerKey struct{}

// Of returns the tracer that has made the span which ctx is inside. It is for code that has no store at hand.
func Of(ctx context.Context) Tracer {
	tracer, _ := ctx.Value(tracerKey{}).(Tracer)
	return tracer
}

// ParentKey is the header that names a trace and its parent span. It is all that a third party is told.
const ParentKey = "traceparent"

// maxCarrierBytes keeps a large baggage from swelling every row. A saga writes its trace again at each save.
const maxCarrierBytes = 2 << 10

// Inject returns the trace of ctx, which is nil if there is none. Of one that is too large it keeps only the parent.
func (t Tracer) Inject(ctx context.Context) Carrier {
	if !t.On() {
		return nil
	}
	carrier := t.Backend.Inject(ctx)
	if len(carrier.Encode()) > maxCarrierBytes {
		return carrier.OnlyParent()
	}
	return carrier
}

// FromHeader returns the trace that a request carries.
func (t Tracer) FromHeader(header http.Header) Carrier {
	if !t.On() {
		return nil
	}
	carrier := Carrier{}
	for _, key := range t.Backend.Fields() {
		if value := header.Get(key); value != "" {
			carrier[key] = value
		}
	}
	return carrier
}

// OnlyParent leaves out baggage and vendors' state.
func (c Carrier) OnlyParent() Carrier {
	if c[ParentKey] == "" {
		return nil
	}
	return Carrier{ParentKey: c[ParentKey]}
}

// AddTo puts the trace into a request's header.
func (c Carrier) AddTo(header http.Header) {
	for key, value := range c {
		header.Set(key, value)
	}
}

// Encode returns the carrier as it is stored, which is as a URL's query.
func (c Carrier) Encode() string {
	values := url.Values{}
	for key, value := range c {
		values.Set(key, value)
	}
	return values.Encode()
}

// Decode reads what [Carrier.Encode] has returned. It leaves out any part that is damaged, since no work may fail over its trace.
func Decode(text string) Carrier {
	if text == "" {
		return nil
	}
	values, _ := url.ParseQuery(text)
	carrier := Carrier{}
	for key := range values {
		carrier[key] = values.Get(key)
	}
	return carrier
}
