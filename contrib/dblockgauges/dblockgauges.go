// Package dblockgauges reports to OpenTelemetry what the opt-in packages have waiting:
// backlogs, dead letters, stuck sagas, and branches in doubt.
//
// Each collection reads the database, and gives the whole fleet's figures, so
// register the gauges in one process, or take the maximum. docs/operations.md lists the metrics.
//
// Each function of this package registers one source, which is a set of gauges that come from one read.
// A read that fails, or takes too long, costs no other metric. Its gauges are left out,
// dblock.gauges.unreadable is 1 for its source, and OpenTelemetry's error handler is told why.
package dblockgauges

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

// Outbox reports each consumer group's backlog, by topic and group.
func Outbox(provider metric.MeterProvider, box *outbox.Box) (metric.Registration, error) {
	read := func(ctx context.Context) ([]sample, error) {
		backlogs, err := admin.MessagesOf(box).Backlogs(ctx)
		var samples []sample
		for _, backlog := range backlogs {
			samples = append(samples, sample{
				labels: attribute.NewSet(attribute.String("topic", backlog.Topic), attribute.String("group", backlog.Group)),
				values: []float64{float64(backlog.Pending), float64(backlog.Dead), secondsSince(backlog.Oldest)},
			})
		}
		return samples, err
	}
	return register(provider, "outbox", backlogGauges("dblock.outbox", "{message}"), read)
}

// Webhooks reports the backlog of all endpoints together, since there may be any number of them.
func Webhooks(provider metric.MeterProvider, sender *webhook.Sender) (metric.Registration, error) {
	read := func(ctx context.Context) ([]sample, error) {
		total, err := admin.TotalBacklogOf(ctx, sender)
		if err != nil {
			return nil, err
		}
		return unlabelled(float64(total.Pending), float64(total.Dead), secondsSince(total.Oldest)), nil
	}
	return register(provider, "webhook", backlogGauges("dblock.webhook", "{notice}"), read)
}

// Sagas reports the sagas that have not ended, by name and standing.
func Sagas(provider metric.MeterProvider, inspector *saga.Inspector) (metric.Registration, error) {
	gauges := []gauge{
		{name: "dblock.saga.open", unit: "{saga}", description: "Sagas that have not ended."},
		{name: "dblock.saga.oldest", unit: "s", description: "The age of the oldest of them."},
	}
	read := func(ctx context.Context) ([]sample, error) {
		counts, err := admin.SagasOf(inspector).Counts(ctx)
		var samples []sample
		for _, count := range counts {
			samples = append(samples, sample{
				labels: attribute.NewSet(attribute.String("name", count.Name), attribute.String("standing", string(count.Standing))),
				values: []float64{float64(count.Count), secondsSince(count.Oldest)},
			})
		}
		return samples, err
	}
	return register(provider, "saga", gauges, read)
}

// XA reports the branches that are prepared. Such a branch keeps its rows locked, and on Postgres holds vacuum back.
func XA(provider metric.MeterProvider, coordinator *xa.Coordinator) (metric.Registration, error) {
	gauges := []gauge{
		{name: "dblock.xa.in_doubt", unit: "{branch}", description: "Branches that are prepared."},
		{name: "dblock.xa.oldest", unit: "s", description: "The age of the oldest of them."},
	}
	read := func(ctx context.Context) ([]sample, error) {
		count, err := admin.CountBranches(ctx, coordinator)
		if err != nil && count.InDoubt == 0 {
			return nil, err // A zero would mislead, since the database that cannot be read may have some branches.
		}
		return unlabelled(float64(count.InDoubt), count.OldestAge.Seconds()), err
	}
	return register(provider, "xa", gauges, read)
}

// backlogGauges returns the gauges of a queue's backlog: pending, dead and oldest.
func backlogGauges(prefix, unit string) []gauge {
	return []gauge{
		{name: prefix + ".pending", unit: unit, description: "Those that are neither done nor dead."},
		{name: prefix + ".dead", unit: unit, description: "Those that wait for an operator."},
		{name: prefix + ".oldest", unit: "s", description: "The time since the oldest that is pending fell due."},
	}
}

// unlabelled returns the samples of a source that has only one series.
func unlabelled(values ...float64) []sample {
	return []sample{{labels: attribute.NewSet(), values: values}}
}

// secondsSince returns the age of something, or 0 if there is no such thing.
// The time is by the database's clock, which may be ahead of this host's, so the age is kept from being negative.
func secondsSince(oldest time.Time) float64 {
	if oldest.IsZero() {
		return 0
	}
	return max(time.Since(oldest).Seconds(), 0)
}
