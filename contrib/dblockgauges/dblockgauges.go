// Package dblockgauges reports to OpenTelemetry what the opt-in packages have waiting: backlogs, the dead, stuck sagas, and branches in doubt.
//
// Each collection reads the database, and gives the whole fleet's figures, so
// register them in one process, or take the maximum. docs/operations.md lists the metrics.
//
// A read that fails, or takes too long, costs no other metric. Its gauges are left out,
// dblock.gauges.unreadable is 1 for its source, and OpenTelemetry's error handler is told why.
package dblockgauges

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

func age(oldest time.Time) float64 {
	if oldest.IsZero() {
		return 0
	}
	return max(time.Since(oldest).Seconds(), 0)
}

func backlog(prefix, unit string) []gauge {
	return []gauge{
		{prefix + ".pending", unit, "Those that are neither done nor dead."},
		{prefix + ".dead", unit, "Those that wait for an operator."},
		{prefix + ".oldest", "s", "The time since the oldest that is pending fell due."},
	}
}

// Outbox reports each group's backlog, by topic and group.
func Outbox(provider metric.MeterProvider, box *outbox.Box) (metric.Registration, error) {
	return register(provider, "outbox", backlog("dblock.outbox", "{message}"), func(ctx context.Context, observe observe) error {
		stats, err := box.Stats(ctx)
		for _, s := range stats {
			observe([]attribute.KeyValue{attribute.String("topic", s.Topic), attribute.String("group", s.Group)}, float64(s.Pending), float64(s.Dead), age(s.Oldest))
		}
		return err
	})
}

// Webhooks reports the backlog of all endpoints together, since there may be any number of them.
func Webhooks(provider metric.MeterProvider, sender *webhook.Sender) (metric.Registration, error) {
	return register(provider, "webhook", backlog("dblock.webhook", "{notice}"), func(ctx context.Context, observe observe) error {
		stats, err := sender.Stats(ctx)
		if err != nil {
			return err
		}
		var pending, dead, oldest float64
		for _, s := range stats {
			pending, dead, oldest = pending+float64(s.Pending), dead+float64(s.Dead), max(oldest, age(s.Oldest))
		}
		observe(nil, pending, dead, oldest)
		return nil
	})
}

// Sagas reports the sagas that have not ended, by name and standing.
func Sagas(provider metric.MeterProvider, inspector *saga.Inspector) (metric.Registration, error) {
	gauges := []gauge{{"dblock.saga.open", "{saga}", "Sagas that have not ended."}, {"dblock.saga.oldest", "s", "The age of the oldest of them."}}
	return register(provider, "saga", gauges, func(ctx context.Context, observe observe) error {
		stats, err := inspector.Stats(ctx)
		for _, s := range stats {
			observe([]attribute.KeyValue{attribute.String("name", s.Name), attribute.String("standing", string(s.Standing))}, float64(s.Count), age(s.Oldest))
		}
		return err
	})
}

// XA reports the branches that are prepared. Such a branch keeps its rows locked, and on Postgres holds vacuum back.
func XA(provider metric.MeterProvider, coordinator *xa.Coordinator) (metric.Registration, error) {
	gauges := []gauge{{"dblock.xa.in_doubt", "{branch}", "Branches that are prepared."}, {"dblock.xa.oldest", "s", "The age of the oldest of them."}}
	return register(provider, "xa", gauges, func(ctx context.Context, observe observe) error {
		doubts, err := coordinator.InDoubt(ctx)
		if len(doubts) > 0 {
			observe(nil, float64(len(doubts)), doubts[0].Age.Seconds())
		} else if err == nil { // a database that cannot be read may have some
			observe(nil, 0, 0)
		}
		return err
	})
}
