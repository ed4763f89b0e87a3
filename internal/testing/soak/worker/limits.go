//go:build linux

package main

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/ratelimit"
)

// openLimits has each worker ask for far more events than two keys allow.
func (w *worker) openLimits(ctx context.Context) (workload, error) {
	limiter, err := ratelimit.Open(ctx, w.store)
	if err != nil {
		return workload{}, err
	}

	ask := func(a *agent) {
		a.withTimeout(func(ctx context.Context) error {
			event := history.Event{Kind: history.Allowed, Name: pick(a, "ada", "bob"), Limit: int64(protocol.LimitInterval), From: now()}
			result, err := limiter.Allow(ctx, event.Name, ratelimit.Limit{Events: 1, Per: protocol.LimitInterval})
			event.To = now()
			if result.Allowed {
				a.report(event)
			}
			return err
		})
		time.Sleep(a.upTo(protocol.LimitInterval))
	}
	nothingUnfinished := func(context.Context) (string, error) { return "", nil }
	return workload{steps: []func(*agent){ask}, unfinished: nothingUnfinished}, nil
}
