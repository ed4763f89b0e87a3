package dblockotel

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/tracing"
)

// Instrument returns an option for [dblock.New] that turns on spans and metrics. Make one for each store.
//
// A trace then follows a request through messages, sagas, their participants and webhooks, in every process that has the option.
// By default it uses OpenTelemetry's global providers, and hands a trace on as W3C Trace Context.
// An instrument that cannot be made is reported to [otel.Handle], and the store then has no metrics.
func Instrument(opts ...Option) dblock.Option {
	set := settings{traces: otel.GetTracerProvider(), meters: otel.GetMeterProvider(), propagator: propagation.TraceContext{}}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&set)
		}
	}

	observer, err := Observer(set.meters)
	if err != nil {
		otel.Handle(err)
		observer = func(dblock.Event) {}
	}
	return storeOption{Option: dblock.WithObserver(observer), backend: backend{tracer: set.traces.Tracer(scope), propagator: set.propagator}}
}

// A storeOption is an option of the root package that is also a [tracing.Source].
type storeOption struct {
	dblock.Option
	backend backend
}

func (o storeOption) TracingBackend() tracing.Backend { return o.backend }

type settings struct {
	traces     trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
}

// An Option shapes [Instrument]. As in OpenTelemetry's own packages, one that is given nil does nothing.
type Option struct{ apply func(*settings) }

// WithTracerProvider sets where spans go.
func WithTracerProvider(provider trace.TracerProvider) Option {
	if provider == nil {
		return Option{}
	}
	return Option{apply: func(s *settings) { s.traces = provider }}
}

// WithMeterProvider sets where metrics go.
func WithMeterProvider(provider metric.MeterProvider) Option {
	if provider == nil {
		return Option{}
	}
	return Option{apply: func(s *settings) { s.meters = provider }}
}

// WithPropagator sets how a trace is handed on, as to add baggage. What it injects is
// stored with the work, up to 2 KiB. A webhook's receiver is sent only the header traceparent.
func WithPropagator(propagator propagation.TextMapPropagator) Option {
	if propagator == nil {
		return Option{}
	}
	return Option{apply: func(s *settings) { s.propagator = propagator }}
}
