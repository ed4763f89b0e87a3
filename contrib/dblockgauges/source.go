package dblockgauges

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	// sources is how many of them this package has. A reader calls them in turn, so each gets that share of its time.
	sources = 4
	// defaultTimeout bounds a read for a reader that sets no deadline. All the sources then fit in the 10 seconds of a Prometheus scrape.
	defaultTimeout = 2 * time.Second
	// zeroFor is how long a series that has ended is reported as zero, since many back ends keep showing a gauge's last value.
	zeroFor = time.Hour
)

type gauge struct{ name, unit, description string }

// An observe records a value for each of a source's gauges, in their order.
type observe func(labels []attribute.KeyValue, values ...float64)

// A source is a set of gauges whose values come from one read of the database.
type source struct {
	name        string
	read        func(context.Context, observe) error
	instruments []metric.Float64Observable
	unreadable  metric.Float64Observable

	mu sync.Mutex
	// seen has the series that have been reported lately.
	seen      map[attribute.Distinct]series
	hasFailed bool
}

type series struct {
	labels attribute.Set
	last   time.Time
}

func register(provider metric.MeterProvider, name string, gauges []gauge, read func(context.Context, observe) error) (metric.Registration, error) {
	meter := provider.Meter("github.com/dblock/dblock")
	unreadable, err := meter.Float64ObservableGauge("dblock.gauges.unreadable",
		metric.WithDescription("1 if the source could not be read, so that its gauges are missing or too low."))
	if err != nil {
		return nil, err
	}
	s := &source{name: name, read: read, unreadable: unreadable, seen: map[attribute.Distinct]series{}}
	all := []metric.Observable{unreadable}
	for _, g := range gauges {
		instrument, err := meter.Float64ObservableGauge(g.name, metric.WithUnit(g.unit), metric.WithDescription(g.description))
		if err != nil {
			return nil, err
		}
		s.instruments = append(s.instruments, instrument)
		all = append(all, instrument)
	}
	return meter.RegisterCallback(s.collect, all...)
}

// collect is the source's callback. It returns no error and leaves the reader time, because
// a periodic reader exports none of the application's metrics if a callback fails or outlasts it.
func (s *source) collect(ctx context.Context, o metric.Observer) error {
	timeout := defaultTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = time.Until(deadline) / sources
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found := map[attribute.Distinct]attribute.Set{}
	err := s.read(ctx, func(labels []attribute.KeyValue, values ...float64) {
		set := attribute.NewSet(labels...)
		found[set.Equivalent()] = set
		for i, value := range values {
			o.ObserveFloat64(s.instruments[i], value, metric.WithAttributeSet(set))
		}
	})
	if err != nil {
		otel.Handle(fmt.Errorf("dblockgauges: the source %s cannot be read: %w", s.name, err))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for key, labels := range found {
		s.seen[key] = series{labels, time.Now()}
	}
	label := metric.WithAttributes(attribute.String("source", s.name))
	if err != nil {
		s.hasFailed = true
		o.ObserveFloat64(s.unreadable, 1, label)
		return nil
	}
	if s.hasFailed {
		o.ObserveFloat64(s.unreadable, 0, label)
	}
	s.zeroEnded(o, found)
	return nil
}

// zeroEnded reports zero for each recent series that a complete read has not found.
func (s *source) zeroEnded(o metric.Observer, found map[attribute.Distinct]attribute.Set) {
	for key, old := range s.seen {
		if _, ok := found[key]; ok {
			continue
		}
		for _, instrument := range s.instruments {
			o.ObserveFloat64(instrument, 0, metric.WithAttributeSet(old.labels))
		}
		if time.Since(old.last) > zeroFor {
			delete(s.seen, key)
		}
	}
}
