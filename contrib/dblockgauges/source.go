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
	// sourceCount is how many sources this package has.
	// A reader calls them one after another, so each gets that share of the reader's time.
	sourceCount = 4
	// defaultTimeout bounds a read if the reader sets no deadline. All sources then fit in the 10 seconds of a Prometheus scrape.
	defaultTimeout = 2 * time.Second
	// reportZeroFor is how long a series that has ended is reported as zero, since many back ends keep showing a gauge's last value.
	reportZeroFor = time.Hour
)

// A gauge describes one metric.
type gauge struct {
	name        string
	unit        string
	description string
}

// A sample is the present state of one series.
type sample struct {
	labels attribute.Set
	// values has one value for each of the source's gauges, in their order.
	values []float64
}

// A readFunc reads a source's samples from the database. If it can read only some, it returns those with an error.
type readFunc func(context.Context) ([]sample, error)

// A source is a set of gauges whose values come from one read of the database.
type source struct {
	name        string
	read        readFunc
	instruments []metric.Float64Observable
	unreadable  metric.Float64Observable

	// mu guards the fields below, since several readers may collect at once.
	mu sync.Mutex
	// recent has the series that reads have found lately.
	recent map[attribute.Distinct]series
}

// A series is one set of labels that a source has reported.
type series struct {
	labels    attribute.Set
	lastFound time.Time
}

// register creates a source's gauges, and has each collection call read.
func register(provider metric.MeterProvider, name string, gauges []gauge, read readFunc) (metric.Registration, error) {
	meter := provider.Meter("github.com/dblock/dblock")
	unreadable, err := meter.Float64ObservableGauge("dblock.gauges.unreadable",
		metric.WithDescription("1 if the source could not be read, so that its gauges are missing or too low."))
	if err != nil {
		return nil, err
	}

	s := &source{
		name:       name,
		read:       read,
		unreadable: unreadable,
		recent:     map[attribute.Distinct]series{},
	}
	observables := []metric.Observable{unreadable}
	for _, g := range gauges {
		instrument, err := meter.Float64ObservableGauge(g.name, metric.WithUnit(g.unit), metric.WithDescription(g.description))
		if err != nil {
			return nil, err
		}
		s.instruments = append(s.instruments, instrument)
		observables = append(observables, instrument)
	}
	return meter.RegisterCallback(s.collect, observables...)
}

// collect is the source's callback. It returns no error, and uses only a share of the reader's time, because a periodic
// reader exports none of the application's metrics if a callback fails or outlasts the reader's deadline.
func (s *source) collect(ctx context.Context, observer metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout(ctx))
	defer cancel()
	samples, err := s.read(ctx)
	if err != nil {
		otel.Handle(fmt.Errorf("dblockgauges: the source %s cannot be read: %w", s.name, err))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.observeSamples(observer, samples)

	sourceLabel := metric.WithAttributes(attribute.String("source", s.name))
	if err != nil {
		observer.ObserveFloat64(s.unreadable, 1, sourceLabel)
		return nil // A series that this read has not found may still exist, so it is not reported as zero.
	}
	observer.ObserveFloat64(s.unreadable, 0, sourceLabel)
	s.observeEndedSeries(observer, found)
	return nil
}

// readTimeout returns one source's share of the time that the reader has left.
func readTimeout(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline) / sourceCount
	}
	return defaultTimeout
}

// observeSamples reports the samples, and returns the set of their series. The caller holds mu.
func (s *source) observeSamples(observer metric.Observer, samples []sample) map[attribute.Distinct]bool {
	found := map[attribute.Distinct]bool{}
	for _, sample := range samples {
		for i, value := range sample.values {
			observer.ObserveFloat64(s.instruments[i], value, metric.WithAttributeSet(sample.labels))
		}
		key := sample.labels.Equivalent()
		found[key] = true
		s.recent[key] = series{labels: sample.labels, lastFound: time.Now()}
	}
	return found
}

// observeEndedSeries reports zero for each recent series that a complete read has not found. The caller holds mu.
func (s *source) observeEndedSeries(observer metric.Observer, found map[attribute.Distinct]bool) {
	for key, recent := range s.recent {
		if found[key] {
			continue
		}
		for _, instrument := range s.instruments {
			observer.ObserveFloat64(instrument, 0, metric.WithAttributeSet(recent.labels))
		}
		if time.Since(recent.lastFound) > reportZeroFor {
			delete(s.recent, key)
		}
	}
}
